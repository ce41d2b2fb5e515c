"""Draining `jobs.running()` on SIGTERM, in a process that has no handler of its own."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Protocol

from .. import native
from .exiting import exit_now, flush_output

POLL_INTERVAL_SECONDS = 0.05


class Drainable(Protocol):
    @property
    def is_finished(self) -> bool: ...
    def request_stop(self) -> None: ...
    def stop(self) -> None: ...


class _SigtermHandler:
    """Starts the drain and returns, because the interrupted code may hold a lock that the jobs need.

    It raises nothing, because the application could catch the exception and keep running.
    """

    def __init__(self) -> None:
        self.runtimes: list[Drainable] = []
        self.has_received_signal = False
        self._thread_id = native.thread_id()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        is_first_signal, self.has_received_signal = not self.has_received_signal, True
        if self._request_stop():
            _terminate_process()
        if is_first_signal:
            native.start_thread(self._signal_after_drain, ())

    def _request_stop(self) -> bool:
        """Return whether every runtime has stopped."""
        runtimes = list(self.runtimes)
        for runtime in runtimes:
            runtime.request_stop()
        return all(runtime.is_finished for runtime in runtimes)

    def _signal_after_drain(self) -> None:
        """Only the main thread can restore the default action, so call the handler there again."""
        timer = native.held_lock()
        while True:
            timer.acquire(timeout=POLL_INTERVAL_SECONDS)
            if self._request_stop():
                return signal.pthread_kill(self._thread_id, signal.SIGTERM)


@contextmanager
def drain_on_sigterm(runtime: Drainable) -> Iterator[None]:
    """Does nothing outside the main thread, or if the application handles or ignores SIGTERM. Blocks can nest."""
    if (installed := _install_handler()) is None:
        yield
        return
    handler: _SigtermHandler = installed
    handler.runtimes.append(runtime)
    try:
        yield
    finally:
        handler.runtimes.remove(runtime)
        if threading.current_thread() is threading.main_thread():  # `__exit__` can be called on any thread.
            if not handler.runtimes and signal.getsignal(signal.SIGTERM) is handler:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if handler.has_received_signal:
                for other in handler.runtimes:
                    other.stop()
                _terminate_process()


def _install_handler() -> _SigtermHandler | None:
    if threading.current_thread() is not threading.main_thread():
        return None
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _SigtermHandler())
    handler = signal.getsignal(signal.SIGTERM)
    return handler if isinstance(handler, _SigtermHandler) else None


def _terminate_process() -> None:
    flush_output()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
    exit_now(128 + signal.SIGTERM)  # The default action does not apply to PID 1.


# Python discards a signal that reaches a child before its at-fork callbacks, so SIGTERM is blocked until then.
_masks_by_thread: dict[int, set[int | signal.Signals]] = {}


def _block_before_fork() -> None:
    if isinstance(signal.getsignal(signal.SIGTERM), _SigtermHandler):
        _masks_by_thread[native.thread_id()] = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _restore_mask() -> None:
    if (mask := _masks_by_thread.pop(native.thread_id(), None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _remove_handler_in_child() -> None:
    if isinstance(handler := signal.getsignal(signal.SIGTERM), _SigtermHandler):
        handler.has_received_signal = False
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _restore_mask()


os.register_at_fork(before=_block_before_fork, after_in_parent=_restore_mask, after_in_child=_remove_handler_in_child)
