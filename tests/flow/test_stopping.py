import asyncio

import pytest

from inproc_queue import JobCancelled, JobFailed, current_job
from inproc_queue.runtime import watchdog
from tests.flow.driver import ids, states
from tests.support.waiting import reach, wait_until

HOUR = 3600


def test_a_timeout_stops_coroutines_and_willing_threads_and_spends_a_retry(jobs, work):
    @jobs.task(timeout=0.05, retries=1, backoff=0)
    async def coroutine():
        await asyncio.Event().wait()

    @jobs.task(timeout=0.05, retries=1, backoff=0)
    def thread():
        wait_until(lambda: current_job().cancelled)
        return "too late"

    work()
    for job in (coroutine.enqueue(), thread.enqueue()):
        with pytest.raises(JobFailed, match=r"TimeoutError: it ran past its timeout of 0\.05 s"):
            job.wait(20)
        assert job.attempts == len(job.errors) == 2


@pytest.mark.parametrize("cause", ["timeout", "cancel"])
def test_a_thread_that_runs_on_is_overdue_and_keeps_its_slot(jobs, task, work, cause, monkeypatch, caplog):
    monkeypatch.setattr(watchdog, "GRACE", 0.05)
    starts = []

    @jobs.task(timeout=0.05 if cause == "timeout" else None, retries=1, backoff=0, concurrency=1)
    def stubborn(label):
        starts.append(label)
        work.release.wait()

    work()
    job, behind = stubborn.enqueue_many([("first",), ("second",)])
    wait_until(lambda: starts)
    if cause == "cancel":
        assert job.cancel()
    wait_until(lambda: f"Job {job.id} ({job.task}) is overdue" in caplog.text)
    task.enqueue().wait(20)
    assert (job.refresh().state, job.overdue, job.retry(), job.delete()) == ("running", True, False, False)
    assert starts == ["first"]
    work.release.set()
    reach(behind, "succeeded", "failed")
    assert reach(job, "succeeded", "failed", "cancelled").attempts == (1 if cause == "cancel" else 2)
    assert not job.overdue


@pytest.mark.parametrize("end", ["succeed", "fail", "crash"])
def test_a_cancel_holds_however_the_run_ends(driver, task, end):
    job = task.enqueue()
    driver.claim()
    assert job.cancel()
    {"succeed": lambda: driver.succeed(job), "fail": lambda: driver.fail(job, 0), "crash": driver.crash}[end]()
    assert (states(job), driver.claim(), job.cancel()) == (["cancelled"], [], False)
    assert job.retry()
    driver.succeed(*driver.claim())
    assert states(job) == ["succeeded"]


def test_expires_counts_from_when_the_job_is_due_and_only_until_it_starts(driver, task):
    started, waiting = task.using(expires=HOUR).enqueue_many([(), ()])
    delayed = task.using(expires=HOUR, delay=HOUR).enqueue()
    assert driver.claim(1) == ids(started)
    driver.fail(started, retry_in=HOUR)
    driver.advance(1.5 * HOUR)
    assert states(started, waiting, delayed) == ["ready", "cancelled", "ready"]
    with pytest.raises(JobCancelled, match="Expired"):
        waiting.wait()
    waiting.retry()
    driver.advance(HOUR)
    assert states(started, waiting, delayed) == ["ready", "ready", "cancelled"]


def test_a_worker_never_starts_an_expired_job(jobs, work):
    ran = []
    late = jobs.task(ran.append, name="late", expires=HOUR).enqueue_many([(n,) for n in range(20)])
    jobs.database.clock_offset += HOUR
    work()
    assert {reach(job, "cancelled", "succeeded").attempts for job in late} == {0}
    assert ran == []


@pytest.mark.parametrize("ending", ["succeed", "fail", "crash"])
def test_cancelled_execution_leaves_a_cancelled_attempt(task, driver, ending):
    job = task.enqueue()
    driver.claim()
    job.cancel()
    driver.crash() if ending == "crash" else getattr(driver, ending)(job)
    assert (job.refresh().state, job.error) == ("cancelled", "Cancelled")
    assert [(attempt.number, attempt.outcome, attempt.worker) for attempt in job.errors] == [(1, "cancelled", "w")]


def test_cancelled_job_that_never_started_has_no_attempt(task, driver):
    job = task.enqueue()
    driver.claim()
    job.cancel()
    driver.hand_back(job)
    assert (job.refresh().state, job.errors) == ("cancelled", [])
