"""The app that these tests run, in their own process and on each host."""

import ctypes
import logging
import os
import time
from pathlib import Path

from inproc_queue import ClaimLost, Concurrency, JobQueue, Rate, current_job


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.02)


def note(path):
    with open(path, "a") as file:
        file.write(f"{os.getpid()}\n")


class Mark:
    """The files through which a test follows, and ends, the runs of one job."""

    def __init__(self, path):
        self.path = str(path)

    @property
    def pids(self):
        return [int(pid) for pid in Path(self.path).read_text().split()] if os.path.exists(self.path) else []

    def release(self, attempt=1):
        Path(f"{self.path}.release-{attempt}").touch()

    def has(self, event):
        return os.path.exists(f"{self.path}.{event}")


def echo(value=None):
    return value


def whoami(pause=0.0):
    time.sleep(pause)
    return os.getpid()


def hold(path, fail=False):
    job = current_job()
    note(path)
    wait_for(f"{path}.release-{job.attempt}")
    job.report(job.attempt)
    logging.getLogger(__name__).warning("attempt %d", job.attempt)
    note(f"{path}.ended")
    if fail:
        raise ValueError("as asked")
    return job.attempt


def hold_then_step(path):
    attempt = hold(path)
    try:
        return current_job().step("only", lambda: attempt)
    except ClaimLost:
        note(f"{path}.refused")
        raise


def hog(path):
    """Keep the GIL until something is written to the named pipe."""
    pipe = os.open(f"{path}.pipe", os.O_RDWR)
    note(path)
    ctypes.PyDLL(None).read(pipe, ctypes.create_string_buffer(1), 1)


def dependencies():
    return [job.result for job in current_job().dependencies]


def alone(key, folder):
    """Fails if another job with this key is running."""
    os.mkdir(f"{folder}/{key}")
    time.sleep(0.005)
    os.rmdir(f"{folder}/{key}")


class App:
    def __init__(self, url=None, **options):
        self.jobs = jobs = JobQueue(url, **options)
        for function in (echo, whoami, hold, hold_then_step, hog, dependencies):
            setattr(self, function.__name__, jobs.task(function, retries=0))
        self.alone = jobs.task(alone, retries=0, concurrency=Concurrency(1, key=lambda key, **_: key))
        self.paced = jobs.task(lambda: None, name="paced", rate=Rate(1, per=3600))


def create():
    jobs = App().jobs
    if os.environ.get("NEXT_RELEASE"):
        jobs.task(lambda: os.getpid(), name="novelty")
        jobs.task(lambda: None, name="heartbeat", every=0.2)
    return jobs
