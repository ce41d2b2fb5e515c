"""The signals of a process that is the queue's own: a standalone or forked supervisor, or one of its children."""

import os
import signal
from types import FrameType
from typing import Any, Self

from .waker import Waker

HANDLED = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD)

_installed: list["Signals"] = []


class Signals:
    """Notes which signals have come, wakes the main thread, and puts the previous handlers back afterwards."""

    def __init__(self, waker: Waker, handled: tuple[signal.Signals, ...] = HANDLED) -> None:
        self.received: set[int] = set()
        self._waker, self._handled = waker, handled
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        self._previous = {number: signal.signal(number, self._note) for number in self._handled}
        self._previous_wakeup = signal.set_wakeup_fd(self._waker.writer, warn_on_full_buffer=False)
        _installed.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _installed.remove(self)
        signal.set_wakeup_fd(self._previous_wakeup)
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    @property
    def drain(self) -> bool:
        return not self.received.isdisjoint((signal.SIGTERM, signal.SIGINT, signal.SIGQUIT))

    @property
    def quit(self) -> bool:
        return signal.SIGQUIT in self.received

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received.add(number)


def _restore_in_child() -> None:
    """A process that a job forks must die of TERM as usual."""
    while _installed:
        _installed[-1].__exit__()


os.register_at_fork(after_in_child=_restore_in_child)
