"""The manual's code runs.

A page's Python blocks run top to bottom as one script, in an empty folder. A block whose first line is a comment
that names a file is written to that file instead; of those, pytest runs the tests.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.frameworks.project import needs_django_6
from tests.support.strays import kill_survivors, marked

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```(\w+)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w./-]+\.(?:py|toml|ini))\b")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def write_out(page, folder):
    """Write a page's files. Return its script, in which each line has the number that it has on the page."""
    text, script = page.read_text(), ""
    for block in BLOCK.finditer(text):
        code = textwrap.dedent(block[3])
        if name := FILE_NAME.match(code):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(code)
            if name[1].endswith(".py"):
                compile(code, name[1], "exec")
        elif block[2] == "python":
            script += "\n" * (text.count("\n", 0, block.start(3)) - script.count("\n")) + code
    return script


def run_python(folder, *arguments):
    environment = os.environ | marked(folder)
    with open(folder / "output.txt", "w+") as output:
        try:
            command = [sys.executable, *arguments]
            done = subprocess.run(command, cwd=folder, env=environment, stdout=output, stderr=output, timeout=100)
        finally:
            kill_survivors(folder)
        output.seek(0)
        assert done.returncode == 0, output.read()


def case(page):
    marks = [needs_django_6] if "from django.tasks import" in page.read_text() else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [case(page) for page in PAGES if "```python" in page.read_text()])
def test_its_code_runs(page, tmp_path):
    (tmp_path / "manual_page.py").write_text(write_out(page, tmp_path))
    run_python(tmp_path, "manual_page.py")
    if any(tmp_path.rglob("test_*.py")):
        run_python(tmp_path, "-m", "pytest")


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in [*PAGES, *ROOT.glob("examples/*/README.md"), *ROOT.glob("integrations/*/README.md")]:
        for target in re.findall(r"\]\((?!\w+:)([^)#]+)", BLOCK.sub("", page.read_text())):
            if not (page.parent / target).exists():
                broken.append(f"{page.relative_to(ROOT)}: {target}")
    assert broken == []
