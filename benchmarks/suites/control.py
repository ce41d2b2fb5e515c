"""Schedules, acting on many jobs at once, and following jobs from another process."""

import itertools
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from benchmarks.harness.model import Case, Figures, Goal, Table, figure
from benchmarks.harness.trial import Trial
from benchmarks.suites.idle import SHARE, watch_idle
from benchmarks.systems import SQLITE


def per_second(count: int, action: Callable[[], int]) -> float:
    began = time.monotonic()
    if (done := action()) != count:
        raise RuntimeError(f"expected {count:,} to be affected, but {done:,} were")
    return count / (time.monotonic() - began)


def schedules(trial: Trial, count: int) -> Figures:
    from benchmarks.apps.tasks import jobs, noop

    numbers = range(1, 1 + trial.size(count))
    trial.client.enqueue(0)

    def set_all() -> int:
        for number in numbers:  # Each first slot has passed by the time that the worker starts.
            soon = datetime.now(UTC) + timedelta(seconds=0.2)
            jobs.schedules.set(f"schedule-{number}", noop, every=3600, start=soon, args=(number,))
        return len(numbers)

    figures = {"Set/s": per_second(len(numbers), set_all)}
    time.sleep(0.2)
    trial.start(trial.client.worker)
    figures["Fired and run/s"] = trial.rate(numbers)
    return figures | watch_idle(trial)


def manage(trial: Trial, count: int) -> Figures:
    jobs, count = trial.client.jobs, trial.size(count)
    trial.client.fill(range(count), delay=3600)
    return {
        "Run now/s": per_second(count, jobs.where(state="scheduled").run_now),
        "Cancel/s": per_second(count, jobs.where(state="ready").cancel),
        "Retry/s": per_second(count, jobs.where(state="cancelled").retry),
        "Delete/s": per_second(count, jobs.where(state="ready").delete),
    }


def come_due(trial: Trial, count: int) -> Figures:
    numbers = range(1, 1 + trial.size(count))
    trial.client.enqueue(0)
    trial.start(trial.client.worker)
    trial.finish(range(1))
    delay = 0.2 + len(numbers) / 50_000
    due = time.monotonic() + delay
    trial.client.fill(numbers, run_at=datetime.now(UTC) + timedelta(seconds=delay))
    return {
        "Jobs/s": trial.rate(numbers),
        "First job late by, ms": (trial.ledger.first(numbers) - due) * 1000,
    }


def discard(trial: Trial, count: int) -> Figures:
    from benchmarks.apps.flow import discarding

    calls = [(number, number % 2) for number in range(trial.size(count))]
    discarding.enqueue_many(calls[:2])

    def enqueue_excess() -> int:
        return sum(job.state == "cancelled" for job in discarding.enqueue_many(calls))

    return {"Discarded/s": per_second(len(calls), enqueue_excess)}


def cancel_running(trial: Trial, count: int) -> Figures:
    numbers = range(count)
    trial.client.fill(numbers, "async_sleep", [600])
    trial.start(trial.client.worker)
    trial.ledger.wait_for(numbers)
    began = time.monotonic()
    trial.client.jobs.where(state="running").cancel()
    return {"Until all have stopped, ms": (trial.finish(numbers) - began) * 1000}


def follow(trial: Trial, count: int) -> Figures:
    numbers = range(trial.size(count))
    trial.client.fill(numbers)
    with trial.client.jobs.outcomes(timeout=60) as outcomes:
        trial.start(trial.client.worker)
        for _ in itertools.islice(outcomes, len(numbers)):
            pass
        ended = time.monotonic()
    trial.finish(numbers)
    return {"Outcomes/s": len(numbers) / (ended - trial.ledger.first(numbers))}


def sized(noun: str, measure: Callable[..., Figures], *counts: int) -> list[Case]:
    return [Case(f"{count:,} {noun}", SQLITE, partial(measure, count=count)) for count in counts]


TABLES = [
    Table(
        "Schedules",
        "Set one by one, then all due at once, then idle until the next hour. SQLite.",
        sized("schedules", schedules, 100, 10_000),
        goals=[Goal("Idle with 10,000 schedules", figure(SHARE, "10,000 schedules"), at_most=0.3, unit="%")],
    ),
    Table("Discarding", "Enqueued in bulk over a full limit. SQLite.", sized("in excess", discard, 500, 10_000)),
    Table("Cancelling", "Running coroutines, from another process.", sized("running", cancel_running, 1, 100)),
    Table("Delayed jobs", "All due at the same moment. SQLite.", sized("delayed", come_due, 500, 30_000)),
    Table("Management", "Jobs changed through `jobs.where(...)`. SQLite.", sized("jobs", manage, 500, 20_000)),
    Table("Following outcomes", "`jobs.outcomes()` in another process.", sized("outcomes", follow, 500, 30_000)),
]
