"""Waiting for the database to change, written once for `for` and `async for`."""

from __future__ import annotations

import math
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from .execution_context import running

if TYPE_CHECKING:
    from .context import Run
    from .job import Job
    from .queue import JobQueue

T = TypeVar("T")

SHORTEST_PAUSE = 0.001
LONGEST_PAUSE = 0.1


@dataclass(slots=True)
class WaitTarget:
    """The job that is awaited, and its state at the last poll."""

    jobs: JobQueue
    job: Job[Any]
    creator: Run | None
    """The execution that enqueued or read `job`. A wait on a thread without a job's context is attributed to it."""
    state: str | None = None


class Wait(Protocol):
    """How a worker tracks a wait inside one of its jobs."""

    def check(self) -> None: ...
    def close(self, *, is_satisfied: bool) -> None: ...


class Polling(Generic[T]):
    """Yields whatever `poll` finds, until it returns None. It asks less often the longer nothing happens."""

    def __init__(
        self,
        poll: Callable[[], Sequence[T] | None],
        timeout: float | None = None,
        what: str = "",
        target: WaitTarget | None = None,
    ) -> None:
        self._poll = poll
        self._quiet_since = time.monotonic()
        self._deadline = math.inf if timeout is None else self._quiet_since + timeout
        self._what = what
        self._target = target

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._track_wait(blocks=True) as poll:
                while (items := poll()) is not None and not items:
                    time.sleep(self._pause(items))
            if items is None:
                return
            yield from items
            time.sleep(self._pause(items))

    async def __aiter__(self) -> AsyncIterator[T]:
        import asyncio

        while True:
            with self._track_wait(blocks=False) as poll:
                while (items := await asyncio.to_thread(poll)) is not None and not items:
                    await asyncio.sleep(self._pause(items))
            if items is None:
                return
            for item in items:
                yield item
            await asyncio.sleep(self._pause(items))

    @contextmanager
    def _track_wait(self, *, blocks: bool) -> Iterator[Callable[[], Sequence[T] | None]]:
        """Yield the poll function. Inside a job, it also tells the worker that the job is waiting."""
        run, target = running.get(None), self._target
        if run is None and target and target.creator and target.creator.id != target.job.id:
            run = target.creator
        wait = run.workplace.create_wait(run, self._target, self._deadline < math.inf, blocks) if run else None
        if wait is None:
            yield self._poll
            return

        def poll_and_check() -> Sequence[T] | None:
            items = self._poll()
            if items is not None and not items and time.monotonic() < self._deadline:
                wait.check()
            return items

        is_satisfied = False
        try:
            yield poll_and_check
            is_satisfied = True
        finally:
            wait.close(is_satisfied=is_satisfied)

    def _pause(self, found: Sequence[T]) -> float:
        now = time.monotonic()
        if found:
            self._quiet_since = now
        elif now >= self._deadline:
            raise TimeoutError(self._what)
        pause = min(max(SHORTEST_PAUSE, (now - self._quiet_since) / 10), LONGEST_PAUSE)
        return max(0, min(pause, self._deadline - now))
