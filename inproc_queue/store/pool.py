"""A fixed number of connections, lent in order of arrival."""

from collections import deque
from typing import Generic, TypeVar

from .. import native

T = TypeVar("T")


class Pool(Generic[T]):
    """Hands a returned item straight to the longest waiter, so a busy worker cannot starve a request.

    An item moves between the pool and a borrower's own list without any call in between. Python runs signal
    handlers only at calls and loops, so one that raises, as for Ctrl-C or an alarm, cannot lose the item.
    """

    def __init__(self, items: list[T]) -> None:
        self.items = tuple(items)
        self._idle = items
        self._waiters: deque[tuple[native.Lock, list[T]]] = deque()
        self._mutex = native.new_lock()

    def lend(self, held: list[T], timeout: float = -1) -> None:
        """Put an item into the empty list `held`, unless the time runs out. Either way, call `settle` later."""
        with self._mutex:
            if self._idle:
                held += (self._idle[-1],)
                del self._idle[-1]
                return
            lock = native.held_lock()
            self._waiters.append((lock, held))
        lock.acquire(timeout=timeout)

    def settle(self, held: list[T]) -> None:
        """Return the item, or leave the line. Doing so twice is harmless."""
        with self._mutex:
            if not held:
                self._waiters = deque(waiter for waiter in self._waiters if waiter[1] is not held)
            elif self._waiters:
                lock, successor = self._waiters[0]
                del self._waiters[0]
                successor[:], held[:] = held, ()
                lock.release()
            else:
                self._idle += held
                del held[0]
