"""huey, on SQLite (synced, its default) or Redis. It keeps neither results nor history here."""

import os
import time

from huey import RedisHuey, SqliteHuey

from benchmarks.harness.ledger import Ledger
from benchmarks.systems import client

URL = os.environ["BENCH_URL"]
ON_REDIS = URL.startswith("redis:")
huey = RedisHuey(url=URL, results=False) if ON_REDIS else SqliteHuey(filename=URL, results=False)
mark = Ledger().mark


@huey.task()
def noop(number: int) -> None:
    mark(number)


@huey.task()
def sleep(number: int, seconds: float) -> None:
    mark(number)
    time.sleep(seconds)


def consumer(threads: int) -> tuple[str, ...]:
    return ("huey_consumer", f"{__name__}.huey", "--quiet", f"--workers={threads}")


class Client(client.Client):
    worker = consumer(2 if ON_REDIS else 1)  # The fastest of 1, 2, 3 and 8 threads.
    patient_worker = consumer(8)  # More threads poll more often.

    def enqueue(self, number: int) -> None:
        noop(number)

    def enqueue_sleep(self, number: int, seconds: float) -> None:
        sleep(number, seconds)

    def waiting(self) -> int:
        return huey.pending_count()

    def has_running_jobs(self) -> bool:
        return False  # huey deletes a job as it takes it, and has nothing to record afterwards.
