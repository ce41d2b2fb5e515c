"""Real `inproc-queue` processes, in a folder of their own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from inproc_queue import JobQueue
from inproc_queue.health import registry
from tests.support.strays import kill_survivors, marked, survivors
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
TARGET = "tests.processes.app:jobs"
PATIENCE = 40


class Site:
    def __init__(self, folder, url, mode="fork"):
        self.folder, self.url, self.mode = folder, url, mode
        self.jobs = JobQueue(url)
        self._started = []
        os.mkfifo(folder / "gil")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        kill_survivors(self.folder)
        for process in self._started:
            process.wait()
        self.jobs.close()
        print(self.log[-20_000:])

    def spawn(self, *arguments, env=None, **options):
        variables = {"PYTHONPATH": str(ROOT), "INPROC_QUEUE_URL": self.url, **marked(self.folder), **(env or {})}
        with (self.folder / "log").open("a") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True} | options
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)], cwd=self.folder, env=os.environ | variables, **options
            )
        self._started.append(process)
        return process

    def run(self, *flags, target=TARGET, **options):
        return self.spawn("-m", "inproc_queue", "run", target, "--mode", self.mode, *flags, **options)

    def command(self, name, *flags, target=TARGET):
        """Return its exit status and output."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = self.spawn("-m", "inproc_queue", name, target, *flags, **pipes)
        output = process.communicate(timeout=PATIENCE)[0]
        return process.returncode, output

    def enqueue(self, task, *args, **options):
        return self.jobs.remote(task).using(**options).enqueue(*args)

    def open(self, key="all"):
        (self.folder / f"open-{key}").touch()

    def hold_gil(self, key):
        """Let a `hog` job take the GIL, at a moment when its process does not hold the database's lock."""
        self.await_event("waiting", key)
        self.jobs.database.transact(lambda tx: self.open(f"before-{key}") or self.started(key))
        return self.started(key)

    def release_gil(self):
        (self.folder / "gil").open("w").close()

    @property
    def log(self):
        return self._read("log")

    def events(self):
        lines = self._read("events").split("\n")[:-1]
        return [(event, key, int(pid)) for event, key, pid in map(str.split, lines)]

    def pids(self, event, key=None):
        return [pid for name, which, pid in self.events() if name == event and key in (None, which)]

    def await_event(self, event, key=None, count=1):
        """Return the pid in which it happened for the `count`th time."""
        wait_until(lambda: len(self.pids(event, key)) >= count, PATIENCE, f"{event} {key}, {count} times")
        return self.pids(event, key)[count - 1]

    def started(self, key, count=1):
        return self.await_event("start", key, count)

    def roles(self, role=None, state=None):
        return [one for one in registry(self.jobs) if role in (None, one.role) and state in (None, one.state)]

    def await_roles(self, role, state="working", count=1):
        wait_until(lambda: len(self.roles(role, state)) == count, PATIENCE, f"{count} {state} {role}")
        return self.roles(role, state)

    def await_count(self, state, count):
        wait_until(lambda: self.jobs.counts()[state] == count, 2 * PATIENCE, self.jobs.counts)

    def stop(self, process, number=signal.SIGTERM):
        process.send_signal(number)
        assert process.wait(PATIENCE) == 0

    def assert_nothing_is_left(self):
        wait_until(lambda: not survivors(self.folder), PATIENCE, lambda: f"{survivors(self.folder)} to end")
        assert self.roles() == []
        assert self.jobs.counts()["running"] == 0
        assert list(self.jobs.database.run_folder().glob("*.alive")) == []

    def _read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""


def outcomes(job):
    return [attempt.outcome for attempt in job.refresh().errors]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
