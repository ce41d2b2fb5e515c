import asyncio
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice

import pytest

from inproc_queue import ConfigError, JobFailed, JobQueue, QueueError, current_job, stream
from inproc_queue.hooks import JOB_EVENTS
from inproc_queue.store import outcomes
from tests.flow.driver import ids


@pytest.fixture
def flaky(jobs):
    @jobs.task(retries=1, backoff=0)
    def flaky(failures):
        if current_job().attempt <= failures:
            raise OSError("down")
        return "done"

    return flaky


def test_events_tell_a_jobs_story_although_other_hooks_raise(jobs, flaky, work, caplog):
    def explode(event):
        raise SystemExit if event.name == "started" else RuntimeError

    events = []
    for name in JOB_EVENTS:
        jobs.on(name)(explode)
        jobs.on(name)(events.append)
    good, bad = flaky.enqueue_many([(1,), (2,)])
    work()
    assert good.wait(20) == "done"
    with pytest.raises(JobFailed):
        bad.wait(20)
    start = [("enqueued", 0, None), ("started", 1, None), ("retrying", 1, "down"), ("started", 2, None)]
    for job, end in ((good, ("succeeded", 2, "done")), (bad, ("failed", 2, "down"))):
        told = [(e.name, e.attempt, str(e.error) if e.error else e.result) for e in events if e.id == job.id]
        assert told == [*start, end]
    assert "A hook for 'started' failed" in caplog.text


def test_enqueued_is_told_of_stored_jobs_only(jobs, driver, task):
    events = []
    jobs.on("enqueued")(events.append)
    with suppress(KeyError), jobs.transaction():
        task.enqueue()
        raise KeyError
    job, _ = task.using(dedupe="k").enqueue_many([(), ()])
    jobs.schedules.set("s", task, every=60)
    assert ids(job, jobs.schedules.run_now("s")) == [event.id for event in events]


def test_wrappers_surround_each_run_and_cannot_suppress_its_error(jobs, flaky, work):
    tenant, trail = ContextVar("tenant"), []

    @jobs.around
    def outer(job):
        tenant.set(job.task)
        trail.append("outer in")
        with suppress(OSError):
            yield
        trail.append("outer out")

    @jobs.around
    def inner(job):
        try:
            yield
        except OSError as error:
            trail.append(str(error))
            raise RuntimeError from None

    @jobs.task(name="whose")
    async def whose():
        return tenant.get()

    work()
    assert flaky.enqueue(1).wait(20) == "done"
    assert trail == ["outer in", "down", "outer out", "outer in", "outer out"]
    assert whose.enqueue().wait(20) == "whose"


def test_mistakes_are_refused():
    async def coroutine(event):
        pass

    jobs = JobQueue()
    for call, message in [
        (lambda: jobs.on("succeded")(print), "did you mean 'succeeded'"),
        (lambda: jobs.on("failed")(coroutine), "plain function"),
        (lambda: jobs.on("failed")(lambda: None), "one argument"),
        (lambda: jobs.around(coroutine), "plain generator"),
    ]:
        with pytest.raises(ConfigError, match=message):
            call()


def test_the_stream_has_every_kind_of_end_in_order(jobs, driver, task):
    task.enqueue().cancel()
    with jobs.outcomes(timeout=0) as ends:
        good, bad, unwanted = task.enqueue_many([()] * 3)
        dependent = task.using(after=bad).enqueue()
        driver.claim(2)
        driver.succeed(good)
        driver.fail(bad)
        unwanted.cancel()
        driver.prune()
        seen = [next(iter(ends)) for _ in range(4)]
        with pytest.raises(TimeoutError):
            next(iter(ends))
    assert [end.job for end in seen] == ids(good, bad, dependent, unwanted)
    assert [end.state for end in seen] == ["succeeded", "failed", "failed", "cancelled"]
    assert seen[1].error == "ValueError: broken"


def test_two_followers_each_see_everything(jobs, task, work):
    async def follow():
        async with jobs.outcomes(timeout=60) as ends:
            made, seen = await task.aenqueue_many([()] * 300), []
            async for end in ends:
                seen.append(end.job)
                if len(seen) == len(made):
                    assert sorted(seen) == sorted(ids(*made))
                    return seen

    work()
    with jobs.outcomes(timeout=60) as ends:
        assert asyncio.run(follow()) == [end.job for end in islice(ends, 300)]


def test_nothing_is_written_while_nobody_follows(jobs, task):
    with pytest.raises(TimeoutError):
        list(jobs.outcomes(timeout=0))
    task.enqueue().cancel()
    assert jobs.database.read(outcomes.after, 0) == []


def test_a_slow_follower_keeps_its_place_and_one_that_was_dropped_is_told(jobs, driver, task, monkeypatch):
    monkeypatch.setattr(stream, "RENEWAL", 0.0)
    with jobs.outcomes() as ends:
        task.enqueue_many([()] * 4)
        jobs.where().cancel()
        reader = iter(ends)
        for pause in (0.9, 0.9, 1.1):
            next(reader)
            driver.advance(pause * outcomes.FOLLOWER_LEASE)
            driver.prune()
        with pytest.raises(QueueError, match="may have been missed"):
            next(reader)
