"""Jobs that are less trivial: larger arguments, longer durations, and many queues."""

import time
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from benchmarks.harness.model import Case, Figures, Table
from benchmarks.harness.trial import Trial
from benchmarks.systems import DATABASES

# A line is about 100 bytes of JSON. Label -> lines in a job, and jobs.
SIZES = {"100 bytes": (1, 20_000), "10 KB": (100, 1_500), "1 MB": (10_000, 16)}
# Label -> the repeating pattern of durations in ms, and jobs for each of `def` and `async def`.
DURATIONS = {
    "0 ms": ([0], 40_000, 40_000),
    "1 ms": ([1], 4_000, 20_000),
    "100 ms": ([100], 64, 800),
    "0 and 1 ms, half each": ([0, 1], 8_000, 20_000),
    "0 ms, and one in 100 of 100 ms": ([0] * 99 + [100], 6_400, 20_000),
}
SLOTS = {"sleep": 8, "async_sleep": 100}  # The default threads and coroutines.


def with_arguments(trial: Trial, lines: int, count: int, typed: bool) -> Figures:
    from benchmarks.apps.tasks import Line

    now, numbers = datetime.now(UTC), range(trial.size(count))
    payload: list[object] = [
        Line(uuid4(), now, 100_000) if typed else {"id": str(uuid4()), "at": now.isoformat(), "amount": 1}
        for _ in range(lines)
    ]
    trial.client.enqueue(len(numbers))  # Creates the database before the clock starts.
    began = time.monotonic()
    trial.client.fill(numbers, "typed_lines" if typed else "plain_lines", [payload])
    enqueued = len(numbers) / (time.monotonic() - began)
    trial.start(trial.client.worker)
    return {"Bulk enqueue, jobs/s": enqueued, "Jobs/s": trial.rate(numbers)}


def with_durations(trial: Trial, task: str, pattern: list[int], count: int) -> Figures:
    from benchmarks.apps import tasks

    numbers = range(trial.size(count))
    calls = [(number, pattern[number % len(pattern)] / 1000) for number in numbers]
    getattr(tasks, task).enqueue_many(calls)
    trial.start(trial.client.worker)
    rate, mean = trial.rate(numbers), sum(seconds for _, seconds in calls) / len(calls)
    return {"Jobs/s": rate, "Slots busy, %": 100 * rate * mean / SLOTS[task]} if mean else {"Jobs/s": rate}


def with_queues(trial: Trial, queues: int) -> Figures:
    numbers = range(trial.size(50_000))
    for queue in range(queues):
        trial.client.fill(numbers[queue::queues], queue=f"queue-{queue}")
    trial.start(trial.client.worker)
    return {"Jobs/s": trial.rate(numbers)}


TABLES = [
    Table(
        "Size of arguments",
        "A list of records with a UUID, a time and a number: as dicts of strings, or as dataclasses that "
        "the worker rebuilds.",
        [
            Case(f"{name}, {size}, {form}", system, partial(with_arguments, lines=lines, count=count, typed=typed))
            for name, system in DATABASES.items()
            for size, (lines, count) in SIZES.items()
            for form, typed in (("plain", False), ("typed", True))
        ],
    ),
    Table(
        "Length of jobs",
        "Jobs that sleep, on the default 8 threads or 100 coroutines. A mixture is one task whose duration "
        "varies, the hardest case for claiming ahead.",
        [
            Case(f"{name}, {label}, {kind}", system, partial(with_durations, task=task, pattern=pattern, count=count))
            for name, system in DATABASES.items()
            for label, (pattern, *counts) in DURATIONS.items()
            for kind, task, count in zip(("`def`", "`async def`"), SLOTS, counts, strict=True)
        ],
    ),
    Table(
        "Number of queues",
        "50,000 jobs spread evenly over the queues, and one worker that serves them all.",
        [
            Case(f"{name}, queues: {count:,}", system, partial(with_queues, queues=count))
            for name, system in DATABASES.items()
            for count in (1, 10, 1000)
        ],
    ),
]
