"""What both databases share: pooled connections, and the three ways to run an operation on one."""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from .. import native
from ..errors import StorageError
from .bell import Bell
from .pool import Pool
from .session import Session

P = ParamSpec("P")
R = TypeVar("R")
Operation = Callable[Concatenate[Session, P], R]


class Connection(Session):
    """One of the queue's own connections. It opens when it is lent, and may be closed in between."""

    @abstractmethod
    def perform(self, work: Callable[[], R], *, locked: bool, synced: bool | None) -> R:
        """Do `work`, turning the driver's errors into the queue's. `synced` is None for a read."""

    def pending_sync(self) -> Callable[[], None] | None:
        """What is still to be called, without the connection, before its commits are safe from a power cut."""
        return None

    @abstractmethod
    def close(self) -> None: ...


Loans = list[tuple[Pool[Connection], list[Connection]]]


class Database(ABC):
    name: str
    """Where the database is, without any password."""
    bell: Bell
    writer_count: int

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        self.url = url
        self.timeout = timeout
        self.create = create
        self.upgrade = True
        """If false, opening a database in an older format raises MigrationPending instead of migrating it."""
        self.checked = False
        self.clock_offset = 0.0
        """Tests move time forward with this."""
        self._renew()
        _databases.add(self)

    @abstractmethod
    def now(self) -> float:
        """The database's time, in seconds."""

    @abstractmethod
    def run_folder(self) -> Path:
        """The folder in which this host's processes keep their lock files; made if missing."""

    @abstractmethod
    def get_runtime_directory(self) -> Path:
        """Return the path of `run_folder` without creating it."""

    def check_permissions(self) -> None:  # noqa: B027
        """Raise ConfigError if this user could not run a worker on this database. Creates nothing."""

    def check_free_space(self, byte_count: int) -> None:  # noqa: B027
        """Raise StorageError if new jobs of `byte_count` bytes would leave too little space to run the stored ones."""

    def close_stale_connections(self) -> list[str]:
        """Close the idle connections whose files were deleted or replaced, and describe the changes."""
        return []

    def find_problems(self) -> list[str]:
        """Describe each condition of the storage that stops work, or soon will. Creates nothing."""
        return []

    def reclaim_space(self) -> bool:
        """Return a bounded amount of unused space to the filesystem. Return whether more remains."""
        return False

    @abstractmethod
    def connection(self) -> Connection: ...

    def read(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return native.blocking(self._lend, operation, args, kwargs, False, None)

    def write(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run statements that each commit alone, and that a power cut may undo.

        Such a write holds the database's lock only inside one call, where a job that hogs the GIL cannot
        make every other process wait.
        """
        return native.blocking(self._lend, operation, args, kwargs, False, False)

    def write_synced(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return native.blocking(self._lend, operation, args, kwargs, False, True)

    def transact(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run one transaction, never beside another `transact` of any process. A power cut may undo it."""
        return native.blocking(self._lend, operation, args, kwargs, True, False)

    def transact_synced(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return native.blocking(self._lend, operation, args, kwargs, True, True)

    def check(self) -> None:
        """Connect now, so that a wrong location is reported now."""
        self.read(lambda session: None)

    def close(self) -> None:
        """Close every connection. They open again when needed."""
        native.blocking(self._close_all)

    def _lend(self, operation: Callable[..., R], args: Any, kwargs: Any, locked: bool, synced: bool | None) -> R:
        pool = self._readers if synced is None else self._writers
        held: list[Connection] = []
        try:
            pool.lend(held, self.timeout)
            if not held:
                raise StorageError(
                    f"no connection to {self.name} came free within {self.timeout:g} s; "
                    "look for a frozen process or a transaction that the app has left open"
                )
            connection = held[0]
            connection.topics = ""
            result = connection.perform(partial(operation, connection, *args, **kwargs), locked=locked, synced=synced)
            if connection.topics:
                self.bell.ring(connection, connection.topics)
            sync = connection.pending_sync() if synced else None
        finally:
            try:
                pool.settle(held)
            except BaseException:  # A signal handler raised: the connection must not be lost.
                pool.settle(held)
                raise
        if sync:
            sync()
        return result

    def _renew(self) -> None:
        self._writers = Pool([self.connection() for _ in range(self.writer_count)])
        self.dialect = self._writers.items[0].dialect
        self._readers = Pool([self.connection() for _ in range(2)])

    def _get_connections(self) -> tuple[Connection, ...]:
        return self._writers.items + self._readers.items

    def _visit_idle_connections(self, visit: Callable[[Connection], object]) -> None:
        loans: Loans = []
        try:
            for pool in (self._writers, self._readers):
                for _ in pool.items:
                    borrowed: list[Connection] = []
                    loans.append((pool, borrowed))
                    pool.lend(borrowed, 0)
                    if borrowed:
                        visit(borrowed[0])
        finally:
            _give_back(loans)

    def _close_all(self) -> None:
        taken: Loans = []
        try:
            self._take_all(taken)
        finally:
            _give_back(taken)

    def _take_all(self, taken: Loans) -> None:
        with _closing:
            for pool in (self._writers, self._readers):
                for _ in pool.items:
                    held: list[Connection] = []
                    taken.append((pool, held))
                    pool.lend(held)
                    held[0].close()


# A SQLite connection that is open at a fork leaves the child without file locks, even on new connections,
# and commits then vanish. So a fork waits for every connection, and closes it.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_closing = native.new_lock()
_forking = native.new_lock()
_held_for_fork: Loans = []


def _give_back(taken: Loans) -> None:
    while taken:
        pool, held = taken.pop()
        pool.settle(held)


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_databases):
        database._take_all(_held_for_fork)


def _after_fork_in_parent() -> None:
    _give_back(_held_for_fork)
    _forking.release()


def _after_fork_in_child() -> None:
    global _closing
    _closing = native.new_lock()
    _held_for_fork.clear()
    for database in _databases:
        database._renew()
        database.bell.forget()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
