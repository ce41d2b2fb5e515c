"""Celery on Redis, with no result backend and no cluster chatter."""

import os
import time

from celery import Celery
from redis import Redis

from benchmarks.harness.ledger import Ledger
from benchmarks.systems import client

URL = os.environ["BENCH_URL"]
app = Celery(broker=URL)
app.conf.update(task_ignore_result=True, broker_pool_limit=32)
mark = Ledger().mark

QUIET = ("--without-gossip", "--without-mingle", "--without-heartbeat")


@app.task
def noop(number: int) -> None:
    mark(number)


@app.task
def sleep(number: int, seconds: float) -> None:
    mark(number)
    time.sleep(seconds)


class Client(client.Client):
    # The solo pool is faster than prefork or threads, whatever the prefetch.
    worker = ("celery", "--quiet", f"--app={__name__}", "worker", "--pool=solo", *QUIET)

    def __init__(self) -> None:
        self.redis = Redis.from_url(URL)

    def enqueue(self, number: int) -> None:
        noop.delay(number)

    def enqueue_sleep(self, number: int, seconds: float) -> None:
        sleep.delay(number, seconds)

    def waiting(self) -> int:
        return self.redis.llen("celery")

    def has_running_jobs(self) -> bool:
        return self.redis.hlen("unacked") > 0
