"""The tasks that the dashboard's and the command line's tests work with."""

import logging
import threading
from datetime import date
from types import SimpleNamespace

from inproc_queue import Abort, Concurrency, Rate, current_job
from tests.support.waiting import reach

log = logging.getLogger("shop")


def declare(jobs):
    release = threading.Event()

    @jobs.task(name="echo")
    def echo(text, password=None, **more):
        return text

    @jobs.task(name="mail", queue="mail")
    def mail(to: str, on: date | None = None):
        return on and on.strftime("%A")

    @jobs.task(name="fail")
    def fail(message, api_key=None):
        log.warning("calling with %s", api_key)
        raise Abort(f"{message} with {api_key!r}" if api_key else message)

    @jobs.task(name="hold", concurrency=Concurrency(1, key=lambda key: key))
    def hold(key):
        current_job().report({"done": 1, "total": 4})
        while not (release.wait(0.02) or current_job().cancelled):
            pass

    @jobs.task(name="slow", rate=Rate(1, per=3600))
    def slow():
        pass

    def failed(*messages):
        found = [
            fail.enqueue(*message) if isinstance(message, tuple) else fail.enqueue(message) for message in messages
        ]
        with jobs.running(threads=1):
            return [reach(job, "failed") for job in found]

    return SimpleNamespace(echo=echo, mail=mail, fail=fail, hold=hold, slow=slow, release=release, failed=failed)
