import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from inproc_queue.store import processes
from tests.flow.driver import Driver
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture
def driver(jobs):
    return Driver(jobs)


@pytest.fixture
def task(jobs):
    @jobs.task(name="echo")
    def echo(value=None):
        return value

    return echo


@pytest.fixture
def work(jobs):
    """Call it to run the queue until the test ends. Tasks may block on `work.release`, which is set by then."""
    release = threading.Event()
    with ExitStack() as stack:

        def start(**options):
            stack.enter_context(jobs.running(**options))

        start.release = release
        yield start
        release.set()


@pytest.fixture
def spawn(url, monkeypatch):
    """Starts a Python module in a process of its own, in which `tests.flow.app` uses the test's database."""
    monkeypatch.setenv("INPROC_QUEUE_URL", url)

    @contextmanager
    def running(command):
        with subprocess.Popen([sys.executable, "-m", *command], cwd=ROOT) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                    process.terminate()
                    for survivor in psutil.wait_procs(family, timeout=20)[1]:
                        survivor.kill()

    with ExitStack() as stack:
        yield lambda *command: stack.enter_context(running(command))


@pytest.fixture
def spawn_workers(jobs, spawn):
    def workers():
        return sum(process.role == "worker" for process in jobs.database.read(processes.registered))

    def start(count, factory):
        """Returns once they all take jobs."""
        expected = workers() + count
        target = f"tests.flow.app:{factory}()"
        started = [spawn("inproc_queue", "run", target, "--mode", "async") for _ in range(count)]
        wait_until(lambda: workers() == expected, timeout=90)
        return started

    return start
