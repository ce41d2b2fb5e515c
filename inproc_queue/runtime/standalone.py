"""Running a queue in a process of its own."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import ConfigError
from ..options import RunOptions
from ..queue import JobQueue
from ..store import locks
from .boot import check_app, check_database
from .forking import ForkSupervisor
from .role import POLL
from .server import TICK
from .signals import Signals
from .supervisor import AsyncSupervisor, Supervisor
from .waker import Waker, until_next

log = logging.getLogger("inproc_queue")


def run(
    jobs: JobQueue,
    options: RunOptions,
    *,
    should_stop: Callable[[], bool] | None = None,
    on_drain: Callable[[], object] = lambda: None,
) -> bool:
    """Work until TERM or INT, which drain; QUIT, which stops at once; or `should_stop`.

    Return False if jobs are still running in this process, which should then exit without waiting for them.
    """
    check_app(jobs)
    check_database(jobs)
    jobs.lookout.is_hosted = True
    waker, under_server = Waker(), should_stop is not None
    with Signals(waker) as signals, _pidfile(options.pidfile, shared=under_server):
        supervisor: Supervisor
        if options.mode == "fork":
            supervisor = ForkSupervisor(jobs, options, waker, is_stopping=lambda: signals.drain)
        else:
            supervisor = AsyncSupervisor(jobs, options, waker)
        try:
            while not signals.drain and not (should_stop and should_stop()):
                waker.sleep(min(supervisor.tend(), until_next(TICK if under_server else POLL)))
        finally:
            on_drain()
            supervisor.stop(time.monotonic() + options.shutdown_timeout, lambda: signals.quit)
        is_idle = not supervisor.is_busy
    log.info("inproc-queue stopped")
    return is_idle


@contextmanager
def _pidfile(name: str | None, *, shared: bool) -> Iterator[None]:
    """Under a server it is `shared`: a new release's supervisor takes it over while the old one drains."""
    if name is None:
        yield
        return
    path, lock, text = Path(name), Path(f"{name}.lock"), f"{os.getpid()}\n"
    try:
        if not shared and not locks.acquire(lock):
            raise ConfigError(f"{name} belongs to a supervisor that is still running")
        path.write_text(text)
    except OSError as error:
        raise ConfigError(f"cannot write the pidfile {name}: {error.strerror}") from None
    try:
        yield
    finally:
        with suppress(OSError):
            if path.read_text() == text:
                path.unlink()
        locks.release(lock)
