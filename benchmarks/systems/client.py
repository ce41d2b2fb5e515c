"""What the suites ask of a system, with the timing loops that suit any blocking Python client."""

import threading
import time
from collections.abc import Sequence


class Client:
    worker: Sequence[str]  # The command for one worker process.
    bulk_size = 0  # Jobs in one bulk call; 0 if there is no such call.

    @property
    def patient_worker(self) -> Sequence[str]:
        """The command for a worker that mostly waits, where its best settings differ."""
        return self.worker

    def enqueue(self, number: int) -> None:
        """Enqueue a job that does nothing but mark the ledger."""
        raise NotImplementedError

    def enqueue_sleep(self, number: int, seconds: float) -> None:
        raise NotImplementedError

    def enqueue_many(self, numbers: range) -> None:
        for number in numbers:
            self.enqueue(number)

    def waiting(self) -> int:
        raise NotImplementedError

    def has_running_jobs(self) -> bool:
        """Whether some claimed job has no recorded outcome yet."""
        raise NotImplementedError

    def fill(self, numbers: range) -> None:
        """Store jobs for a worker that starts later. Not timed."""
        self.enqueue_many(numbers)

    def time_enqueues(self, seconds: float, callers: int) -> tuple[int, float]:
        """Enqueue singly for about this long; return how many jobs that stored and how long it took."""
        counts = [0] * callers
        starts: list[float] = []
        gate = threading.Barrier(callers, action=lambda: starts.append(time.monotonic()))

        def call(caller: int) -> None:
            gate.wait()
            while time.monotonic() < starts[0] + seconds:
                self.enqueue(counts[caller])
                counts[caller] += 1

        threads = [threading.Thread(target=call, args=(caller,)) for caller in range(callers)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return sum(counts), time.monotonic() - starts[0]

    def time_bulk(self, seconds: float) -> tuple[int, float]:
        count, began = 0, time.monotonic()
        while time.monotonic() < began + seconds:
            self.enqueue_many(range(count, count + self.bulk_size))
            count += self.bulk_size
        return count, time.monotonic() - began

    def enqueue_after(self, pauses: Sequence[float], first: int) -> list[float]:
        """Enqueue a job after each pause, numbered from `first`; return when each call began."""
        sent = []
        for number, pause in enumerate(pauses, first):
            time.sleep(pause)
            sent.append(time.monotonic())
            self.enqueue(number)
        return sent
