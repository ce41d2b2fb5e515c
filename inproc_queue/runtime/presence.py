"""A role's or supervisor's row in the registry, and the lock file that proves it alive."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import psutil

from ..checks import storable
from ..codec import encode
from ..errors import StorageError
from ..queue import JobQueue
from ..store import locks, processes
from ..store.process_identity import compute_fingerprint
from .waker import until_next

HEARTBEAT = 5.0

_process = lru_cache(maxsize=1)(psutil.Process)


def process_name(pid: int) -> str:
    return f"{os.uname().nodename}:{pid}"


def memory() -> int:
    return _process(os.getpid()).memory_info().rss


@contextmanager
def using_lock_files() -> Iterator[None]:
    """A disk too full for a lock file is an outage like any other: it must not end a supervisor."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot use the queue's lock files: {error}") from None


class Presence:
    def __init__(self, jobs: JobQueue, role: str, mode: str, queues: Sequence[str] = ()) -> None:
        self.id = f"{process_name(os.getpid())}:{os.urandom(6).hex()}"
        self._jobs, self._role, self._mode, self._queues = jobs, role, mode, queues
        self._due = 0.0
        self._draining = False
        self._error: str | None = None
        self._fingerprint: str | None = None
        self.get_warning: Callable[[], str | None] = lambda: None
        """Returns why one of the role's jobs cannot progress, which `health` reports."""
        self._lock: Path | None = None

    def beat(self, *, draining: bool = False, progressing: bool = True, error: str | None = None) -> float:
        """Send a heartbeat if one is due or the status has changed. Return the seconds until the next.

        `error` is why the role cannot work, which `health` reports.
        """
        if time.monotonic() >= self._due or draining != self._draining or (error is None) != (self._error is None):
            database = self._jobs.database
            with using_lock_files():
                runtime_directory = database.run_folder()
                self._lock = processes.lock_path(runtime_directory, self.id)
                locks.keep(self._lock)
                used = memory()
            known = [name for name, task in list(self._jobs.definitions.items()) if not task.remote]
            row = processes.NewProcess(
                id=self.id,
                role=self._role,
                host=os.uname().nodename,
                pid=os.getpid(),
                mode=self._mode,
                queues=encode(self._queues).decode(),
                tasks=encode(known if self._role == "worker" else []).decode(),
                memory=used,
                draining=int(draining),
            )
            self._fingerprint = self._fingerprint or compute_fingerprint(os.getpid(), runtime_directory)
            messages = (error and storable(error, 500), self.get_warning())
            database.write(processes.report, row, progressing, self._fingerprint, *messages)
            self._error = error
            self._due, self._draining = time.monotonic() + until_next(HEARTBEAT), draining
        return self._due - time.monotonic()

    def leave(self) -> None:
        """If the row cannot be removed, the unlocked file stays, and tells whoever comes next to remove it."""
        if self._lock is None:
            return
        with using_lock_files():
            try:
                if self._due:
                    self._jobs.database.transact(processes.remove, self.id)
                locks.release(self._lock)
            finally:
                locks.release(self._lock, remove=False)
