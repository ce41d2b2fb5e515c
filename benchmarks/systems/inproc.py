"""inproc-queue with its defaults, on whichever database the trial was given."""

from collections.abc import Sequence

from benchmarks.apps import tasks
from benchmarks.systems import client


class Client(client.Client):
    worker = ("inproc-queue", "run", "benchmarks.apps.tasks:jobs")
    bulk_size = 1000
    jobs = tasks.jobs

    def enqueue(self, number: int) -> None:
        tasks.noop.enqueue(number)

    def enqueue_sleep(self, number: int, seconds: float) -> None:
        tasks.sleep.enqueue(number, seconds)

    def enqueue_many(self, numbers: range) -> None:
        tasks.noop.enqueue_many([(number,) for number in numbers])

    def fill(self, numbers: range, task: str = "noop", arguments: Sequence[object] = (), **using: object) -> None:
        target = getattr(tasks, task).using(**using)
        for start in range(0, len(numbers), 10_000):
            target.enqueue_many([(number, *arguments) for number in numbers[start : start + 10_000]])

    def waiting(self) -> int:
        return self.jobs.counts()["ready"]

    def has_running_jobs(self) -> bool:
        return bool(self.jobs.find(state="running", limit=1))
