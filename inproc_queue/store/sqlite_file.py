"""Checks on where a SQLite file lies. None of them opens it: closing it would drop this process's locks."""

import errno
import os
import re
import sqlite3
import stat
from contextlib import suppress
from pathlib import Path

from ..errors import ConfigError, NoDatabase

NETWORK_FILESYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smbfs", "smb3", "afs", "afpfs", "ceph", "glusterfs", "lustre", "gfs2", "ocfs2"}
    | {"davfs", "webdav", "sshfs", "s3fs", "gcsfuse", "rclone", "blobfuse", "blobfuse2", "juicefs"}
    | {"9p", "virtiofs"}
)
MIN_SQLITE_VERSION = (3, 34)
MAX_PATH_BYTES = 504
"""SQLite's limit of 512 bytes, less the suffix "-journal"."""
MAX_NAME_BYTES = 245
"""The usual limit of 255 bytes, less the suffix "-wal.stale"."""

created: list[Path] = []
_inherited: dict[tuple[int, int], int] = {}


def resolve(path: str) -> Path:
    if re.search(r"(?i)password=|dbname=|:/|^file:|^sqlite:|^[^/]*:[^/]*@", path):
        raise ConfigError("the database must be a path, sqlite:///... or postgresql://...; this is none of them")
    if path in ("", ":memory:"):
        raise ConfigError(f"the queue needs a file, not {path!r}; inproc_queue.testing has queues for tests")
    label = f"the database path {path[:80]!r}{'...' if len(path) > 80 else ''}"
    if "\0" in path:
        raise ConfigError(f"the queue needs a file, but {label} contains a NUL character")
    try:
        expanded_path = os.path.expanduser(path)
        resolved_path = os.fsencode(os.path.realpath(expanded_path))
    except UnicodeEncodeError:
        raise ConfigError(f"{label} contains a character that the filesystem's encoding cannot represent") from None
    except FileNotFoundError:
        raise ConfigError(f"{label} is relative, and the working directory has been deleted") from None
    if expanded_path.startswith("~"):
        raise ConfigError(f"{label} names the home directory of an unknown user")
    if len(resolved_path) > MAX_PATH_BYTES or len(os.path.basename(resolved_path)) > MAX_NAME_BYTES:
        raise ConfigError(
            f"{label} is too long: the limits are {MAX_PATH_BYTES} bytes for the absolute path "
            f"and {MAX_NAME_BYTES} bytes for the file name"
        )
    try:
        os.stat(resolved_path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise ConfigError(f"{label} contains a symbolic link loop") from None
        if error.errno == errno.ENAMETOOLONG:
            raise ConfigError(f"{label} contains a name that is too long for the filesystem") from None
    return Path(os.fsdecode(resolved_path))


def check(path: Path, create: bool) -> None:
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        min_version = ".".join(map(str, MIN_SQLITE_VERSION))
        raise ConfigError(f"the queue needs SQLite {min_version} or newer; this Python has {sqlite3.sqlite_version}")
    if os.path.isdir(path):
        raise ConfigError(f"{path} is a folder; name a file in it")
    if not os.path.isdir(path.parent):
        raise ConfigError(f"cannot create {path}: its folder does not exist, or this user may not enter it")
    _check_access(path.parent, os.X_OK)
    file_paths = [f"{path}{suffix}" for suffix in ("", "-wal", "-shm")]
    for file_path in file_paths:
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(os.stat(file_path).st_mode):
                raise ConfigError(f"{file_path} is not a regular file")
        _check_access(file_path, os.R_OK)
    _check_mounts(path, file_paths)
    if not create and not os.path.exists(path):
        raise NoDatabase(f"there is no queue database at {path}")


def check_runtime_directory(directory: Path) -> None:
    if os.path.lexists(directory) and not os.path.isdir(directory):
        raise ConfigError(f"{directory} is not a directory; the queue keeps its lock files there")
    _check_access(directory, os.R_OK | os.X_OK)


def _check_access(path: str | Path, other_access: int) -> None:
    """Raise ConfigError if `path` exists and this user lacks write access or `other_access` to it."""
    for access, condition in ((os.W_OK, "read-only"), (other_access, "not accessible")):
        # Existence is tested on both sides, because another process may create or delete the file in between.
        if os.path.exists(path) and not os.access(path, access, effective_ids=True) and os.path.exists(path):
            raise ConfigError(f"{path} is {condition} for user {os.geteuid()}; the queue must be able to write {path}")


def _check_mounts(path: Path, file_paths: list[str]) -> None:
    import psutil

    mounts = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    filesystem_type = next((mounts[str(parent)] for parent in (path, *path.parents) if str(parent) in mounts), "")
    if filesystem_type.removeprefix("fuse.") in NETWORK_FILESYSTEMS:
        raise ConfigError(
            f"{path} is on a network filesystem ({filesystem_type}), where SQLite's locks do not hold; "
            "use a local disk (in a container, a named volume), or PostgreSQL"
        )
    for file_path in file_paths:
        if file_path in mounts:
            raise ConfigError(
                f"{file_path} is a bind mount of a single file, and recent jobs would be lost with the files that "
                "SQLite keeps next to it; mount its directory instead"
            )


def hand_over_new_files(user: int, group: int) -> None:
    """Give the databases that were created here, before a fork, to the user that the process is to become."""
    for path in created:
        for suffix in ("", "-wal", "-shm", "-run"):
            with suppress(FileNotFoundError):
                os.chown(f"{path}{suffix}", user, group, follow_symlinks=False)


def refuse_if_inherited(path: Path) -> None:
    """After a fork with the file open, SQLite believes that it holds the parent's locks, and loses commits."""
    if not _inherited:
        return
    with suppress(OSError, KeyError):
        status = os.stat(path)
        key = (status.st_dev, status.st_ino)
        if _is_still_inherited(_inherited[key], status):
            raise ConfigError(
                f"this process was forked while the app had a connection open to {path}, and writing now "
                'would lose jobs; close the connection before the fork (in a @jobs.on("before_fork") hook, or '
                "after import under --preload), or give the queue a file of its own"
            )
        del _inherited[key]  # A new connection may reuse the descriptor's number.


def _is_still_inherited(descriptor: int, file_status: os.stat_result) -> bool:
    try:
        if not os.path.samestat(os.fstat(descriptor), file_status):
            return False
    except OSError:
        return False
    # Linux lists this process's locks here. One shows that a connection opened after the fork reused the number.
    with suppress(OSError):
        return b"lock:" not in Path(f"/proc/self/fdinfo/{descriptor}").read_bytes()
    return True


def _note_inherited() -> None:
    _inherited.clear()
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                status = os.fstat(descriptor)
                _inherited[status.st_dev, status.st_ino] = descriptor


os.register_at_fork(after_in_child=_note_inherited)
