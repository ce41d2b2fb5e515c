"""HTTP load on a loopback server, a new connection for each request, as gunicorn's sync workers require."""

import asyncio
import gc
import itertools
import statistics
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

import uvloop

from benchmarks.harness.model import Figures

T = TypeVar("T")
Request = Callable[[int], str]  # A request's number -> its method and path, such as "GET /".


def paced(port: int, request: Request, count: int, per_second: float) -> list[float]:
    """Send on a timetable, whether or not earlier requests were answered; return the latencies."""

    async def send_all() -> list[float]:
        began, sent = time.monotonic(), []
        for number in range(count):
            await asyncio.sleep(max(began + number / per_second - time.monotonic(), 0))
            sent.append(asyncio.create_task(_send(port, request(number))))
        return await asyncio.gather(*sent)

    return _run(send_all())


def flat_out(port: int, request: Request, seconds: float, connections: int) -> list[float]:
    """Keep this many requests in flight; return the latencies."""
    numbers, latencies, until = itertools.count(), [], time.monotonic() + seconds

    async def keep_sending() -> None:
        while time.monotonic() < until:
            latencies.append(await _send(port, request(next(numbers))))

    async def send_all() -> None:
        await asyncio.gather(*(keep_sending() for _ in range(connections)))

    _run(send_all())
    return latencies


def percentiles(latencies: Sequence[float]) -> Figures:
    cuts = statistics.quantiles(latencies, n=100, method="inclusive")
    return {"p50, ms": cuts[49] * 1000, "p99, ms": cuts[98] * 1000}


def _run(sending: Coroutine[Any, Any, T]) -> T:
    gc.disable()  # A collection here would be charged to the server.
    try:
        return uvloop.run(sending)
    finally:
        gc.enable()


async def _send(port: int, request: str) -> float:
    began = time.monotonic()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{request} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
    response = await reader.read()
    latency = time.monotonic() - began
    writer.close()
    if not response.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"{request} was answered with {response[:40]!r}")
    return latency
