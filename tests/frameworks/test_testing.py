"""`inproc_queue.testing`, as an app's tests use it."""

import asyncio
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from unittest.mock import ANY

import pytest

from inproc_queue import JobFailed, JobQueue, Rate, Snooze, current_job
from inproc_queue.testing import driver, isolated
from tests.support.waiting import wait_until

NEW_YEAR = datetime(2030, 1, 1, 0, 0, 30, tzinfo=UTC)


@dataclass
class Point:
    x: int


@pytest.fixture
def jobs(tmp_path):
    return JobQueue(tmp_path / "real.db")


@pytest.fixture
def queue(jobs):
    with isolated(jobs, start=NEW_YEAR) as queue:
        yield queue


@pytest.fixture
def mail(jobs):
    @jobs.task(name="mail")
    def mail(to, subject="hi", where: Point | None = None):
        return to

    return mail


def test_each_block_is_empty_and_the_real_database_is_untouched(jobs, mail, tmp_path):
    real = mail.enqueue("real")
    for _ in range(2):
        with isolated(jobs) as queue:
            queue.assert_not_enqueued()
            mail.enqueue("test")
            with isolated(jobs) as inner:
                inner.assert_not_enqueued()
            jobs.configure(url=tmp_path / "real.db")  # As an app factory would.
            queue.assert_enqueued(mail, "test")
    assert jobs.find() == [real]
    jobs.close()


def test_run_takes_what_is_due_and_what_that_enqueues(jobs, mail, url):
    @jobs.task
    async def fan_out():
        await mail.aenqueue_many([("a",), ("b",)])

    with isolated(jobs, url=url) as queue:
        last = mail.using(after=fan_out.enqueue(), priority=-1).enqueue("last")
        later = mail.using(delay=3600).enqueue("later")
        assert [job.result for job in queue.run()] == [None, "a", "b", "last"]
        assert (last.refresh().state, later.refresh().state) == ("succeeded", "scheduled")
        assert queue.run() == []
        assert queue.advance(3600) == [later]


def test_plain_jobs_run_on_the_tests_thread_and_async_ones_on_its_loop(jobs, queue):
    @jobs.task
    def thread():
        return threading.get_ident()

    @jobs.task
    async def loop():
        return id(asyncio.get_running_loop())

    async def async_test():
        assert await queue.afinish(await loop.aenqueue()) == id(asyncio.get_running_loop())

    assert queue.finish(thread.enqueue()) == threading.get_ident()
    asyncio.run(async_test())


def test_a_tasks_exception_reaches_the_test_unless_it_expects_retries(jobs, queue):
    @jobs.task(retries=3, backoff=100)
    def flaky(succeeds_on):
        if current_job().attempt < succeeds_on:
            raise KeyError("not yet")
        return "done"

    job = flaky.enqueue(3)
    with pytest.raises(KeyError, match=r"not yet(.|\n)*flaky\) on attempt 1"):
        queue.run()
    assert queue.advance(130, check=False)[0].attempts == 2
    assert queue.finish(job) == "done"
    assert queue.now - NEW_YEAR < timedelta(minutes=10)
    with pytest.raises(JobFailed, match="not yet"):
        queue.finish(flaky.enqueue(9))


def test_an_interrupt_is_never_swallowed(jobs, queue):
    @jobs.task
    def interrupted():
        raise KeyboardInterrupt

    interrupted.enqueue()
    with pytest.raises(KeyboardInterrupt):
        queue.run(check=False)


def test_advance_fires_every_slot_in_order_and_prunes_nothing(jobs, queue):
    @jobs.task(cron="0 3 * * *")
    def nightly():
        return queue.now.strftime("%d %H")

    assert queue.run() == []
    assert [job.result for job in queue.advance(timedelta(days=3))] == ["01 03", "02 03", "03 03"]
    assert [job.result for job in queue.advance(datetime(2030, 1, 4, 3, tzinfo=UTC))] == ["04 03"]
    with pytest.raises(ValueError, match="only moves forward"):
        queue.advance(NEW_YEAR)


@pytest.mark.parametrize("key", [None, lambda: "key"])
def test_advance_honours_a_rate(jobs, queue, key):
    limited = jobs.task(lambda: None, name="limited", rate=Rate(2, per=600, key=key))
    limited.enqueue_many([()] * 7)
    assert [len(queue.run()), len(queue.advance(300)), len(queue.advance(1200))] == [2, 0, 4]


def test_batches_snoozes_and_expiry(jobs, queue, mail):
    @jobs.batch_task(10, wait=300)
    def index(items):
        return [len(items)] * len(items)

    @jobs.task
    def patient():
        if queue.now < NEW_YEAR + timedelta(hours=2):
            raise Snooze(3600)

    jobs.pause("held")
    stale = mail.using(queue="held", expires=600).enqueue("stale")
    batch = index.enqueue_many([(1,), (2,)])
    assert queue.run() == []
    assert queue.finish(batch[0]) == 2
    queue.finish(patient.enqueue())
    assert stale.refresh().state == "cancelled"


def test_timeouts_and_the_lifespan_are_real(jobs, queue):
    events = []

    def lifespan():
        yield "pool"
        events.append("closed")

    @jobs.task(timeout=0.05, retries=0)
    def slow():
        events.append(current_job().state)
        wait_until(lambda: current_job().cancelled)

    jobs.configure(lifespan=lifespan)
    slow.enqueue()
    with pytest.raises(TimeoutError, match="past its timeout"):
        queue.run()
    assert events == ["pool", "closed"]


def test_work_without_end_fails_the_test(jobs, queue, mail, monkeypatch):
    @jobs.task
    def again():
        again.enqueue()

    jobs.pause("held")
    with pytest.raises(AssertionError, match=r"has not finished within 1 day(.|\n)*mail\('x'\)  \[ready\]"):
        queue.finish(mail.using(queue="held").enqueue("x"))
    monkeypatch.setattr(driver, "MOST_RUNS", 20)
    again.enqueue()
    with pytest.raises(AssertionError, match="more keep coming"):
        queue.run()


def test_assertions_match_by_position_name_or_default(queue, mail):
    first, second = mail.enqueue("ada", where=Point(1)), mail.enqueue(to="bob", subject="bye")
    assert queue.enqueued() == queue.enqueued("mail", ANY) == [first, second]
    assert queue.assert_enqueued(mail, to="ada", subject="hi", where=Point(1)) == first
    assert queue.assert_enqueued(mail, "bob", "bye") == second
    queue.assert_not_enqueued(mail, "eve")


def test_failed_assertions_show_the_queue(queue, mail):
    mail.enqueue("ada", subject="yo")
    with pytest.raises(AssertionError) as failure:
        queue.assert_enqueued(mail, "bob")
    expected = "expected one job like mail('bob'), found 0; the queue has:\n  mail('ada', subject='yo')  [ready]"
    assert str(failure.value) == expected
    with pytest.raises(AssertionError, match="expected no such job, found 1"):
        queue.assert_not_enqueued(mail)
    with pytest.raises(AssertionError, match="'male' is not a task of this queue, which has: mail"):
        queue.assert_not_enqueued("male")
    with pytest.raises(AssertionError, match="mail has no parameter 'too'"):
        queue.assert_not_enqueued(mail, too="ada")


def test_the_fixture_says_how_to_name_the_queue(tmp_path):
    """The manual's page on testing runs it with a name."""
    (tmp_path / "test_it.py").write_text("def test_it(job_queue): pass")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert 'as in inproc_queue = "myapp:jobs"' in done.stdout
