"""Ways to enqueue exactly one job for each number, each using one feature of flow control."""

from benchmarks.apps import flow
from benchmarks.apps.tasks import jobs
from inproc_queue import Dedupe, Rate


def simply(numbers: range, task: str = "plain", **using: object) -> None:
    getattr(flow, task).using(**using).enqueue_many([(number,) for number in numbers])


def with_keys(numbers: range, task: str, jobs_per_key: int) -> None:
    getattr(flow, task).enqueue_many([(number, number // jobs_per_key) for number in numbers])


def in_group(numbers: range) -> None:
    for offset, task in enumerate(flow.in_group):
        task.enqueue_many([(number,) for number in numbers[offset::2]])


def queue_concurrency(numbers: range) -> None:
    jobs.limit("default", concurrency=8)
    simply(numbers)


def queue_rate(numbers: range) -> None:
    jobs.limit("default", rate=Rate(flow.AMPLE))
    simply(numbers)


def with_priorities(numbers: range) -> None:
    for priority in range(10):
        simply(numbers[priority::10], priority=priority)


def each_twice(numbers: range, **rule: float) -> None:
    for _ in range(2):
        with jobs.transaction():
            for number in numbers:
                flow.plain.using(dedupe=Dedupe(str(number), **rule)).enqueue(number)


def chain(numbers: range) -> None:
    with jobs.transaction():
        job = flow.plain.enqueue(numbers[0])
        for number in numbers[1:]:
            job = flow.plain.using(after=job).enqueue(number)


def fan_out(numbers: range) -> None:
    with jobs.transaction():
        simply(numbers[1:], after=flow.plain.enqueue(numbers[0]))


def fan_in(numbers: range) -> None:
    with jobs.transaction():
        parts = flow.plain.enqueue_many([(number,) for number in numbers[:-1]])
        flow.gather.using(after=parts).enqueue(numbers[-1], len(parts))
