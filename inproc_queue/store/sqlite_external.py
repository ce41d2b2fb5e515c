"""Applying the safeguards of the queue's own SQLite connections to a connection of the application's."""

import os
import sqlite3
import weakref
from contextlib import suppress
from functools import partial

from .. import native
from ..errors import QueueError, StorageError
from . import sqlite_file
from .session import Session
from .sqlite import SQLite, describe_stale_application_connection
from .sqlite_identity import FileMonitor, find_open_deleted_file, get_inodes
from .sqlite_space import read_page_counts
from .wal import CHECKPOINT_AT

WAL_RESET_FIX_VERSION = (3, 51, 3)
WAL_CHECK_INTERVAL_SECONDS = 1.0
WAL_CHECK_INTERVAL_BYTES = 1 << 20
ENQUEUE_WAL_BYTES = 16 << 10
"""An estimate of what one transaction adds to the WAL, besides its jobs' arguments."""


class ExternalConnectionGuard:
    """One for each database in a process. It has no reference to the database, whose collection ends its thread."""

    def __init__(self) -> None:
        self._monitor: FileMonitor | None = None
        self._mutex = native.new_lock()
        self._wakeup: native.Lock | None = None
        self._unchecked_bytes = 0

    def prepare_enqueue(self, database: SQLite, session: Session, byte_count: int) -> None:
        """Raise if a job of `byte_count` bytes that `session` writes could be lost, or could fill the disk."""
        sqlite_file.refuse_if_inherited(database.path)
        self._check_files(database)
        database.enqueue_allowance.consume(byte_count, partial(read_page_counts, session))
        if sqlite3.sqlite_version_info < WAL_RESET_FIX_VERSION:
            # An automatic checkpoint runs without the write lock, and can lose another connection's commit.
            session.run("PRAGMA wal_autocheckpoint = 0")
            self._schedule_checkpoint(database, byte_count)

    def _check_files(self, database: SQLite) -> None:
        with self._mutex:
            monitor = self._monitor
            if monitor and not monitor.has_changed():
                return
        database.close_stale_connections()
        inodes = get_inodes(database.name)
        if inodes.database is None:
            raise StorageError(describe_stale_application_connection(database.name))
        if deleted_path := find_open_deleted_file(database.name):
            raise StorageError(describe_stale_application_connection(deleted_path))
        if monitor is None and not database.checked:
            sqlite_file.check(database.path, create=True)
        self._monitor = FileMonitor(database.name, inodes)

    def _schedule_checkpoint(self, database: SQLite, byte_count: int) -> None:
        """A thread does it, because a checkpoint during the application's transaction never lets the WAL reset."""
        with self._mutex:
            if self._wakeup is None:
                wakeup = native.held_lock()
                native.start_thread(native.off_hub, (_run_checkpoints, weakref.ref(database), wakeup))
                self._wakeup = wakeup
            self._unchecked_bytes += byte_count + ENQUEUE_WAL_BYTES
            if self._unchecked_bytes >= WAL_CHECK_INTERVAL_BYTES and self._wakeup.locked():
                self._unchecked_bytes = 0
                self._wakeup.release()


def _run_checkpoints(database_reference: "weakref.ref[SQLite]", wakeup: native.Lock) -> None:
    while True:
        wakeup.acquire(timeout=WAL_CHECK_INTERVAL_SECONDS)
        if (database := database_reference()) is None:
            return
        with suppress(QueueError):  # The next iteration tries again, and `find_problems` reports a lasting cause.
            if database.is_wal_longer_than(CHECKPOINT_AT):
                database.checkpoint()
        del database


_guards: weakref.WeakKeyDictionary[SQLite, ExternalConnectionGuard] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_guards.clear)


def get_guard(database: SQLite) -> ExternalConnectionGuard:
    return _guards.get(database) or _guards.setdefault(database, ExternalConnectionGuard())
