"""BullMQ on Node. Whatever is timed is timed inside Node, by bullmq.mjs."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from redis import Redis

from benchmarks.systems import client

NODE = ("node", str(Path(__file__).with_suffix(".mjs")))


class Client(client.Client):
    worker = (*NODE, "work", "[]")
    bulk_size = 200  # A third faster than 1,000.

    def __init__(self) -> None:
        self.redis = Redis.from_url(os.environ["BENCH_URL"])

    def enqueue(self, number: int) -> None:
        self.enqueue_many(range(number, number + 1))

    def enqueue_many(self, numbers: range) -> None:
        _call("fill", numbers.start, numbers.stop, self.bulk_size)

    def waiting(self) -> int:
        return self.redis.llen("bull:bench:wait")

    def has_running_jobs(self) -> bool:
        return self.redis.llen("bull:bench:active") > 0

    def time_enqueues(self, seconds: float, callers: int) -> tuple[int, float]:
        return _call("timeEnqueues", seconds, callers)

    def time_bulk(self, seconds: float) -> tuple[int, float]:
        return _call("timeBulk", seconds, self.bulk_size)

    def enqueue_after(self, pauses: Sequence[float], first: int) -> list[float]:
        return _call("enqueueAfter", pauses, first)


def _call(command: str, *arguments: object) -> Any:
    return json.loads(subprocess.check_output([*NODE, command, json.dumps(arguments)]))
