import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.strays import kill_survivors, marked
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


class Example:
    """A copy of an example, and the processes started in it."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | marked(folder) | {"XDG_RUNTIME_DIR": str(folder), "HOME": str(folder)}
        self.processes = []
        # Bound here and handed to the server, so that no other test can take the port.
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.http = httpx.Client(base_url=self.url, timeout=40, trust_env=False)

    def run(self, *command):
        arguments = {"cwd": self.folder, "env": self.environment, "stderr": subprocess.STDOUT}
        return subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, text=True, timeout=60, **arguments)

    def start(self, *command, mode=""):
        environment = self.environment | {"INPROC_QUEUE_MODE": mode}
        command = [sys.executable, *command]
        self.processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, pass_fds=[self.fd]))

    def gunicorn(self, *arguments, mode=""):
        self.start("-m", "gunicorn", "--bind", f"fd://{self.fd}", *arguments, mode=mode)

    def uvicorn(self, app, mode=""):
        self.start("-m", "uvicorn", "--fd", str(self.fd), app, mode=mode)

    @property
    def fd(self):
        return self.socket.fileno()

    def answer(self, path, key):
        """Ask until the JSON answer has a value under `key`."""
        return wait_until(lambda: self.http.get(path).json()[key], 40, lambda: self.http.get(path).text)

    def stop(self):
        self.http.close()
        self.socket.close()
        try:
            for process in self.processes:
                process.terminate()
            for process in self.processes:
                process.wait(40)
        finally:
            kill_survivors(self.folder)


@pytest.fixture
def example(request, tmp_path):
    """The example that the test's module names in EXAMPLE, or an empty folder."""
    leftovers = shutil.ignore_patterns("*.db", "*.db-*", "__pycache__")
    if request.module.EXAMPLE:
        shutil.copytree(EXAMPLES / request.module.EXAMPLE, tmp_path, ignore=leftovers, dirs_exist_ok=True)
    example = Example(tmp_path)
    yield example
    example.stop()
