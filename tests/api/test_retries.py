import asyncio
from datetime import timedelta

import pytest

from inproc_queue import Abort, JobCancelled, JobFailed, Snooze, current_job
from tests.support.waiting import reach, wait_until


def fail():
    raise ValueError("no luck")


def test_a_job_is_retried_until_it_succeeds_and_keeps_each_failure(jobs):
    @jobs.task(backoff=0)
    def flaky():
        if current_job().attempt < 3:
            raise ValueError(f"try {current_job().attempt}")
        return "done"

    with jobs.running():
        job = flaky.enqueue()
        assert job.wait(20) == "done"
    assert (job.attempts, job.error) == (3, None)
    assert [(error.number, str(error)) for error in job.errors] == [(1, "ValueError: try 1"), (2, "ValueError: try 2")]
    first = job.errors[0]
    assert (first.outcome, first.error_class, first.worker) == ("failed", "builtins.ValueError", job.worker)
    assert first.started_at <= first.finished_at
    assert "in flaky" in first.traceback and "execution.py" not in first.traceback


def test_five_retries_by_default_and_a_fresh_set_after_retry(jobs):
    job = jobs.task(fail, backoff=0).enqueue()
    with jobs.running():
        with pytest.raises(JobFailed, match="ValueError: no luck") as failure:
            job.wait(20)
        assert failure.value.job.attempts == 6
        assert job.retry()
        assert len(reach(job, "failed").errors) == 12


def test_backoff_doubles_from_two_seconds_with_jitter_up_to_an_hour(local):
    delay = local.task(fail, retries=10_000).definition.retry_delay
    for failures in range(1, 11):
        assert 2**failures <= delay(failures, ValueError()) <= 1.25 * 2**failures
    assert delay(12, ValueError()) == delay(10_000, ValueError()) == 3600
    assert len({delay(1, ValueError()) for _ in range(10)}) > 1


@pytest.mark.parametrize(
    ("backoff", "least", "most"),
    [
        (timedelta(minutes=10), 600, 750),
        (lambda attempt, error: 1000 * attempt + len(str(error)), 1007, 1007),
        (lambda attempt, error: "soon", 2, 2.5),
    ],
    ids=["first delay", "function", "broken function"],
)
def test_backoff_sets_the_next_attempt(local, backoff, least, most):
    job = local.task(fail, backoff=backoff).enqueue()
    with local.running():
        wait_until(lambda: job.refresh().errors)
    assert least - 0.01 <= job.run_at.timestamp() - job.errors[-1].finished_at <= most * job.attempts + 0.01
    assert job.error == "ValueError: no luck"


def test_retry_on_and_abort_end_a_job_early(jobs):
    @jobs.task(retries=2, backoff=0, retry_on=(OSError, KeyError))
    def throw(kind):
        raise {"listed": ConnectionError(), "other": ValueError(), "abort": Abort("no such user")}[kind]

    @jobs.task(backoff=0)
    async def give_up():
        raise Abort("no such user")

    batch = [*throw.enqueue_many([("listed",), ("other",), ("abort",)]), give_up.enqueue()]
    with jobs.running():
        assert [reach(job, "failed").attempts for job in batch] == [3, 1, 1, 1]
    assert batch[-1].error == "Abort: no such user"


def test_snooze_spends_no_attempt(jobs):
    delays = [0, 0.01, 0, timedelta(hours=1)]

    @jobs.task(retries=0)
    def poll():
        if delays:
            raise Snooze(delays.pop(0))
        return current_job().attempt

    job = poll.enqueue()
    with jobs.running():
        wait_until(lambda: not delays)
        assert (reach(job, "scheduled").attempts, job.errors) == (0, [])
        assert job.run_at - job.created_at >= timedelta(minutes=59)
        job.run_now()
        assert job.wait(20) == 1


def test_waiting_for_a_cancelled_job_raises(local):
    job = local.task(fail).enqueue()
    assert job.cancel() and not job.cancel()
    with pytest.raises(JobCancelled):
        job.wait(20)


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


class Empty(Exception):
    def __len__(self):
        return 0


def test_whatever_a_job_raises_fails_it_and_spares_the_worker(jobs, caplog):
    caplog.set_level("CRITICAL", "inproc_queue")  # xdist cannot pass on a captured log that holds a surrogate.
    errors = [
        SystemExit(3),
        KeyboardInterrupt(),
        GeneratorExit(),
        StopIteration(),
        asyncio.CancelledError(),
        MemoryError(),
        BaseExceptionGroup("several", [SystemExit(), ValueError()]),
        Unprintable(),
        Empty(),
        ValueError("\0 \ud800 %s {} ' \\ \n" + "x" * 100_000),
    ]

    @jobs.task(retries=0)
    def throw(index):
        raise errors[index]

    @jobs.task(retries=0)
    async def athrow(index):
        raise errors[index]

    @jobs.task(retries=0)
    def recurse():
        recurse()

    async def fine():
        return "fine"

    healthy = [jobs.task(fine), jobs.task(lambda: "fine")]
    with jobs.running(threads=1, coroutines=1):
        for task in (throw, athrow):
            for job, error in zip(task.enqueue_many((i,) for i in range(len(errors))), errors, strict=True):
                (attempt,) = reach(job, "failed").errors
                assert type(error).__name__ in attempt.error_class + attempt.message
                assert len(job.error) < 2000
        assert "RecursionError" in reach(recurse.enqueue(), "failed").error
        assert [task.enqueue().wait(20) for task in healthy] == ["fine", "fine"]
