"""What the worker's own event loop needs under gevent."""

import _thread
from asyncio import AbstractEventLoop
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from .. import native

R = TypeVar("R")


def adapt(loop: AbstractEventLoop) -> None:
    if native.is_patched():
        loop.set_default_executor(_Greenlets())


class _Greenlets(ThreadPoolExecutor):
    """The usual executor's threads would be greenlets on the loop's thread, which an exiting process waits for in
    vain: nothing wakes them from another thread. These end with their call, and nobody joins them."""

    def submit(self, call: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        future: Future[R] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        _thread.start_new_thread(work, ())
        return future
