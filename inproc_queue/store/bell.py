"""Wake-ups between threads and processes. They only cut latency: every role also polls."""

import logging
import os
import select
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from .session import Session

WORK = "w"
"""A job became ready."""
ROOM = "r"
"""A limit may have room again."""
STOP = "s"
"""A running job is to be cancelled."""
TIMERS = "t"
"""Something has a new due time, or a process has died."""
SCHEDULES = "c"
SOON = "n"
"""A job is in a transaction of the app's, which will commit without telling anyone."""
ALL_TOPICS = WORK + ROOM + STOP + TIMERS + SCHEDULES

RECEIVER_CHECK_INTERVAL_MILLISECONDS = 5000

log = logging.getLogger("inproc_queue")
Subscriber = Callable[[str], None]


class Receiver(ABC):
    @abstractmethod
    def fileno(self) -> int: ...

    @abstractmethod
    def receive(self) -> str:
        """The topics that other processes have rung."""

    def is_reachable(self) -> bool:
        """Return whether other processes can still notify this receiver. If not, it is replaced."""
        return True

    @abstractmethod
    def close(self) -> None: ...


class Bell(ABC):
    """Calls this process's subscribers. One thread listens to other processes while there are any."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh, as a forked child must."""
        self._subscribers: list[Subscriber] = []
        self._listener: tuple[threading.Thread, int] | None = None

    @abstractmethod
    def send(self, session: Session, topics: str) -> None:
        """Tell other processes, without ever failing the write that has just committed."""

    @abstractmethod
    def open_receiver(self) -> Receiver: ...

    @abstractmethod
    def ring_after_commit(self, guest: Session) -> None:
        """Announce what was written on the app's own connection, whose transaction is still open."""

    def forewarn(self) -> None:  # noqa: B027
        """A job is about to be stored."""

    def ring(self, session: Session, topics: str) -> None:
        self._deliver(topics)
        self.send(session, topics)

    def subscribe(self, subscriber: Subscriber) -> None:
        """Subscribers are called from any thread, and must return at once."""
        self._subscribers = [*self._subscribers, subscriber]
        if self._listener is None:
            stop, stopper = os.pipe()
            thread = threading.Thread(target=self._listen, args=(stop,), name="inproc-queue-bell", daemon=True)
            self._listener = (thread, stopper)
            thread.start()

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._subscribers = [other for other in self._subscribers if other != subscriber]
        if not self._subscribers and self._listener:
            (thread, stopper), self._listener = self._listener, None
            os.write(stopper, b".")
            thread.join(0.5)
            os.close(stopper)

    def _deliver(self, topics: str) -> None:
        for subscriber in self._subscribers:
            subscriber(topics)

    def _listen(self, stop: int) -> None:
        poller = select.poll()
        poller.register(stop, select.POLLIN)
        pause = 0
        while not poller.poll(pause):
            pause = 500
            try:
                self._relay(self.open_receiver(), stop)
            except Exception as error:
                log.debug("Wake-ups from other processes are interrupted: %s", error)
        os.close(stop)

    def _relay(self, receiver: Receiver, stop: int) -> None:
        try:
            poller = select.poll()
            poller.register(stop, select.POLLIN)
            poller.register(receiver.fileno(), select.POLLIN)
            self._deliver(ALL_TOPICS)  # Whatever rang while nobody listened.
            while stop not in (events := dict(poller.poll(RECEIVER_CHECK_INTERVAL_MILLISECONDS))):
                if not events:
                    if not receiver.is_reachable():
                        return
                elif topics := receiver.receive():
                    self._deliver(topics)
        finally:
            with suppress(OSError):
                receiver.close()
