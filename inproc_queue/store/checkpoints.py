"""Copying SQLite's write-ahead log into the database, so that the log can start over."""

import sqlite3
import time
from collections.abc import Callable

from .wal import WalFile

LONGEST_WAIT_FOR_READERS = 0.25


class Checkpointer:
    """It has a connection of its own, since one that is in a transaction cannot checkpoint."""

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._connection: sqlite3.Connection | None = None
        self._insist_at = 0.0

    def run(self, wal: WalFile, max_wal_bytes: int) -> bool:
        """Return whether the whole WAL was copied. Wait for readers if it is longer than `max_wal_bytes`.

        Call this under the write lock: before SQLite 3.51.3, a checkpoint concurrent with a commit can lose rows.
        """
        started = time.monotonic()
        if (complete := self._copy_all()) or started < self._insist_at or not wal.is_longer_than(max_wal_bytes):
            return complete
        # The log starts over only when nobody reads from it, which overlapping readers never allow by chance.
        while not (complete := self._copy_all()) and time.monotonic() - started < LONGEST_WAIT_FOR_READERS:
            time.sleep(0.002)
        if complete:  # Readers that start now leave the log alone; those that began meanwhile need as long again.
            time.sleep(min(time.monotonic() - started, LONGEST_WAIT_FOR_READERS))
        self._insist_at = time.monotonic() + (0.5 if complete else 30)
        return complete

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _copy_all(self) -> bool:
        """Copy what no reader still needs, and say whether that was everything."""
        if not self._connection:
            self._connection = self._connect()
            self._connection.executescript("PRAGMA synchronous = FULL; PRAGMA checkpoint_fullfsync = ON")
        _, frames, copied = self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()[0]
        return bool(frames == copied)
