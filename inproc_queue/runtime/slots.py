"""Where runs execute. This module has the threads; `coroutines` has the event loop."""

import math
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from itertools import chain

from ..context import Run, Workplace
from . import execution, verdicts
from .pool_waits import PoolWaits

HAND_BACK_AFTER = 0.05


class Slots(ABC):
    """Only the worker's own thread calls these. A run that ends goes to the workplace's `done`.

    Runs that were claimed ahead wait in a reserve. The worker feeds them in just before it waits for the database,
    since whoever runs them keeps the GIL until the inbox is empty, and the worker could send nothing meanwhile.
    """

    def __init__(self, size: int, workplace: Workplace) -> None:
        self.size = self._configured_size = size
        """`capacity` as of the last `resize`, so that it does not change during a claim."""
        self.waits = PoolWaits(size)
        self.workplace = workplace
        self.taken = 0
        """Runs that were claimed and have not been collected; more than `size` after claiming ahead."""
        self.is_streaming = False
        """Whether the last claim went ahead of the free slots."""
        self.reserve: list[list[Run]] = []
        self._reserve_due = self._inbox_due = math.inf

    @property
    def capacity(self) -> int:
        """The configured size, plus the capacity that waiting jobs have freed."""
        return self._configured_size + self.waits.freed_count

    def resize(self) -> None:
        self.size = self.capacity
        self.submit([])  # Starts the runs that were submitted while the pool was full.

    @property
    def recall_at(self) -> float:
        """When the oldest run that was claimed ahead, and has not started, has waited long enough."""
        return min(self._inbox_due if self.has_backlog else math.inf, self._reserve_due if self.reserve else math.inf)

    def keep(self, runs: list[Run], portions: int) -> None:
        size = max(self.size, math.ceil(len(runs) / portions))
        self.reserve = [runs[start : start + size] for start in range(0, len(runs), size)]
        self._reserve_due = time.monotonic() + HAND_BACK_AFTER

    def feed(self) -> None:
        if self.has_backlog:
            return
        if self.reserve:
            self._inbox_due = self._reserve_due
            self.submit(self.reserve.pop(0))
        else:
            self._inbox_due, self.is_streaming = math.inf, False

    def recall(self) -> list[Run]:
        """Take back the runs that have not started."""
        runs = [*self._empty_inbox(), *chain.from_iterable(self.reserve)]
        self.reserve, self._inbox_due, self.is_streaming = [], math.inf, False
        return runs

    @property
    @abstractmethod
    def has_backlog(self) -> bool:
        """Whether any run that was submitted has not started."""

    @abstractmethod
    def submit(self, runs: list[Run]) -> None: ...

    @abstractmethod
    def _empty_inbox(self) -> list[Run]: ...

    @abstractmethod
    def close(self) -> None: ...


class Threads(Slots):
    def __init__(self, size: int, workplace: Workplace) -> None:
        super().__init__(size, workplace)
        self._inbox: queue.SimpleQueue[Run | None] = queue.SimpleQueue()
        self._started = 0
        self._lock = threading.Lock()
        """Guards `_started`."""

    @property
    def has_backlog(self) -> bool:
        return not self._inbox.empty()

    def submit(self, runs: list[Run]) -> None:
        for run in runs:
            self._inbox.put(run)
        with self._lock:
            while self._started < min(self.capacity, self.taken):
                self._start_thread(self._inbox.get)
                self._started += 1

    def _start_thread(self, get_run: Callable[[], Run | None]) -> threading.Thread:
        name = f"inproc-queue-job-{self._started + 1}"
        thread = threading.Thread(target=self._serve, args=(get_run,), name=name, daemon=True)
        thread.start()
        return thread

    def _empty_inbox(self) -> list[Run]:
        runs = []
        with suppress(queue.Empty):
            while run := self._inbox.get_nowait():
                runs.append(run)
        return runs

    def close(self) -> None:
        for _ in range(self._started):
            self._inbox.put(None)

    def _serve(self, get_run: Callable[[], Run | None]) -> None:
        inbox, workplace = self._inbox, self.workplace
        while run := get_run():
            try:
                Context().run(execution.run_plain, run)  # So that no job sees another's context variables.
            except BaseException as problem:
                verdicts.last_resort(run, problem)
            workplace.done.append(run)
            if not run.ahead or inbox.empty():
                workplace.wake()
            del run  # Its arguments may be large, and the next may be long in coming.
            if self._started > self._configured_size and self._remove_surplus_thread():
                return

    def _remove_surplus_thread(self) -> bool:
        """Return whether the calling thread must exit, because the wait that it was started for has ended."""
        with self._lock:
            is_surplus = self._started > self.capacity
            self._started -= is_surplus
            return is_surplus
