"""Where one host's processes keep their lock files, when the database has no file to put them beside."""

import os
import stat
import tempfile
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..errors import ConfigError, StorageError

UNUSED_AGE = 3600.0
PRIVATE_MODE = 0o700


def get_path(identity: str) -> Path:
    """Return this user's runtime directory for the database with `identity`, without creating it."""
    try:
        return _get_user_directory() / identity
    except ConfigError:  # An inspecting command needs no writable directory: without lock files it uses leases.
        return _build_user_directory_path("/tmp", os.geteuid()) / identity


def check_permissions(identity: str | None) -> None:
    """Raise ConfigError where `provide` would fail. `identity` is None if it is not known yet."""
    user_directory = _get_user_directory()
    if _get_mode(user_directory) is not None and identity:
        _get_mode(user_directory / identity)


def provide(identity: str) -> Path:
    """Return this user's runtime directory for the database with `identity`. Create it if it is missing."""
    user_directory = _get_user_directory()
    runtime_directory = user_directory / identity
    try:
        _ensure_private_directory(user_directory)
        if _get_mode(runtime_directory) != PRIVATE_MODE:
            _remove_unused(user_directory)
            _ensure_private_directory(runtime_directory)
    except OSError as error:
        raise StorageError(f"cannot create the runtime directory {runtime_directory}: {error.strerror}") from None
    return runtime_directory


def _get_user_directory() -> Path:
    try:
        return _build_user_directory_path(tempfile.gettempdir(), os.geteuid())
    except FileNotFoundError:
        raise ConfigError(
            f"user {os.geteuid()} has no writable temporary directory for the queue's lock files; set TMPDIR to one"
        ) from None


@lru_cache(maxsize=16)
def _build_user_directory_path(temporary_directory: str, user_id: int) -> Path:
    return Path(temporary_directory, f"inproc-queue-{user_id}")


def _get_mode(directory: Path) -> int | None:
    """Return the permission bits, or None if `directory` is missing. Raise ConfigError if it must not be used."""
    try:
        status = directory.lstat()
    except (FileNotFoundError, PermissionError):
        return None
    if status.st_uid != os.geteuid():
        raise ConfigError(f"{directory} belongs to another user; remove it, or set TMPDIR")
    if not stat.S_ISDIR(status.st_mode):
        raise ConfigError(f"{directory} is not a directory; remove it, or set TMPDIR")
    return stat.S_IMODE(status.st_mode)


def _ensure_private_directory(directory: Path) -> None:
    if _get_mode(directory) is None:
        with suppress(FileExistsError):
            directory.mkdir(PRIVATE_MODE)
    if _get_mode(directory) != PRIVATE_MODE:
        directory.chmod(PRIVATE_MODE)


def _remove_unused(parent: Path) -> None:
    """A folder in use has lock files, which `rmdir` respects; a new one may be about to get its first."""
    for folder in parent.iterdir():
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - UNUSED_AGE:
                folder.rmdir()
