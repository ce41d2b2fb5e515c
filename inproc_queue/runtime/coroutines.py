"""Running `async def` tasks on an event loop: the server's, or one of the worker's own."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any

from .. import native
from ..context import Run, Workplace
from . import execution, greenlets, verdicts
from .slots import Slots
from .waker import Waker

STALL_CHECK = 0.25

log = logging.getLogger("inproc_queue")


class Coroutines(Slots):
    def __init__(self, size: int, workplace: Workplace, server_loop: asyncio.AbstractEventLoop | None) -> None:
        super().__init__(size, workplace)
        self._inbox: deque[Run] = deque()
        self._running: dict[int, Run] = {}
        self._pinged_at = 0.0
        self._ping: list[bool] = [True]
        self._stall_reported = False
        self._owns_loop = server_loop is None
        self._closing = self._wake_pending = False
        self.loop = server_loop or self._start_loop()

    @property
    def has_backlog(self) -> bool:
        return bool(self._inbox)

    def submit(self, runs: list[Run]) -> None:
        self._inbox.extend(runs)
        self._call(self._fill)

    def _empty_inbox(self) -> list[Run]:
        runs = []
        with suppress(IndexError):
            while True:
                runs.append(self._inbox.popleft())
        return runs

    def interrupt(self, run: Run) -> None:
        # One that has not started will see its `stop` when it does.
        self._call(lambda: run.started and not run.finished and run.handle and run.handle.cancel())

    def close(self) -> None:
        self._closing = True
        if self._owns_loop:
            self._call(self.loop.stop)

    def complete(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run a coroutine on the loop, and wait for it."""
        waker = Waker()
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        future.add_done_callback(lambda _: waker.wake())
        while not future.done() and not self.loop.is_closed():
            waker.sleep(0.1)
        return future.result(0)

    def run_from_thread(self, run: Run, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run `coroutine` on the loop, in a copy of the calling job thread's context. `interrupt` cancels it."""

        async def capture_outcome() -> tuple[Any, BaseException | None]:
            run.handle = task = asyncio.current_task()
            if run.stop and task:
                task.cancel()
            try:
                return await coroutine, None
            except BaseException as error:  # Returned, because a task would raise SystemExit out of the loop.
                return None, error
            finally:
                run.handle = None

        try:
            value, error = self.complete(capture_outcome())
        except Exception:  # The loop has closed, or the task was cancelled outside `coroutine`.
            value, error = None, asyncio.CancelledError()
        if error is None:
            return value
        if isinstance(error, asyncio.CancelledError) and (self.loop.is_closed() or self.workplace.is_stopping()):
            run.stop = run.stop or verdicts.SHUTDOWN
        raise error

    def watch(self) -> float:
        """Name a task that blocks the loop, and give up on runs whose loop has closed. Return when to look again."""
        if self.loop.is_closed():
            orphans, self._running = [*self._running.values(), *self.recall()], {}
            for run in orphans:
                execution.abandon(run)
                self.workplace.done.append(run)
                self.workplace.wake()
        now = time.monotonic()
        if now - self._pinged_at < STALL_CHECK:
            return self._pinged_at + STALL_CHECK - now
        if self._ping:
            self._ping, self._pinged_at, self._stall_reported = [], now, False
            self._call(self._ping.append, True)
        elif not self._stall_reported and now - self._pinged_at >= 2 * STALL_CHECK:
            current = asyncio.current_task(self.loop)
            for run in [run for run in list(self._running.values()) if run.handle is current]:
                self._stall_reported = True
                log.warning(
                    "Job %s (%s) has blocked the event loop for %.1f s; make it a plain def, or await the slow call",
                    run.id,
                    run.task,
                    now - self._pinged_at,
                )
        return STALL_CHECK

    def _call(self, callback: Callable[..., object], *args: object) -> None:
        with suppress(RuntimeError):  # The loop has closed, which `watch` deals with.
            self.loop.call_soon_threadsafe(callback, *args)

    def _fill(self) -> None:
        while self._inbox and (len(self._running) < self._configured_size or len(self._running) < self.capacity):
            try:
                run = self._inbox.popleft()
            except IndexError:  # Recalled just now.
                return
            self._running[run.seq] = run
            run.handle = self.loop.create_task(self._execute(run), context=Context())

    async def _execute(self, run: Run) -> None:
        try:
            await execution.run_async(run)
        except BaseException as problem:
            verdicts.last_resort(run, problem)
        if self._running.pop(run.seq, None) is None:  # Abandoned with its loop.
            return
        run.handle = None
        self.workplace.done.append(run)
        if not (run.ahead and self._inbox) and not self._wake_pending:
            self._wake_pending = True  # Once for all the runs that end in this turn of the loop.
            self.loop.call_soon(self._wake)
        self._fill()

    def _wake(self) -> None:
        self._wake_pending = False
        self.workplace.wake()

    def _start_loop(self) -> asyncio.AbstractEventLoop:
        """On a real thread: under gevent, a loop in a greenlet would count as running for every request."""
        made: list[asyncio.AbstractEventLoop | None] = []
        waker = Waker()

        def serve() -> None:
            try:
                with asyncio.Runner() as runner:
                    greenlets.adapt(loop := runner.get_loop())
                    made.append(loop)
                    waker.wake()
                    while not self._closing:
                        with suppress(SystemExit, KeyboardInterrupt):  # From a task that a job has spawned.
                            loop.run_forever()
            finally:
                made.append(None)
                waker.wake()

        native.start_thread(serve, ())
        while not made:
            waker.sleep(1)
        if made[0] is None:
            raise RuntimeError("cannot start an event loop")
        return made[0]
