"""Exception groups, and the backoff rule."""

import asyncio
from datetime import timedelta

import pytest

from inproc_queue import Abort, ConfigError, JobQueue, Snooze
from inproc_queue.testing import isolated

HOUR = 3600


def create_group(*errors):
    return BaseExceptionGroup("group", errors)


@pytest.mark.parametrize(
    ("error", "retry_on", "expected"),
    [
        (create_group(create_group(Abort("a"))), BaseException, ("failed", 1, "Abort: a")),
        (create_group(OSError(), Snooze(9), create_group(Abort("a"))), OSError, ("failed", 1, "Abort: a")),
        (create_group(SystemExit(), create_group(Snooze(9))), BaseException, ("scheduled", 0, None)),
        (create_group(KeyError(), create_group(OSError("o"))), OSError, ("scheduled", 1, "OSError: o")),
        (create_group(OSError("o")), BaseException, ("scheduled", 1, "OSError: o")),
        (create_group(KeyError()), OSError, ("failed", 1, "ExceptionGroup: group (1 sub-exception)")),
        (create_group(KeyError()), ExceptionGroup, ("scheduled", 1, "ExceptionGroup: group (1 sub-exception)")),
        (create_group(KeyError(), OSError()), Exception, ("scheduled", 1, "ExceptionGroup: group (2 sub-exceptions)")),
    ],
)
def test_group_precedence(error, retry_on, expected):
    def raise_error():
        raise error

    with isolated(JobQueue()) as queue:
        job = queue.jobs.task(raise_error, retry_on=retry_on).enqueue()
        queue.run(check=False)
        assert (job.refresh().state, job.attempts, job.error) == expected


def test_task_group_keeps_every_error_in_the_traceback_or_log(caplog):
    async def raise_error(error):
        raise error

    async def raise_in_task_group(aborts):
        async with asyncio.TaskGroup() as group:
            for error in (Snooze(60), KeyError(f"sibling-{aborts}"), Abort("stop") if aborts else Snooze(HOUR)):
                group.create_task(raise_error(error))

    with isolated(JobQueue()) as queue:
        aborted, snoozed = queue.jobs.task(raise_in_task_group).enqueue_many([(True,), (False,)])
        queue.run(check=False)
        assert "sibling-True" in aborted.refresh().errors[0].traceback
        assert "sibling-False" in caplog.text
        assert snoozed.refresh().run_at - snoozed.created_at > timedelta(minutes=59)


def compute_delays(failure_counts, **options):
    definition = JobQueue().task(lambda: None, retries=10_000, **options).definition
    return [definition.retry_delay(count, ValueError()) for count in failure_counts]


@pytest.mark.parametrize("seconds", [0.5, 600, HOUR - 1, HOUR, 2 * HOUR, 48 * HOUR])
def test_every_backoff_doubles_with_jitter(seconds):
    for index, delay in enumerate(compute_delays(range(1, 6), backoff=timedelta(seconds=seconds))):
        assert 2**index * seconds <= delay <= 1.25 * 2**index * seconds
    assert len(set(compute_delays([1] * 10, backoff=seconds))) > 1
    assert compute_delays([10_000], backoff=seconds) == [max(HOUR, 20 * seconds)]


def test_max_backoff_caps_the_delay():
    assert compute_delays([2, 9], backoff=2 * HOUR, max_backoff=timedelta(hours=3)) == [3 * HOUR] * 2
    assert compute_delays([30], max_backoff=24 * HOUR) == [24 * HOUR]
    assert compute_delays([1, 5], backoff=10, max_backoff=10) == [10, 10]
    assert compute_delays([1], max_backoff=1) == [1]
    assert compute_delays([1, 5], backoff=lambda count, error: 10 * count, max_backoff=20) == [10, 20]


@pytest.mark.parametrize("options", [{"max_backoff": 0}, {"max_backoff": "1h"}, {"backoff": 60, "max_backoff": 59}])
def test_invalid_max_backoff_raises_config_error(options):
    with pytest.raises(ConfigError, match="max_backoff"):
        compute_delays([], **options)
