"""Lock files, which show that a process on this host is alive.

The kernel drops a POSIX lock when its process ends and at no other time: not while the GIL is held or the
laptop sleeps, and whatever becomes of the pid. A forked child does not inherit it. But a process loses its lock
by closing *any* descriptor of the file, so this module never opens a file that the process holds.
"""

import fcntl
import os
from contextlib import suppress
from itertools import chain
from pathlib import Path

from .. import native

_held: dict[Path, int] = {}
_unlinked: dict[Path, list[int]] = {}
"""Descriptors of leader lock files that were deleted while this process held them. They stay locked."""
_contended: dict[Path, int] = {}
"""Descriptors of leader lock files that this process is waiting to lock."""
_mutex = native.new_lock()


def acquire(path: Path) -> bool:
    """Take the lock if nobody has it, this process included."""
    with _mutex:
        if path in _held:
            return False
        if not _lock_file(path, descriptor := _open_file(path)):
            os.close(descriptor)
        return path in _held


def join_election(path: Path) -> None:
    """Open the leader lock file now, so that a deletion before the first `acquire_leadership` does not free it."""
    with _mutex:
        if path not in _held and path not in _contended:
            _contended[path] = _open_file(path)


def leave_election(path: Path) -> None:
    with _mutex:
        if path in _contended:
            os.close(_contended.pop(path))


def acquire_leadership(path: Path) -> bool:
    """Like `acquire`, but keep the file open after a failure, so that its deletion does not free the lock."""
    with _mutex:
        if path in _held:
            return False
        if path in _contended:
            if not _try_lock(_contended[path], fcntl.LOCK_EX):
                return False
            os.close(_contended.pop(path))
        if not _lock_file(path, descriptor := _open_file(path)):
            _contended[path] = descriptor
        return path in _held


def restore_leadership(path: Path) -> bool:
    """Recreate the leader's lock file if it was deleted. Return False if another process has done so first."""
    if is_mine(path):
        return True
    with _mutex:
        if path in _held:
            _unlinked.setdefault(path, []).append(_held.pop(path))
    return acquire(path)


def revoke(path: Path) -> None:
    """Delete another process's lock file, and mark it so that its holder can distinguish this from a cleanup."""
    with suppress(FileNotFoundError):
        os.truncate(path, 1)
        path.unlink()


def is_revoked(path: Path) -> bool:
    return path in _held and os.fstat(_held[path]).st_size > 0


def release(path: Path, *, remove: bool = True) -> None:
    with _mutex:
        if (descriptor := _held.pop(path, None)) is not None:
            if remove and _is_at(descriptor, path):
                path.unlink(missing_ok=True)
            os.close(descriptor)
        for descriptor in _unlinked.pop(path, ()):
            os.close(descriptor)
    leave_election(path)


def is_mine(path: Path) -> bool:
    """Whether this process holds the lock, and its file is still there."""
    return path in _held and _is_at(_held[path], path)


def keep(path: Path) -> None:
    """Hold the lock on `path`, which no other process acquires, and create the file if it is missing.

    The file gets its name only after it is locked. Otherwise another process could see it unlocked, and recover
    the jobs of this one.
    """
    if is_mine(path):
        return
    release(path)
    with _mutex:
        temporary_path = path.with_suffix(f".{os.urandom(4).hex()}.new")
        descriptor = _create_file(temporary_path)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            os.rename(temporary_path, path)
        except BaseException:
            os.close(descriptor)
            raise
        _held[path] = descriptor


def is_held(path: Path) -> bool | None:
    """Whether a live process holds the lock; None if there is no such file on this host."""
    with _mutex:
        if path in _held:
            return True
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            return None
        try:
            return not _try_lock(descriptor, fcntl.LOCK_SH)
        finally:
            os.close(descriptor)


def remove_if_free(path: Path) -> None:
    with suppress(OSError):
        if acquire(path):
            release(path)


def _open_file(path: Path) -> int:
    while True:
        with suppress(FileNotFoundError):
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        with suppress(FileExistsError):
            return _create_file(path)


def _create_file(path: Path) -> int:
    """Create `path` with its directory's owner and permissions, except that other users get no access."""
    directory = os.stat(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    with suppress(OSError):  # Some filesystems have no owners or modes.
        os.fchmod(descriptor, directory.st_mode & 0o060 | 0o600)
        os.fchown(descriptor, directory.st_uid if os.geteuid() == 0 else -1, directory.st_gid)
    return descriptor


def _lock_file(path: Path, descriptor: int) -> bool:
    # The previous holder may have removed the file between the open and the lock.
    if _try_lock(descriptor, fcntl.LOCK_EX) and _is_at(descriptor, path):
        _held[path] = descriptor
    return path in _held


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.lockf(descriptor, kind | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _forget() -> None:
    global _mutex
    _mutex = native.new_lock()
    for descriptor in chain(_held.values(), _contended.values(), *_unlinked.values()):
        os.close(descriptor)
    for descriptors in (_held, _contended, _unlinked):
        descriptors.clear()


os.register_at_fork(after_in_child=_forget)
