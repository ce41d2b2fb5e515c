"""One SQLite connection: opening it, its transactions, and the checks that surround them."""

import logging
import math
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import ConfigError, ConnectionLost, NoDatabase, StorageError
from . import schema, sqlite_file, sqlite_identity, sqlite_statistics
from .checkpoints import Checkpointer
from .database import Connection
from .dialects import SQLITE
from .session import Values
from .sqlite_errors import get_error_code, translate_error, wait_if_busy
from .sqlite_identity import FileMonitor, get_inode, get_inodes
from .sqlite_space import (
    MAX_DRAIN_RESERVE_BYTES,
    MAX_WAL_RESERVE_BYTES,
    get_file_size,
    measure_disk_space,
)
from .sqlite_vacuum import INCREMENTAL_AUTO_VACUUM
from .wal import CHECKPOINT_AT, CHECKPOINT_BATCHES_AT, LARGEST_KEPT, SYNC_AHEAD_AT, WalFile

if TYPE_CHECKING:
    from .sqlite import SQLite

R = TypeVar("R")

CHANGES_BETWEEN_WAL_CHECKS = 32
FILE_CHECK_INTERVAL_SECONDS = 0.05
"""How long a connection may use deleted files. A synced write always checks them before it returns."""
MAINTENANCE_INTERVAL_SECONDS = 1.0
IDLE_MAINTENANCE_FACTOR = 10
MIN_BUSY_CHECK_COUNT = 15
"""A connection with fewer file checks since its last maintenance is idle, and waits that factor longer for the next."""
CLEANUP_LOCK_TIMEOUT_SECONDS = 0.05
MAX_PAGE_COUNT = 2**30 - 1
SETTINGS = (
    "page_size = 2048",  # For a new file. An enqueue syncs three pages, which then fill two blocks rather than four.
    "synchronous = NORMAL",  # Commits that must last are synced afterwards: see wal.py.
    "fullfsync = ON",
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {LARGEST_KEPT}",
    "secure_delete = FAST",
    "temp_store = MEMORY",
)

log = logging.getLogger("inproc_queue")


class SQLiteConnection(Connection):
    dialect = SQLITE

    def __init__(self, database: "SQLite") -> None:
        super().__init__(database.now)
        self._database = database
        self._connection: sqlite3.Connection | None = None
        self._checkpointer = Checkpointer(self._connect_checkpointer)
        self._wal: WalFile | None = None
        self._monitor: FileMonitor | None = None
        self._changes_until_wal_check = 0
        self._wal_check_interval = CHANGES_BETWEEN_WAL_CHECKS
        self._wal_reserve_bytes = MAX_WAL_RESERVE_BYTES
        self._next_file_check_at, self._next_maintenance_at = -math.inf, -math.inf
        self._check_count = 0

    def perform(self, work: Callable[[], R], *, locked: bool, synced: bool | None) -> R:
        try:
            if self._connection is None or time.monotonic() >= self._next_file_check_at:
                self._prepare(is_write=synced is not None)
            if synced is None:
                return work()
            connection = self._connection
            assert connection and self._monitor
            before = connection.total_changes
            result = self._in_transaction(work) if locked else work()
            if synced and self._monitor.has_changed():
                self._confirm_commit()
            elif changes := connection.total_changes - before:
                self._limit_wal(changes, synced)
            return result
        except sqlite3.Error as error:
            self._next_file_check_at = 0.0
            if get_error_code(error) == sqlite3.SQLITE_FULL and self._connection:
                self._next_maintenance_at = -math.inf
                with suppress(OSError, StorageError, sqlite3.Error):
                    self.checkpoint()  # The next write can then reuse the WAL's space.
            raise translate_error(error, self._database.name, self._database.timeout) from error

    def run(self, sql: str, values: Values = ()) -> tuple[int, Any]:
        assert self._connection
        started_at = None
        while True:
            try:
                cursor = self._connection.execute(sql, values)
                row = cursor.fetchone() if cursor.description else None
                return cursor.rowcount, row and row[0]
            except sqlite3.OperationalError as error:
                started_at = wait_if_busy(error, started_at, self._database.timeout)

    def run_script(self, script: str, timeout: float | None = None) -> None:
        """Step each statement to completion. The script is repeated while the database is locked."""
        assert self._connection
        started_at = None
        while True:
            try:
                self._connection.executescript(script)
                return
            except sqlite3.OperationalError as error:
                started_at = wait_if_busy(error, started_at, timeout or self._database.timeout)

    def pending_sync(self) -> Callable[[], None] | None:
        return self._wal.sync if self._wal else None  # None after `_confirm_commit`, whose checkpoint has synced.

    def get_wal(self) -> WalFile:
        assert self._wal
        return self._wal

    def checkpoint(self) -> bool:
        """Return whether the whole WAL was copied into the database file."""
        return self._in_transaction(partial(self._checkpointer.run, self.get_wal(), self._wal_reserve_bytes // 2))

    def limit_wal(self, max_bytes: int = CHECKPOINT_AT) -> bool:
        """Checkpoint if more than `max_bytes` of the WAL are in use, or fewer on a small disk. Return whether so."""
        is_too_long = self.get_wal().is_longer_than(min(max_bytes, self._wal_reserve_bytes // 3))
        if is_too_long:
            self.checkpoint()
        return is_too_long

    def describe_file_change(self) -> str | None:
        monitor = self._monitor
        return monitor.describe_change() if monitor else None

    def close_if_stale(self) -> bool:
        """Close if a file was deleted or replaced. Return whether every commit is in the file that is at the path."""
        if not (self._monitor and (change := self._monitor.describe_change())):
            return False
        self._database.log_file_change(self._monitor.inodes, change)
        try:
            return self._detach_from_stale_files()
        finally:
            self.close()

    def close(self) -> None:
        try:
            if self._monitor and self._monitor.describe_change():
                self._detach_from_stale_files()
        finally:
            self._checkpointer.close()
            if self._connection:
                self._connection.close()
            self._connection = self._wal = self._monitor = None

    def __del__(self) -> None:
        try:  # noqa: SIM105  # At interpreter exit, `suppress` and the functions that `close` calls may be None.
            self.close()
        except Exception:
            pass

    def _detach_from_stale_files(self) -> bool:
        """Save a deleted WAL's commits in its database file, and keep a replacement from adopting the old WAL."""
        assert self._connection and self._monitor
        path, old_inodes, self._monitor = self._database.name, self._monitor.inodes, None
        is_saved = False
        with suppress(OSError, sqlite3.Error):
            inodes = get_inodes(path)
            is_same_database = inodes.database == old_inodes.database
            # If another program has written a new WAL for this file, the old one no longer applies to it.
            if not (is_same_database and inodes.wal != old_inodes.wal and get_file_size(f"{path}-wal")):
                # No second connection can open these files any more. With a timeout, this takes the write lock itself.
                self._connection.execute("PRAGMA busy_timeout = 1000")
                is_busy = self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
                is_saved = is_same_database and not is_busy
        with suppress(OSError, StorageError):  # The next `_open` tries again, and raises.
            sqlite_identity.remove_stale_files(path, self._database.timeout, old_inodes)
        return is_saved

    def _confirm_commit(self) -> None:
        """Raise unless the commit, whose files have just changed, is in the database that is at the path."""
        change = self.describe_file_change()
        is_saved = self.close_if_stale()
        self._database.close_stale_connections()
        if change and not is_saved:
            error_type = ConnectionLost if os.path.exists(self._database.name) else StorageError
            raise error_type(f"{change}, so the write is not confirmed")

    def _prepare(self, *, is_write: bool) -> None:
        if self._monitor and self._monitor.has_changed():
            self.close_if_stale()
        if self._connection is None:
            self._open()
        now = time.monotonic()
        self._next_file_check_at = now + FILE_CHECK_INTERVAL_SECONDS
        self._check_count += 1
        is_busy = self._check_count >= MIN_BUSY_CHECK_COUNT
        if now >= self._next_maintenance_at + (
            0 if is_busy else IDLE_MAINTENANCE_FACTOR * MAINTENANCE_INTERVAL_SECONDS
        ):
            self._next_maintenance_at, self._check_count = now + MAINTENANCE_INTERVAL_SECONDS, 0
            if is_write:
                self._apply_space_limits()
            if sqlite_statistics.has_statistics(self):
                self._try_transaction(partial(sqlite_statistics.delete_statistics, self))

    def _apply_space_limits(self) -> None:
        """Stop the database from growing into the space that the WAL needs."""
        space = measure_disk_space(self._database.name)
        if space is None:
            return
        self._wal_reserve_bytes = space.wal_reserve_bytes
        self._wal_check_interval = CHANGES_BETWEEN_WAL_CHECKS if space.free_bytes > MAX_DRAIN_RESERVE_BYTES else 1
        max_page_count = max(1, min(MAX_PAGE_COUNT, space.max_database_bytes // self.run("PRAGMA page_size")[1]))
        max_wal_bytes = min(LARGEST_KEPT, space.wal_reserve_bytes)
        self.run_script(f"PRAGMA max_page_count = {max_page_count}; PRAGMA journal_size_limit = {max_wal_bytes}")

    def _connect_checkpointer(self) -> sqlite3.Connection:
        connection = self._database.connect()
        if change := self.describe_file_change():  # Before its first statement, which would open the WAL by name.
            connection.close()
            raise StorageError(change)
        return connection

    def _open(self) -> None:
        database = self._database
        sqlite_file.refuse_if_inherited(database.path)
        if not database.checked:
            sqlite_file.check(database.path, database.create)
        may_create = database.create and database.opened_inode is None
        self._changes_until_wal_check = 0
        self._next_maintenance_at = -math.inf
        try:
            database_inode = database.prepare_files(may_create)
            self._connection = database.connect()
            self._check_inode(database_inode)
            for setting in SETTINGS:
                self.run(f"PRAGMA {setting}")
            is_known = database_inode == database.opened_inode and schema.version(self) >= len(schema.MIGRATIONS)
            is_outdated = not is_known and schema.is_outdated(self, database.name, may_create, database.upgrade)
            if is_outdated and not self.run("PRAGMA page_count")[1]:
                self.run(f"PRAGMA auto_vacuum = {INCREMENTAL_AUTO_VACUUM}")
            if self.run("PRAGMA journal_mode = WAL")[1] != "wal":
                raise ConfigError(f"{database.name} cannot use write-ahead logging; put it on a local disk")
            self.run("PRAGMA schema_version")  # After a change of mode, the first read opens the WAL.
            self._wal = WalFile(database.name)
            self._monitor = FileMonitor(database.name, get_inodes(database.name)._replace(database=database_inode))
            self._check_inode(database_inode)
            if None in self._monitor.inodes:
                raise StorageError(f"the -wal or -shm file of {database.name} was deleted while it was being opened")
            sqlite_identity.record_pairing(database.name, self._monitor.inodes)
            if is_outdated:
                self._in_transaction(self._migrate)
            if not is_known and database.upgrade:  # The application's connection may have applied the migration.
                self._delete_duplicate_version_record()
            database.checked, database.opened_inode = True, database_inode
        except BaseException as error:
            self.close()
            if isinstance(error, NoDatabase) and database.opened_inode is not None:
                raise StorageError(
                    f"the database {database.name} was deleted while in use; move a backup to that path, "
                    "or restart to create an empty queue"
                ) from None
            if isinstance(error, OSError) and error.errno:
                raise StorageError(f"cannot open {database.name}: {error.strerror}") from None
            raise

    def _check_inode(self, database_inode: int) -> None:
        if get_inode(self._database.name) != database_inode:
            raise StorageError(f"{self._database.name} was deleted or replaced while it was being opened")

    def _migrate(self) -> None:
        if not self.value("SELECT count(*) FROM sqlite_master"):
            sqlite_file.created.append(self._database.path)
        if schema.migrate(self) == 0:
            log.info("Created the queue's database at %s", self._database.name)

    def _delete_duplicate_version_record(self) -> None:
        """Format 1 also recorded its version in the table of sqlite-utils, which the application may share."""
        if self.has_table("_sqlite_migrations") and self.value(
            "SELECT count(*) FROM _sqlite_migrations WHERE migration_set = 'inproc-queue'"
        ):
            import sqlite_utils

            database = sqlite_utils.Database(self._connection, execute_plugins=False, recursive_triggers=False)
            table = database.table("_sqlite_migrations")
            self._try_transaction(partial(table.delete_where, "migration_set = ?", ["inproc-queue"]))

    def _try_transaction(self, work: Callable[[], object]) -> None:
        """Run a cleanup that a later call can repeat, without making a read wait long for the write lock."""
        with suppress(sqlite3.Error):
            self._in_transaction(work, CLEANUP_LOCK_TIMEOUT_SECONDS)

    def _in_transaction(self, work: Callable[[], R], lock_timeout: float | None = None) -> R:
        assert self._connection
        try:
            if lock_timeout is None:
                self.run("BEGIN IMMEDIATE")
            else:
                self.run_script("BEGIN IMMEDIATE", lock_timeout)
            result = work()
            self.run("COMMIT")
            return result
        finally:
            if self._connection.in_transaction:
                self._connection.rollback()

    def _limit_wal(self, changes: int, synced: bool) -> None:
        self._changes_until_wal_check -= changes
        if self._changes_until_wal_check > 0:
            return
        self._changes_until_wal_check = self._wal_check_interval
        is_batch = changes >= 100
        # The write has committed, so its caller must not see an error.
        with suppress(OSError, StorageError, sqlite3.Error):
            is_checkpointed = self.limit_wal(CHECKPOINT_BATCHES_AT if is_batch else CHECKPOINT_AT)
            if is_batch and not (is_checkpointed or synced) and self.get_wal().is_longer_than(SYNC_AHEAD_AT):
                self.get_wal().sync_ahead()
