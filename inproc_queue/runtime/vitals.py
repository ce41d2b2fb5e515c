"""What a forked child and its supervisor tell each other, in shared memory, where neither can block the other."""

import mmap
import time

_PULSE, _WISH, _REPLACED = range(3)

STAY, RETIRE, ESCAPE = range(3)
"""A child's wish: nothing; a successor, if its post has no other child; or a successor in any case."""


class Vitals:
    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 24)).cast("q")
        self.pulse()

    def pulse(self) -> None:
        self._cells[_PULSE] = time.monotonic_ns()

    @property
    def silence(self) -> float:
        """For how many seconds the child's main thread has not run, as when a job holds the GIL."""
        return (time.monotonic_ns() - self._cells[_PULSE]) / 1e9

    @property
    def wish(self) -> int:
        return self._cells[_WISH]

    @wish.setter
    def wish(self, wish: int) -> None:
        self._cells[_WISH] = wish

    @property
    def replaced(self) -> bool:
        return bool(self._cells[_REPLACED])

    def replace(self) -> None:
        self._cells[_REPLACED] = 1
