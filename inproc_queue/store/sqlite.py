"""The SQLite database: its files, their condition, and what its connections share."""

import atexit
import logging
import os
import random
import sqlite3
import time
import weakref
from contextlib import closing, suppress
from pathlib import Path
from typing import cast

from ..errors import NoDatabase, QueueError, StorageError
from . import sqlite_file, sqlite_identity, sqlite_modes
from .database import Connection, Database
from .pipes import PipeBell
from .sqlite_connection import SQLiteConnection
from .sqlite_errors import get_error_code
from .sqlite_identity import get_inodes
from .sqlite_space import (
    MAX_WAL_RESERVE_BYTES,
    EnqueueAllowance,
    PageCounts,
    get_file_size,
    read_page_counts,
)
from .sqlite_vacuum import MIN_RECLAIM_BYTES, SpaceReclaimer
from .wal import CHECKPOINT_BATCHES_AT

log = logging.getLogger("inproc_queue")


class SQLite(Database):
    writer_count = 1

    def __init__(self, path: str, timeout: float, create: bool) -> None:
        self.path = sqlite_file.resolve(path)
        self.name = str(self.path)
        self._folder = Path(f"{self.path}-run")
        self.bell = PipeBell(self._folder, self.run_folder)
        self.opened_inode: int | None = None
        """Once set, a missing or empty file is an error: a new database would hide the loss, or obstruct a restore."""
        self.enqueue_allowance = EnqueueAllowance(self.name)
        self._reclaimer = SpaceReclaimer()
        self._logged_inodes: sqlite_identity.Inodes | None = None
        self._scanned_inodes: sqlite_identity.Inodes | None = None
        super().__init__(self.name, timeout, create)
        _sqlite_databases.add(self)

    def now(self) -> float:
        return time.time() + self.clock_offset

    def run_folder(self) -> Path:
        if not os.path.isdir(self._folder):  # Far cheaper than the exception, and asked every second.
            try:
                sqlite_modes.create_runtime_directory(self._folder, self.path)
            except FileNotFoundError:
                raise StorageError(f"the directory of {self.name} was deleted or renamed") from None
        return self._folder

    def get_runtime_directory(self) -> Path:
        return self._folder

    def connection(self) -> Connection:
        return SQLiteConnection(self)

    def connect(self) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode=rw"
        return sqlite3.connect(
            uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False, cached_statements=256
        )

    def close(self) -> None:
        super().close()
        self.opened_inode = None

    def check_permissions(self) -> None:
        sqlite_file.check(self.path, create=True)
        sqlite_file.check_runtime_directory(self._folder)

    def check_free_space(self, byte_count: int) -> None:
        self.enqueue_allowance.consume(byte_count, self._read_page_counts)

    def find_problems(self) -> list[str]:
        problems = self.close_stale_connections()
        if self.opened_inode is None and not get_file_size(self.name):
            return problems
        try:
            self.check()
            if deleted_path := self._find_open_deleted_file():
                problems.append(describe_stale_application_connection(deleted_path))
            if self.is_wal_longer_than(MAX_WAL_RESERVE_BYTES) and not self.checkpoint():
                problems.append(
                    f"{self.name}-wal exceeds {MAX_WAL_RESERVE_BYTES >> 20} MB and grows with every write, because an "
                    "open read transaction prevents its reset; look for an unfinished query, backup or sqlite3 shell"
                )
            self.enqueue_allowance.measure_surplus(0, self._read_page_counts)
        except QueueError as error:
            problems.append(str(error))
        return problems

    def reclaim_space(self) -> bool:
        if get_file_size(self.name) + get_file_size(f"{self.name}-wal") < MIN_RECLAIM_BYTES:
            return False
        counts = self._read_page_counts()
        if self._reclaimer.is_due(counts) and self.write(
            lambda session: self._reclaimer.release_pages(cast(SQLiteConnection, session), self.name)
        ):
            return True
        # A reader may have prevented the checkpoint that truncates the file, and the application's writes run none.
        excess_bytes = get_file_size(self.name) - counts.total * counts.page_size
        if excess_bytes > MIN_RECLAIM_BYTES or self.is_wal_longer_than(CHECKPOINT_BATCHES_AT):
            self.checkpoint()
        return False

    def is_wal_longer_than(self, byte_count: int) -> bool:
        if get_file_size(f"{self.name}-wal") <= byte_count:
            return False
        return self.read(lambda session: cast(SQLiteConnection, session).get_wal().is_longer_than(byte_count))

    def checkpoint(self) -> bool:
        """Return whether the whole WAL was copied into the database file."""
        return self.write(lambda session: cast(SQLiteConnection, session).checkpoint())

    def close_stale_connections(self) -> list[str]:
        connections = cast(tuple[SQLiteConnection, ...], self._get_connections())
        changes = {change for connection in connections if (change := connection.describe_file_change())}
        if changes:
            self._visit_idle_connections(lambda connection: cast(SQLiteConnection, connection).close_if_stale())
        return sorted(changes)

    def log_file_change(self, inodes: sqlite_identity.Inodes, change: str) -> None:
        """Log once for all the connections that had `inodes` open."""
        if inodes != self._logged_inodes:
            self._logged_inodes = inodes
            log.error("%s; the queue closes its connections and reopens the path", change)

    def prepare_files(self, may_create: bool) -> int:
        """Wait until a new connection would open files that belong together. Return the database file's inode."""
        deadline = time.monotonic() + self.timeout
        while True:
            self.close_stale_connections()
            sqlite_identity.remove_stale_files(self.name, self.timeout)
            if may_create:
                sqlite_modes.create_database_file(self.path)
            inodes = get_inodes(self.name)
            if inodes.database is None:
                raise NoDatabase(f"there is no queue database at {self.name}")
            if None not in inodes or self._is_unused():
                return inodes.database
            if time.monotonic() > deadline:
                raise StorageError(
                    f"timed out opening {self.name} (timeout={self.timeout:g} s): another connection has "
                    "locked it, or still uses a -wal or -shm file that was deleted; "
                    "restart the processes that have it open"
                )
            time.sleep(random.uniform(0.001, 0.01))

    def _is_unused(self) -> bool:
        """Return whether no connection has the database open in WAL mode, or is writing it in another mode."""
        with closing(self.connect()) as connection:
            try:
                # In this mode SQLite takes an exclusive lock on the database before it opens a WAL.
                connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA schema_version")
            except sqlite3.OperationalError as error:
                if get_error_code(error) != sqlite3.SQLITE_BUSY:
                    raise
                return False
        return True

    def _find_open_deleted_file(self) -> str | None:
        """Scan this process's descriptors, which can be thousands, only after the files have changed."""
        with suppress(OSError):
            if (inodes := get_inodes(self.name)) != self._scanned_inodes:
                if deleted_path := sqlite_identity.find_open_deleted_file(self.name):
                    return deleted_path
                self._scanned_inodes = inodes
        return None

    def _read_page_counts(self) -> PageCounts:
        return self.read(read_page_counts)


def describe_stale_application_connection(deleted_path: str) -> str:
    return (
        f"{deleted_path} was deleted or replaced while process {os.getpid()} had a connection open to it, and what "
        "that connection commits is lost; close and reopen the application's connections"
    )


_sqlite_databases: weakref.WeakSet[SQLite] = weakref.WeakSet()


@atexit.register
def _close_stale_databases() -> None:
    """A process that was idle when its database was replaced must not leave the old WAL at the path."""
    for database in list(_sqlite_databases):
        database._visit_idle_connections(_close_silently_if_stale)


def _close_silently_if_stale(connection: Connection) -> None:
    if cast(SQLiteConnection, connection).describe_file_change():
        connection.close()
