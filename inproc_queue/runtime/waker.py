"""A sleep that any thread, greenlet or signal handler can end."""

import os
import select
import time
from contextlib import suppress


def until_next(interval: float) -> float:
    """The seconds to the next multiple of `interval`. Waking an idle core costs more than what it then does,
    so everything that polls does so at the same moments."""
    return interval - time.monotonic() % interval


class Waker:
    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        os.set_blocking(self.writer, False)
        self._woken = False

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            with suppress(BlockingIOError):
                os.write(self.writer, b".")

    def sleep(self, seconds: float, *also: int) -> list[int]:
        """Return those of the descriptors `also` that have become readable."""
        if seconds <= 0 and not also:
            return []
        poller = select.poll()
        for descriptor in (self.reader, *also):
            poller.register(descriptor, select.POLLIN)
        ready = [descriptor for descriptor, _ in poller.poll(max(0, seconds) * 1000)]
        if self.reader in ready:
            ready.remove(self.reader)
            os.read(self.reader, 4096)
        self._woken = False
        return ready

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]  # `os` may be gone at exit.
        close(self.reader)
        close(self.writer)
