import logging
import subprocess
import sys

import pytest
import sentry_sdk
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from inproc_queue import Abort, JobQueue, current_job
from inproc_queue.integrations.sentry import instrument
from inproc_queue.testing import isolated
from tests.support.waiting import wait_until


@pytest.fixture(params=[None, logging.ERROR], ids=["alone", "with error logs as events"])
def events(request):
    found = []

    class InMemory(Transport):
        def capture_envelope(self, envelope):
            found.extend(filter(None, [envelope.get_event()]))

    integrations = [DedupeIntegration(), LoggingIntegration(event_level=request.param)]
    sentry_sdk.init(transport=InMemory(), default_integrations=False, integrations=integrations)
    yield found
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


@pytest.mark.parametrize(("retries", "attempts"), [(False, ["2"]), (True, ["1", "2"])])
def test_a_failure_is_reported_once_with_its_own_job(events, retries, attempts):
    jobs = JobQueue()
    instrument(jobs, retries=retries)

    @jobs.task(name="charge", retries=1)
    def charge(customer):
        sentry_sdk.set_tag(customer, "seen")
        sentry_sdk.add_breadcrumb(category="app", message=customer)
        if customer == "bob":
            raise KeyError(customer)

    with isolated(jobs) as queue:
        charge.enqueue("ada")
        job = charge.enqueue("bob")
        queue.advance(60, check=False)
    assert [event["tags"]["job.attempt"] for event in events] == attempts
    event = events[-1]
    assert (event["level"], event["exception"]["values"][0]["type"]) == ("error", "KeyError")
    assert event["tags"].items() >= {"job.id": job.id, "job.task": "charge", "job.queue": "default"}.items()
    assert (event["tags"].get("ada"), event["tags"].get("bob")) == (None, "seen")
    assert [crumb["message"] for crumb in event["breadcrumbs"]["values"] if crumb["category"] == "app"] == ["bob"]


def test_a_job_that_kills_its_process_is_reported(events, sqlite_url):
    jobs = JobQueue(sqlite_url)
    instrument(jobs)
    job = jobs.task(lambda: None, name="fatal", on_crash="fail").enqueue()
    worker = f"""if True:
        import os, time, inproc_queue
        jobs = inproc_queue.JobQueue({sqlite_url!r})
        jobs.task(lambda: os._exit(7), name="fatal", on_crash="fail")
        with jobs.running():
            time.sleep(60)"""
    assert subprocess.run([sys.executable, "-c", worker]).returncode == 7
    with jobs.running():
        [event] = wait_until(lambda: [event for event in events if "exception" in event])
    assert (event["tags"]["job.id"], event["exception"]["values"][0]["type"]) == (job.id, "ChildProcessError")
    jobs.close()


def test_a_timeout_and_a_group_member_are_each_reported_once(events):
    jobs = JobQueue()
    instrument(jobs)

    @jobs.task
    def abort_in_group():
        raise ExceptionGroup("group", [Abort("stop")])

    with isolated(jobs) as queue:
        jobs.task(lambda: wait_until(lambda: current_job().cancelled), name="slow", timeout=0.02, retries=0).enqueue()
        abort_in_group.enqueue()
        queue.run(check=False)
    assert [event["exception"]["values"][-1]["type"] for event in events] == ["TimeoutError", "Abort"]


def test_event_has_no_secret_argument(events):
    jobs = JobQueue()
    instrument(jobs)

    @jobs.task(retries=0)
    def log_in(password):
        raise ConnectionError

    secret = "".join(["hunter", "2"])  # Events include source lines.
    with isolated(jobs) as queue:
        log_in.enqueue(secret)
        queue.run(check=False)
    assert len(events) == 1
    assert secret not in repr(events)
