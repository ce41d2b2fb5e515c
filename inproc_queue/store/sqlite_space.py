"""Dividing a filesystem's free space so that a backlog can always be run or deleted.

Every write needs space in the WAL, and the WAL can be reused only after the database file has taken its pages. So the
database must stop growing before the disk is full, and enqueues must stop earlier still, because a job's row grows
when it runs.
"""

import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from ..errors import StorageError
from .session import Session

MAX_WAL_RESERVE_BYTES = 32 << 20
MAX_DRAIN_RESERVE_BYTES = 256 << 20
MIN_ENQUEUE_BYTES = 512
ALLOWANCE_TTL_SECONDS = 1.0
ALLOWANCE_DIVISOR = 32
"""Each process may use this fraction of the surplus before it measures again."""


class PageCounts(NamedTuple):
    page_size: int
    total: int
    free: int

    @property
    def used_bytes(self) -> int:
        return (self.total - self.free) * self.page_size


def read_page_counts(session: Session) -> PageCounts:
    return PageCounts(*(session.run(f"PRAGMA {name}")[1] for name in ("page_size", "page_count", "freelist_count")))


class DiskSpace(NamedTuple):
    free_bytes: int
    file_bytes: int
    """The size of the database file and the WAL together."""
    wal_reserve_bytes: int
    max_database_bytes: int

    def compute_surplus(self, used_bytes: int) -> int:
        """Return how many bytes remain for new jobs, if the database's rows take `used_bytes`."""
        return self.max_database_bytes - used_bytes - min(used_bytes, MAX_DRAIN_RESERVE_BYTES)


def measure_disk_space(path: str) -> DiskSpace | None:
    """Return None if the directory is missing, or its filesystem reports no size."""
    try:
        status = os.statvfs(os.path.dirname(path))
    except OSError:
        return None
    if not status.f_blocks:
        return None
    free_bytes, wal_bytes = status.f_bavail * status.f_frsize, get_file_size(f"{path}-wal")
    file_bytes = get_file_size(path) + wal_bytes
    capacity_bytes = free_bytes + file_bytes
    wal_reserve_bytes = min(MAX_WAL_RESERVE_BYTES, capacity_bytes // 4)
    return DiskSpace(free_bytes, file_bytes, wal_reserve_bytes, capacity_bytes - max(wal_bytes, wal_reserve_bytes))


def get_file_size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


class EnqueueAllowance:
    """How many bytes this process may enqueue before it measures the free space again."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._remaining_bytes: float = 0
        self._expires_at = 0.0

    def consume(self, byte_count: int, read_counts: Callable[[], PageCounts]) -> None:
        self._remaining_bytes -= byte_count + MIN_ENQUEUE_BYTES
        if self._remaining_bytes < 0 or time.monotonic() >= self._expires_at:
            self._remaining_bytes = 0
            self._remaining_bytes = self.measure_surplus(byte_count, read_counts) / ALLOWANCE_DIVISOR
            self._expires_at = time.monotonic() + ALLOWANCE_TTL_SECONDS

    def measure_surplus(self, byte_count: int, read_counts: Callable[[], PageCounts]) -> float:
        """Return the bytes that remain for new jobs after `byte_count` more. Raise StorageError if none do."""
        space = measure_disk_space(self._path)
        if space is None:
            return math.inf
        required_bytes = 2 * byte_count  # In the WAL, and then in the database file.
        surplus_bytes = space.compute_surplus(space.file_bytes) - required_bytes
        if surplus_bytes < 0:  # Only now is it worth a query to subtract the unused pages.
            surplus_bytes = space.compute_surplus(read_counts().used_bytes) - required_bytes
        if surplus_bytes < 0:
            raise StorageError(
                f"the disk that holds {self._path} is full, except for the space reserved for running and deleting "
                "stored jobs, so new jobs are rejected; delete jobs, shorten their retention or free disk space"
            )
        return surplus_bytes
