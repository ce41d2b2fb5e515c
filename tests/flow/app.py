"""Queues for the tests that need several processes. Each function also declares its tasks on a test's own queue."""

import asyncio
import os
import time
from datetime import UTC, datetime
from functools import cache

from inproc_queue import Concurrency, JobQueue, Rate, current_job


def ticking(jobs=None):
    jobs = jobs or JobQueue()

    @jobs.task(name="tick", every=0.25, missed="all", start=datetime(2020, 1, 1, tzinfo=UTC))
    def tick():
        pass

    return jobs


def old_release(jobs=None):
    jobs = jobs or JobQueue()
    jobs.task(lambda: "old", name="shared", every=0.2)
    jobs.task(lambda: "old", name="dropped", every=0.2)
    return jobs


def new_release(jobs=None):
    jobs = jobs or JobQueue()
    jobs.task(lambda: "new", name="shared", every=0.1)
    jobs.task(lambda: "new", name="introduced", every=0.2)
    return jobs


def limited(jobs=None):
    jobs = jobs or JobQueue()

    def span(key):
        began = time.monotonic()
        time.sleep(0.02)
        return [began, time.monotonic(), os.getpid()]

    jobs.task(lambda key: None, name="rated", rate=Rate(5, per=1, key=lambda key: key))
    jobs.task(span, name="keyed", concurrency=Concurrency(2, key=lambda key: key))
    jobs.task(span, name="left", concurrency=Concurrency(3, group="both"))
    jobs.task(span, name="right", concurrency=Concurrency(3, group="both"))
    jobs.task(span, name="queued", queue="narrow")
    return jobs


def stoppable(jobs=None):
    jobs = jobs or JobQueue()

    @jobs.task(name="coroutine")
    async def coroutine():
        current_job().report("started")
        try:
            await asyncio.Event().wait()
        finally:
            current_job().report("cleaned up")

    @jobs.task(name="thread")
    def thread():
        current_job().report("started")
        while not current_job().cancelled:
            time.sleep(0.01)
        current_job().report("cleaned up")

    @jobs.task(name="charge")
    def charge():
        pid = current_job().step("charge", os.getpid)
        if pid == os.getpid():
            os._exit(1)
        return pid

    return jobs


@cache
def served():
    return ticking()


def site(environ, start_response):
    start_response("200 OK", [])
    return []
