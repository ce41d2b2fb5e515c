"""A thread that records one batch of runs while the worker goes on claiming."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from ..context import Run

Outcome = tuple[list[Run], BaseException | None]


class Aside:
    def __init__(self, write: Callable[[list[Run]], None], wake: Callable[[], None]) -> None:
        self._write, self._wake = write, wake
        self._batches: SimpleQueue[list[Run] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[Outcome] = SimpleQueue()
        self._has_thread = False
        self.is_busy = False
        """From `begin` until `collect`."""

    @property
    def is_done(self) -> bool:
        return not self._outcomes.empty()

    def begin(self, batch: list[Run]) -> None:
        if not self._has_thread:
            threading.Thread(target=self._serve, name="inproc-queue-recorder", daemon=True).start()
            self._has_thread = True
        self._batches.put(batch)
        self.is_busy = True

    def collect(self) -> Outcome:
        """Wait for the batch, and return it with the error that kept it off the record, if any."""
        outcome = self._outcomes.get()
        self.is_busy = False
        return outcome

    def close(self) -> None:
        self._batches.put(None)

    def _serve(self) -> None:
        while batch := self._batches.get():
            try:
                self._write(batch)
                self._outcomes.put((batch, None))
            except BaseException as error:
                self._outcomes.put((batch, error))
            del batch
            self._wake()
