"""Syncing SQLite's write-ahead log after a commit, rather than as part of it.

SQLite would hold its write lock through the sync. This way other processes commit meanwhile and share the flush,
and a worker can start the job while its caller still waits. A checkpoint that empties the log in between has
synced it already. SQLite keeps no lock on this file, so closing it here costs none.
"""

import fcntl
import logging
import os
import sys
from contextlib import suppress

from .. import native
from ..errors import StorageError

CHECKPOINT_AT = 4 << 20
CHECKPOINT_BATCHES_AT = 10 << 20
"""A checkpoint delays whoever runs it. A request should get a short one, and a stream of batches few."""
SYNC_AHEAD_AT = 8 << 20
"""Early enough for the sync to end before a stream of batches reaches its checkpoint."""
LARGEST_KEPT = 16 << 20
# The sizes in SQLite's file format.
HEADER = 32
FRAME_HEADER = 24

log = logging.getLogger("inproc_queue")


class WalFile:
    """Valid for as long as the connection for which it was opened: until then nobody removes the file."""

    def __init__(self, database: str) -> None:
        self._database = database
        self._descriptor: int | None = None
        self._synced_ahead = b""
        try:
            self._descriptor = os.open(f"{database}-wal", os.O_RDWR)
        except OSError as error:
            raise StorageError(f"cannot open the log of {database}: {error.strerror}") from None

    def sync(self) -> None:
        assert self._descriptor is not None
        try:
            if sys.platform == "darwin":
                fcntl.fcntl(self._descriptor, fcntl.F_FULLFSYNC)
            else:
                os.fdatasync(self._descriptor)
        except OSError as error:
            raise StorageError(f"cannot sync {self._database} to disk: {error.strerror}") from None

    def sync_ahead(self) -> None:
        """A checkpoint begins by syncing the log. Do most of that meanwhile, once for each use of the file."""
        assert self._descriptor is not None
        if (header := os.pread(self._descriptor, HEADER, 0)) != self._synced_ahead:
            self._synced_ahead = header
            with suppress(RuntimeError):  # No thread to spare.
                native.start_thread(_sync_apart, (self._database,))

    def is_longer_than(self, size: int) -> bool:
        """Whether more than this many bytes of the log are in use.

        The file's size cannot tell, since SQLite reuses it; and were it cut back each time, every sync while it
        grew again would cost double. A frame is in use if it has the salt of the file's header.
        """
        assert self._descriptor is not None
        header = os.pread(self._descriptor, HEADER, 0)
        frame = FRAME_HEADER + int.from_bytes(header[8:12])
        last = os.pread(self._descriptor, FRAME_HEADER, HEADER + size // frame * frame)
        return len(last) == FRAME_HEADER and last[8:16] == header[16:24]

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]  # `os` may be gone at exit.
        if self._descriptor is not None:
            close(self._descriptor)


def _sync_apart(database: str) -> None:
    """On a descriptor of its own: a failed write is reported once to each, and a caller's sync must still get it."""
    with suppress(StorageError):  # The last connection has closed meanwhile, and the log is gone.
        wal = WalFile(database)
        try:
            wal.sync()
        except StorageError as error:
            log.error("%s", error)
