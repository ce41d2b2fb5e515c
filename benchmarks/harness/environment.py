"""The benchmarks' own virtual environment and node_modules, which keep the peers out of the project's."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent.parent
ROOT = HERE.parent
VENV = HERE / ".venv"
PYTHON = str(VENV / "bin" / "python")


def enter() -> None:
    """Install whatever is missing, then run this same command inside the environment."""
    if Path(sys.prefix).resolve() == VENV.resolve():
        return
    _install_python_packages()
    _install_node_packages()
    # Run options left in the caller's shell would replace the defaults that are being measured.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("INPROC_QUEUE_")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    variables["PYTHONPATH"] = str(ROOT)
    variables["PATH"] = f"{VENV / 'bin'}{os.pathsep}{variables.get('PATH', '')}"
    os.execve(PYTHON, [PYTHON, "-m", "benchmarks", *sys.argv[1:]], variables)


def _install_python_packages() -> None:
    requirements = HERE / "requirements.txt"
    stamp, wanted = VENV / "installed", _digest(requirements, ROOT / "pyproject.toml")
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print("Installing the Python peers into benchmarks/.venv", file=sys.stderr)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    try:
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
        subprocess.run([*pip, "-r", requirements, "--editable", f"{ROOT}[postgres]"], check=True, stdout=2)
    except subprocess.CalledProcessError:
        sys.exit("Could not set up benchmarks/.venv; the reason is above.")
    stamp.write_text(wanted)


def _install_node_packages() -> None:
    """A failure here only leaves BullMQ out, which the report says."""
    stamp, wanted = HERE / "node_modules" / ".installed", _digest(HERE / "package.json")
    if not shutil.which("npm") or (stamp.exists() and stamp.read_text() == wanted):
        return
    print("Installing BullMQ into benchmarks/node_modules", file=sys.stderr)
    npm = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error"]
    if subprocess.run(npm, cwd=HERE, stdout=2).returncode == 0:
        stamp.write_text(wanted)


def _digest(*paths: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
