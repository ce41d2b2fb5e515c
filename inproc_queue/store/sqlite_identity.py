"""Detecting that a database's files were deleted or replaced, and removing the files that this leaves stale.

SQLite keeps using the inodes that it opened, but pairs the database, -wal and -shm files by name. A connection that
opens one old and one new file corrupts the database.
"""

import fcntl
import logging
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import StorageError

FILE_SUFFIXES = ("", "-wal", "-shm")
TIMESTAMP_RESOLUTION_SECONDS = 2.0
"""The coarsest resolution of a local filesystem. Two changes within it can leave the same timestamp."""
FINE_TIMESTAMP_RESOLUTION_SECONDS = 0.05
"""Where timestamps have fractions of a second, their resolution is at most the kernel's tick of 10 ms."""
PAIRING_ATTRIBUTE = "user.inproc_queue.inodes"
"""An extended attribute of all three files: their inodes, and a random token that changes with each new WAL."""

log = logging.getLogger("inproc_queue")


class Inodes(NamedTuple):
    """The inode number of each file, or None for a missing file."""

    database: int | None
    wal: int | None
    shm: int | None


def get_inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except (FileNotFoundError, NotADirectoryError):
        return None


def get_inodes(path: str) -> Inodes:
    # The database is read last: it is created first, so a -wal file is never paired with its predecessor.
    wal_inode, shm_inode = get_inode(f"{path}-wal"), get_inode(f"{path}-shm")
    return Inodes(get_inode(path), wal_inode, shm_inode)


class FileMonitor:
    """Compares the files at `path` with `inodes`, which a connection has open."""

    def __init__(self, path: str, inodes: Inodes) -> None:
        self.inodes = inodes
        self._path = path
        self._directory = os.path.dirname(path)
        self._directory_version = (0, 0)
        self._version_reliable_at = math.inf
        self._is_verified = False

    def has_changed(self) -> bool:
        """Costs one `stat` while no entry of the directory is added, removed or renamed. Not thread-safe."""
        try:
            status = os.stat(self._directory)
        except OSError:
            return self.describe_change() is not None
        version = (status.st_ino, status.st_ctime_ns)
        if version != self._directory_version:
            self._directory_version = version
            is_fine = status.st_ctime_ns % 10**9 != 0
            resolution = FINE_TIMESTAMP_RESOLUTION_SECONDS if is_fine else TIMESTAMP_RESOLUTION_SECONDS
            self._version_reliable_at = time.monotonic() + resolution
        elif self._is_verified:
            return False
        is_reliable = time.monotonic() >= self._version_reliable_at
        is_changed = self.describe_change() is not None
        self._is_verified = is_reliable and not is_changed
        return is_changed

    def describe_change(self) -> str | None:
        with suppress(PermissionError):  # The process has dropped its privileges, and the open files remain valid.
            for suffix, inode in zip(FILE_SUFFIXES, self.inodes, strict=True):
                if (current_inode := get_inode(self._path + suffix)) != inode:
                    return f"{self._path}{suffix} was {'deleted' if current_inode is None else 'replaced'} while in use"
        return None


def record_pairing(path: str, inodes: Inodes) -> None:
    """Store which files belong together, for processes that start after the database is replaced."""
    if sys.platform == "linux":
        prefix = "{} {} {} ".format(*inodes)
        if not (pairing := _read_pairing(f"{path}-wal")).startswith(prefix):
            pairing = prefix + os.urandom(4).hex()
        for suffix in FILE_SUFFIXES:
            if _read_pairing(path + suffix) != pairing:
                with suppress(OSError):  # The filesystem is full, or has no extended attributes.
                    os.setxattr(path + suffix, PAIRING_ATTRIBUTE, pairing.encode())


def _read_pairing(file_path: str) -> str:
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            return os.getxattr(file_path, PAIRING_ATTRIBUTE).decode()
    return ""


def _find_paired_inode(path: str, name: str, inode: int) -> int | None:
    """Return the inode of the database that the `name` file ("wal" or "shm") belongs to, or None to trust the path."""
    pairing = _read_pairing(f"{path}-{name}")
    # Inode numbers are reused, so they cannot identify files that were copied together. The token does.
    if pairing != _read_pairing(path):
        with suppress(ValueError):
            database_inode, wal_inode, shm_inode = map(int, pairing.split()[:3])
            if inode == (wal_inode if name == "wal" else shm_inode):  # Otherwise the attribute was copied.
                return database_inode
    return None


def remove_stale_files(path: str, timeout: float, old_inodes: Inodes | None = None) -> None:
    """Remove the -wal and -shm files of a database that is no longer at `path`.

    `old_inodes` are the files that the caller has open. A WAL with content is renamed, as it may hold the only copy.
    """
    if not _find_stale_files(path, old_inodes):
        return
    with _lock_directory(os.path.dirname(path), timeout):
        for file_path in _find_stale_files(path, old_inodes):
            with suppress(FileNotFoundError):
                if file_path.endswith("-wal") and os.path.getsize(file_path):
                    os.replace(file_path, f"{file_path}.stale")
                    log.warning("Renamed %s to %s.stale: its database was deleted or replaced", file_path, file_path)
                else:
                    os.unlink(file_path)


def _find_stale_files(path: str, old_inodes: Inodes | None) -> list[str]:
    inodes = get_inodes(path)
    stale_paths = []
    for name in ("shm", "wal"):
        file_path, inode = f"{path}-{name}", getattr(inodes, name)
        if inode is None:
            continue
        is_open = old_inodes is not None and inode == getattr(old_inodes, name)
        paired_inode = old_inodes.database if old_inodes and is_open else _find_paired_inode(path, name, inode)
        if inodes.database is None or paired_inode not in (None, inodes.database):
            stale_paths.append(file_path)
    return stale_paths


@contextmanager
def _lock_directory(directory: str, timeout: float) -> Iterator[None]:
    """Without this lock, a process could remove the new WAL that another has just created in place of a stale one."""
    deadline = time.monotonic() + timeout
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise StorageError(f"timed out waiting for a lock on {directory} (timeout={timeout:g} s)") from None
                time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)


def find_open_deleted_file(path: str) -> str | None:
    """Return a file of the database that this process has open although it is deleted or replaced. Linux only."""
    link_targets = {f"{path}{suffix} (deleted)": path + suffix for suffix in FILE_SUFFIXES}
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError, KeyError):
            return link_targets[os.readlink(link)]
    return None
