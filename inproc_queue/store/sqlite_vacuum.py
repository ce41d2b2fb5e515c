"""Returning a SQLite file's unused pages to the filesystem."""

import math
import time
from typing import TYPE_CHECKING

from .sqlite_space import PageCounts, measure_disk_space, read_page_counts

if TYPE_CHECKING:
    from .sqlite_connection import SQLiteConnection

INCREMENTAL_AUTO_VACUUM = 2
MIN_RECLAIM_BYTES = 2 << 20
MAX_REBUILD_BYTES = 32 << 20
"""Only VACUUM can make an existing file incremental. It copies every row through memory, under the write lock."""
MAX_PREFERRED_REBUILD_BYTES = 8 << 20
"""Up to this size, VACUUM is brief and far cheaper than releasing many pages incrementally."""
MIN_BATCH_PAGES = 64
MAX_BATCH_PAGES = 4096
TARGET_BATCH_SECONDS = 0.02
MIN_DELAY_SECONDS = 8.0
MAX_DELAY_SECONDS = 1800.0


class SpaceReclaimer:
    """Releases the pages that have stayed unused for a delay.

    The delay starts at zero and grows whenever the file grows back soon after shrinking. Under a periodic load it
    comes to exceed the period, and the file then keeps its size.
    """

    def __init__(self) -> None:
        self._delay = 0.0
        self._unused_since: float | None = None
        self._unused_page_count = 0
        self._shrunk_page_count = math.inf
        self._shrunk_at = -math.inf
        self._pending_page_count = 0
        self._batch_page_count = MIN_BATCH_PAGES

    def is_due(self, counts: PageCounts) -> bool:
        """Record a sample of the page counts, and return whether to call `release_pages`."""
        if self._pending_page_count:
            return True
        now = time.monotonic()
        if now - self._shrunk_at > 2 * MAX_DELAY_SECONDS:
            self._delay, self._shrunk_page_count = 0.0, math.inf
        elif (counts.total - self._shrunk_page_count) * counts.page_size > MIN_RECLAIM_BYTES / 2:
            self._delay = min(MAX_DELAY_SECONDS, max(MIN_DELAY_SECONDS, 4 * self._delay))
            self._shrunk_page_count = math.inf
        if counts.free * counts.page_size < max(MIN_RECLAIM_BYTES, counts.used_bytes // 4):
            self._unused_since = None
            return False
        if self._unused_since is None:
            self._unused_since, self._unused_page_count = now, counts.free
        self._unused_page_count = min(self._unused_page_count, counts.free)
        if now - self._unused_since < self._delay:
            return False
        # Pages that were freed during the delay may be in periodic use, unless the file is almost empty.
        is_almost_empty = counts.used_bytes < MIN_RECLAIM_BYTES
        self._pending_page_count = counts.free if is_almost_empty else self._unused_page_count
        self._unused_since = None
        return True

    def release_pages(self, connection: "SQLiteConnection", path: str) -> bool:
        """Release one batch, outside any transaction. Return whether more remain."""
        counts = read_page_counts(connection)
        pending_page_count, self._pending_page_count = min(self._pending_page_count, counts.free), 0
        if not pending_page_count:
            return False
        is_incremental = connection.run("PRAGMA auto_vacuum")[1] == INCREMENTAL_AUTO_VACUUM
        max_rebuild_bytes = MAX_PREFERRED_REBUILD_BYTES if is_incremental else MAX_REBUILD_BYTES
        if counts.used_bytes <= max_rebuild_bytes and _can_rebuild(connection, path, counts):
            connection.run_script(f"PRAGMA auto_vacuum = {INCREMENTAL_AUTO_VACUUM}; VACUUM")
        elif is_incremental:
            self._pending_page_count = pending_page_count - self._release_batch(connection, pending_page_count)
        else:
            return False
        self._shrunk_page_count, self._shrunk_at = read_page_counts(connection).total, time.monotonic()
        if self._pending_page_count:
            connection.limit_wal()
        else:
            connection.checkpoint()  # The file is truncated only by a checkpoint.
        return self._pending_page_count > 0

    def _release_batch(self, connection: "SQLiteConnection", max_page_count: int) -> int:
        page_count, started_at = min(self._batch_page_count, max_page_count), time.monotonic()
        connection.run_script(f"PRAGMA incremental_vacuum({page_count})")
        # The cost of a page grows with the length of the free list.
        if time.monotonic() - started_at < TARGET_BATCH_SECONDS:
            self._batch_page_count = min(MAX_BATCH_PAGES, self._batch_page_count * 2)
        else:
            self._batch_page_count = max(MIN_BATCH_PAGES, self._batch_page_count // 2)
        return page_count


def _can_rebuild(connection: "SQLiteConnection", path: str, counts: PageCounts) -> bool:
    """VACUUM writes every row to the WAL, and may renumber the rowids of an application's tables."""
    space = measure_disk_space(path)
    return (space is None or space.free_bytes > counts.used_bytes) and not connection.value(
        """SELECT count(*) FROM sqlite_master WHERE type = 'table'
           AND name NOT GLOB 'ipq_*' AND name NOT GLOB 'sqlite_*' AND name <> '_sqlite_migrations'"""
    )
