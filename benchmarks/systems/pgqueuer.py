"""PgQueuer on asyncpg and uvloop, with its default, durable tables. Run as a module, this is its worker."""

import asyncio
import os
import sys
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager

from benchmarks.harness.ledger import Ledger
from benchmarks.systems import client

URL = os.environ["BENCH_URL"]
BATCH = 1000  # The fastest of 100 to 2,000.
POOL = 4  # Connections; a pool gives the worker a quarter more than one connection does.


class Client(client.Client):
    worker = (sys.executable, "-m", __name__)
    bulk_size = 1000

    def __init__(self) -> None:
        self.run = uvloop.new_event_loop().run_until_complete
        self.run(self._connect())

    async def _connect(self) -> None:
        self.connection = await asyncpg.connect(URL)
        self.queries = Queries(AsyncpgDriver(self.connection))
        await self.queries.install()

    def enqueue(self, number: int) -> None:
        self.run(self.queries.enqueue("noop", b"%d" % number))

    def enqueue_many(self, numbers: range) -> None:
        payloads = [b"%d" % number for number in numbers]
        self.run(self.queries.enqueue(["noop"] * len(numbers), payloads, [0] * len(numbers)))

    def waiting(self) -> int:
        return self.run(self.connection.fetchval("SELECT count(*) FROM pgqueuer"))

    def has_running_jobs(self) -> bool:
        return self.waiting() > 0  # A finished job moves to the log table.

    def time_enqueues(self, seconds: float, callers: int) -> tuple[int, float]:
        async def call(queries: Queries, until: float) -> int:
            count = 0
            while time.monotonic() < until:
                await queries.enqueue("noop", b"%d" % count)
                count += 1
            return count

        async def call_together() -> tuple[int, float]:
            async with asyncpg.create_pool(URL, min_size=POOL, max_size=POOL) as pool:
                queries = Queries(AsyncpgPoolDriver(pool)) if callers > 1 else self.queries
                began = time.monotonic()
                counts = await asyncio.gather(*(call(queries, began + seconds) for _ in range(callers)))
                return sum(counts), time.monotonic() - began

        return self.run(call_together())


async def work() -> None:
    pool = await asyncpg.create_pool(URL, min_size=POOL, max_size=POOL)
    manager = QueueManager(Queries(AsyncpgPoolDriver(pool)))
    mark = Ledger().mark

    @manager.entrypoint("noop")
    async def noop(job: Job) -> None:
        mark(int(job.payload))

    await manager.run(batch_size=BATCH)


if __name__ == "__main__":
    uvloop.run(work())
