import asyncio
import logging
from datetime import date
from functools import partial

import pytest

from inproc_queue import ClaimLost, JobFailed, QueueError, Snooze, current_job
from inproc_queue.runtime import capture
from inproc_queue.store import journal
from tests.support.waiting import reach, wait_until

log = logging.getLogger(__name__)


def test_a_step_is_skipped_on_every_rerun(jobs, work):
    effects = []

    def book(day: int) -> date:
        effects.append("book")
        return date(2027, 1, day)

    @jobs.task(retries=1, backoff=0)
    def order():
        job = current_job()
        day = job.step("book", partial(book, 2))
        job.step("mail", lambda: effects.append("mail"))
        if job.attempt < 3:
            raise OSError
        return day.year

    work()
    job = reach(order.enqueue(), "failed")
    job.retry()
    assert job.wait(20) == 2027
    assert effects == ["book", "mail"]


def test_async_steps(jobs, work):
    effects = []

    async def charge():
        effects.append("charge")
        return "receipt"

    @jobs.task(backoff=0)
    async def order():
        with pytest.raises(ValueError, match="astep"):
            current_job().step("charge", charge)
        receipt = await current_job().astep("charge", charge)
        assert current_job().attempt == 2
        return receipt

    work()
    assert (order.enqueue().wait(20), effects) == ("receipt", ["charge"])


def test_a_step_whose_result_cannot_be_stored_is_not_repeated(jobs, work):
    job = jobs.task(lambda: current_job().step("odd", object), name="odd").enqueue()
    work()
    with pytest.raises(JobFailed, match="result of step 'odd'"):
        job.wait(20)
    assert job.attempts == 1


def test_a_run_that_has_lost_its_claim_writes_nothing(jobs, driver, task):
    job = task.enqueue()
    driver.claim()
    _, run = driver.held[job.id]
    driver.crash()
    driver.claim()
    with pytest.raises(ClaimLost):
        jobs.database.transact(journal.save_step, run, "step", "1")
    jobs.database.write(journal.save_progress, [journal.Progress(run.seq, run.claim, "1")])
    jobs.database.write(journal.save_logs, [journal.NewLogLine(1, 0.0, "INFO", "late", run.seq, run.claim)])
    assert (job.refresh().progress, job.logs()) == (None, [])


def test_a_tight_loop_of_reports_makes_few_writes_and_keeps_the_last(jobs, work, monkeypatch):
    writes = []
    save = journal.save_progress
    monkeypatch.setattr(journal, "save_progress", lambda *args: (writes.append(1), save(*args)))

    @jobs.task
    def count():
        for done in range(50_001):
            current_job().report({"done": done})
        with pytest.raises(ValueError, match="progress"):
            current_job().report(object())

    work()
    assert reach(count.enqueue(), "succeeded").progress == {"done": 50_000}
    assert len(writes) < 500


def test_watch_yields_each_change_until_the_end(jobs, work):
    seen = []

    @jobs.task
    def climb():
        for step in (1, 2):
            current_job().report(step)
            wait_until(lambda: ("running", step) in seen)  # noqa: B023

    async def follow():
        async for snapshot in climb.enqueue().watch():
            seen.append((snapshot.state, snapshot.progress))

    work()
    asyncio.run(follow())
    assert seen[-3:] == [("running", 1), ("running", 2), ("succeeded", 2)]
    assert len(seen) == len(set(seen))


def test_each_job_keeps_its_own_log_lines(jobs, work, caplog):
    caplog.set_level(logging.INFO)

    @jobs.task(backoff=0)
    async def chatty(name):
        log.debug("below the level")
        log.info("hello %s", name)
        await asyncio.sleep(0)
        if current_job().attempt == 1:
            log.error("odd \0", exc_info=KeyError(name))
            raise OSError

    work()
    made = chatty.enqueue_many([("a",), ("b",)])
    log.warning("not in a job")
    for job, name in zip(made, "ab", strict=True):
        assert [(line.attempt, line.level, line.message) for line in reach(job, "succeeded").logs()] == [
            (1, "INFO", f"hello {name}"),
            (1, "ERROR", f"odd \\0\nKeyError: '{name}'\n"),
            (2, "INFO", f"hello {name}"),
        ]
    assert "hello a" in caplog.text


def test_logs_are_capped_for_a_run_and_for_a_job(jobs, work):
    rounds = iter(range(5))

    @jobs.task
    def flood():
        for n in range(capture.MOST_LINES + 10):
            log.warning("%s", "x" * 5000 if n == 0 else n)
        if next(rounds) < 4:
            raise Snooze(0)

    work()
    lines = [line.message for line in reach(flood.enqueue(), "succeeded").logs()]
    assert journal.LINES_OF_A_JOB <= len(lines) <= journal.LINES_OF_A_JOB + capture.MOST_LINES + 1
    assert lines[-500:-1] == [str(n) for n in range(1, 500)]
    assert "not kept" in lines[-1]
    assert max(map(len, lines)) < 2100


def test_current_job_outside_a_job_says_so():
    with pytest.raises(QueueError, match="only inside a task"):
        current_job()
