"""Operating-system threads and locks, even where gevent has swapped them for greenlets.

The store runs only on real threads and locks only with real locks. So it never freezes gevent's hub, and it
does not matter whether it was imported before or after the patching.
"""

import _thread
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

R = TypeVar("R")
Ts = TypeVarTuple("Ts")

GEVENT_THREADS = 32


def _original(name: str) -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original("_thread", name) if monkey else getattr(_thread, name)


Lock = _thread.LockType
new_lock: Callable[[], Lock] = _original("allocate_lock")
start_thread: Callable[[Callable[..., object], tuple[Any, ...]], int] = _original("start_new_thread")
thread_id: Callable[[], int] = _original("get_ident")
_off_hub: set[int] = set()


def held_lock() -> Lock:
    """A lock to wait on until another thread releases it."""
    lock = new_lock()
    lock.acquire()
    return lock


def is_patched() -> bool:
    """Whether `threading` makes greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def blocking(call: Callable[[*Ts], R], *args: *Ts) -> R:
    """Make a call that may block its thread, leaving other greenlets free to run."""
    if not is_patched() or thread_id() in _off_hub:
        return call(*args)
    result: R
    result, error = _gevent_pool().apply(off_hub, (call, *args))
    if error:
        raise error
    return result


def _gevent_pool() -> Any:
    """Not the hub's own pool, where calls that wait for the database would hold up the app's DNS look-ups."""
    hub = sys.modules["gevent"].get_hub()
    pool = getattr(hub, "inproc_queue_pool", None)
    if pool is None or pool.pid != os.getpid():  # A fork leaves the pool without its threads.
        pool = hub.inproc_queue_pool = hub.threadpool_class(GEVENT_THREADS, hub=hub)
    return pool


def off_hub(call: Callable[..., Any], *args: Any) -> tuple[Any, Exception | None]:
    """Make a call on a thread that has no greenlets to starve. gevent would print a raised error."""
    _off_hub.add(thread_id())
    try:
        return call(*args), None
    except Exception as error:
        return None, error
    finally:
        _off_hub.discard(thread_id())
