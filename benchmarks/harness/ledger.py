"""The check that every job ran, the same for every system.

Jobs are numbered. Each writes the time into its own slot of a memory-mapped file, which costs about
100 ns and can be read from any process without asking the queue.
"""

import mmap
import os
import time

SLOTS = 2_000_000
WIDTH = 8
EMPTY = bytes(WIDTH)


class Ledger:
    def __init__(self) -> None:
        descriptor = os.open(os.environ["BENCH_LEDGER"], os.O_RDWR | os.O_CREAT)
        os.ftruncate(descriptor, SLOTS * WIDTH)
        self._bytes = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        self.times = memoryview(self._bytes).cast("d")

    def mark(self, number: int) -> None:
        self.times[number] = time.monotonic()

    def wait_for(self, numbers: range, patience: float = 30.0) -> None:
        """Return once all these jobs have run; raise if one keeps us waiting for `patience` seconds."""
        position, deadline = numbers.start * WIDTH, time.monotonic() + patience
        # A time's top byte is never zero, so eight zero bytes in a row always mean an empty slot.
        while (found := self._bytes.find(EMPTY, position, numbers.stop * WIDTH)) >= 0:
            if found > position:
                position, deadline = found, time.monotonic() + patience
            elif time.monotonic() > deadline:
                missing = self.times[numbers.start : numbers.stop].tolist().count(0.0)
                raise TimeoutError(f"{missing:,} of {len(numbers):,} jobs never ran")
            time.sleep(0.003)

    def first(self, numbers: range) -> float:
        return min(self.times[numbers.start : numbers.stop])

    def last(self, numbers: range) -> float:
        return max(self.times[numbers.start : numbers.stop])
