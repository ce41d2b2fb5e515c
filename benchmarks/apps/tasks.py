"""Our queue, with its default settings, and the tasks that use no flow control."""

import os
import time
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from benchmarks.harness.ledger import Ledger
from inproc_queue import JobQueue

jobs = JobQueue(os.environ["BENCH_URL"])
mark = Ledger().mark


@dataclass
class Line:
    id: UUID
    at: datetime
    amount: int


@jobs.task
def noop(number: int) -> None:
    mark(number)


@jobs.task
async def async_noop(number: int) -> None:
    mark(number)


@jobs.task
def sleep(number: int, seconds: float) -> None:
    mark(number)
    if seconds:
        time.sleep(seconds)


@jobs.task
async def async_sleep(number: int, seconds: float) -> None:
    import asyncio  # Here, so that the memory suite charges this import only to code that needs it.

    mark(number)
    if seconds:
        await asyncio.sleep(seconds)


@jobs.task
def spin(number: int, seconds: float) -> None:
    """Uses this much processor time in Python code, so it competes for the GIL."""
    mark(number)
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(500))


@jobs.task
def plain_lines(number: int, lines: list[dict[str, str | int]]) -> None:
    mark(number)


@jobs.task
def typed_lines(number: int, lines: list[Line]) -> None:
    mark(number)


@jobs.task
def await_kill(number: int, pid_file: str) -> None:
    """Names its process and hangs; the rerun after that process is killed marks the ledger."""
    if os.path.exists(pid_file):
        mark(number)
        return
    with open(pid_file, "x") as file:
        file.write(str(os.getpid()))
    time.sleep(60)
