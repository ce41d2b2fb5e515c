"""The fresh interpreter that runs a server's fork supervisor.

It holds a lock file for as long as it is the server's current supervisor, and drains when that lock is revoked or
the server has gone.
"""

import logging
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from .. import loading, logs
from ..errors import QueueError
from ..options import RunOptions
from ..queue import JobQueue
from ..store import locks
from .peers import Peers

is_this_process = False

log = logging.getLogger("inproc_queue")


class Orders(msgspec.Struct):
    """Sent on standard input, where no other user can read the URL's password."""

    target: str
    apps: list[str]
    task_modules: list[str]
    sys_path: list[str]
    url: str
    options: RunOptions
    server_pid: int
    prefix: str
    release: int


def main() -> None:
    global is_this_process
    is_this_process = True
    orders = msgspec.json.decode(sys.stdin.buffer.read(), type=Orders)
    peers = Peers(Path(orders.prefix))
    current, alive = peers.file(f"{orders.release}.supervisor"), peers.file(f"{os.getpid()}.sidecar")
    if not locks.acquire(current):  # If that was only a worker looking at the file, the host starts another.
        return
    while not locks.acquire(alive):
        time.sleep(0.01)
    try:
        _supervise(orders, current, alive)
    except (QueueError, psutil.NoSuchProcess) as error:
        logs.make_visible()
        log.error("The queue's supervisor cannot start: %s", error, exc_info=error.__cause__)
        sys.exit(1)
    finally:
        locks.release(current)
        locks.release(alive)


def _supervise(orders: Orders, current: Path, alive: Path) -> None:
    from . import standalone

    server = psutil.Process(orders.server_pid)
    sys.path[:] = orders.sys_path
    for app in orders.apps:
        loading.load_app(app)
    jobs = loading.load_queue(orders.target)
    jobs.configure(url=orders.url)
    jobs.load_tasks()  # First, since this may set up the framework that the other modules need.
    for module in orders.task_modules:
        loading.load_app(module)
    logs.make_visible()

    def should_stop() -> bool:
        try:
            if not server.is_running() or server.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        return not _renew_locks(jobs, current, alive)

    standalone.run(jobs, orders.options, should_stop=should_stop, on_drain=lambda: locks.release(current))


def _renew_locks(jobs: JobQueue, current: Path, alive: Path) -> bool:
    """Recreate the lock files if they were deleted. Return whether this is still the current supervisor."""
    is_intact = locks.is_mine(current) and locks.is_mine(alive)
    if locks.is_revoked(current):  # Checked second, because a revocation marks the file before deleting it.
        return False
    if not is_intact:
        with suppress(OSError, QueueError):  # The next call retries, and the roles log the cause.
            jobs.database.run_folder()
            if not locks.restore_leadership(current):
                return False
            locks.keep(alive)
    return True
