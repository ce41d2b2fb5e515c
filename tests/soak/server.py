"""Gunicorn, started again whenever it ends, as a service manager would."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.strays import marked

ROOT = Path(__file__).parents[2]

CONFIG = """
from inproc_queue.integrations.gunicorn import install

install("tests.soak.app:jobs", mode={mode!r}, processes={processes})
wsgi_app = "tests.soak.app:web"
workers, threads, graceful_timeout = 2, 2, 10
control_socket_disable = True
"""


class Server:
    def __init__(self, folder, url, mode):
        self.folder = folder
        self._environment = os.environ | {"PYTHONPATH": str(ROOT), "INPROC_QUEUE_URL": url, **marked(folder)}
        (folder / "gunicorn.conf.py").write_text(CONFIG.format(mode=mode, processes=2 if mode == "fork" else 1))
        # Held here, so that the port stays this run's own between one master and the next.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.master = None

    def tend(self):
        if self.master is None or self.master.poll() is not None:
            descriptor = self._listener.fileno()
            with (self.folder / "log").open("a") as log:
                self.master = subprocess.Popen(
                    [sys.executable, "-m", "gunicorn", "--bind", f"fd://{descriptor}"],
                    cwd=self.folder,
                    env=self._environment,
                    pass_fds=[descriptor],
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )

    def close(self):
        self._listener.close()
        if self.master:
            self.master.kill()
            self.master.wait()
