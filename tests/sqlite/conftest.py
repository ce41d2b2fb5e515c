import os
import subprocess
import sys
from pathlib import Path

import pytest

import inproc_queue

PRODUCER_SOURCE = """
import sys
from inproc_queue import JobQueue, StorageError
from inproc_queue.store import sqlite_connection

sqlite_connection.FILE_CHECK_INTERVAL_SECONDS = 0
task = JobQueue(sys.argv[1], timeout=5).remote("echo")
for line in sys.stdin:
    try:
        print(task.using(delay=3600).enqueue(line).id, flush=True)
    except StorageError as error:
        print(error, flush=True)
"""


class Producer(subprocess.Popen):
    """Another process, which has the database open and is idle between enqueues."""

    def enqueue(self):
        """Return the job's id, or the error message."""
        print(file=self.stdin, flush=True)
        return self.stdout.readline().strip()


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


@pytest.fixture
def echo(jobs):
    return jobs.task(lambda value=None: value, name="echo")


@pytest.fixture
def producer(url):
    environment = {**os.environ, "PYTHONPATH": str(Path(inproc_queue.__file__).parents[1])}
    command = [sys.executable, "-c", PRODUCER_SOURCE, url]
    with Producer(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as process:
        yield process
        process.kill()


@pytest.fixture
def mount():
    """Mount for the duration of the test, or skip it."""
    mount_points = []

    def run_mount(*arguments):
        if subprocess.run(["mount", *arguments], capture_output=True).returncode:
            pytest.skip("this user is not permitted to mount")
        mount_points.append(arguments[-1])

    yield run_mount
    for mount_point in mount_points:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
