"""Hosts. Processes share one if they share a temporary folder, where their lock files are.

Run as a module, this is `inproc-queue run` with the clock and the intervals that the environment asks for.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.waiting import wait_until

LEASE = 3.0
ROOT = Path(__file__).parents[2]


class Server:
    """One `inproc-queue run`, with its children."""

    def __init__(self, folder, url, flags, environment):
        folder.mkdir(exist_ok=True)
        self._log = folder / f"{os.urandom(4).hex()}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __name__, "run", "tests.postgres.app:create()", *flags],
                env={**os.environ, "TMPDIR": str(folder), "INPROC_QUEUE_URL": url, **environment},
                cwd=ROOT,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self._log.read_text()

    @property
    def processes(self):
        parent = psutil.Process(self.pid)
        return [parent, *parent.children()]

    def wait_until_working(self, jobs):
        from inproc_queue.health import registry

        def roles():
            assert self.process.poll() is None, self.log
            pids = [process.pid for process in self.processes]
            return {process.role for process in registry(jobs) if process.pid in pids}

        wait_until(lambda: roles() >= {"worker", "dispatcher"}, 60, lambda: self.log)

    def signal(self, number):
        os.killpg(self.pid, number)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
            self.process.wait()


def _prepare():
    if skew := float(os.environ.get("SKEW", 0)):
        real = time.time
        time.time = lambda: real() + skew
        time.time_ns = lambda: int(time.time() * 1e9)
    # In this order: each constant is set before the modules that copy it are imported.
    if lease := float(os.environ.get("LEASE", 0)):
        from inproc_queue.store import processes

        processes.LEASE = lease
        from inproc_queue.runtime import dispatcher, presence

        presence.HEARTBEAT = dispatcher.HEARTBEAT = lease / 10
        dispatcher.ROUND = min(dispatcher.ROUND, lease / 10)
    if poll := float(os.environ.get("POLL", 0)):
        from inproc_queue.runtime import role

        role.POLL = poll


if __name__ == "__main__":
    _prepare()
    from inproc_queue.cli import main

    main()
