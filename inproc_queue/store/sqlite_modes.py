"""The owner and mode of what the queue creates for a SQLite database.

The runtime directory follows the database file, and a pipe follows that directory. SQLite itself gives the -wal and
-shm files the database file's mode and, as root, its owner.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from .. import native

# Closing a descriptor releases this process's locks on the file, so no thread may connect while it is being created.
_creation_lock = native.new_lock()


def create_database_file(path: Path) -> None:
    """Create an empty file at `path`, unless one exists. SQLite would make it readable by every user."""
    with _creation_lock, suppress(FileExistsError):
        directory_status = os.stat(path.parent)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _choose_file_mode(directory_status.st_mode))
        try:
            if os.geteuid() == 0 and directory_status.st_uid != 0:
                copy_owner(descriptor, directory_status)
        finally:
            os.close(descriptor)


def create_runtime_directory(directory: Path, database_path: Path) -> None:
    """Create `directory` with the database file's owner, for the classes of users that can write that file."""
    try:
        template_status = os.stat(database_path)
        file_mode = template_status.st_mode
    except FileNotFoundError:
        template_status = os.stat(database_path.parent)
        file_mode = _choose_file_mode(template_status.st_mode)
    mode = stat.S_IRWXU
    if file_mode & stat.S_IWGRP:
        mode |= stat.S_IRWXG | stat.S_ISGID
    if file_mode & stat.S_IWOTH:
        mode |= stat.S_IRWXO
    with suppress(FileExistsError):
        os.mkdir(directory, stat.S_IRWXU)
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            copy_owner(descriptor, template_status)
            with suppress(PermissionError):  # The filesystem does not store modes.
                os.fchmod(descriptor, mode)
        finally:
            os.close(descriptor)


def copy_owner(descriptor: int, template_status: os.stat_result) -> None:
    """Copy the group and, as root, the user. Do nothing where this process is not permitted to."""
    with suppress(OSError):
        os.fchown(descriptor, template_status.st_uid if os.geteuid() == 0 else -1, template_status.st_gid)


def _choose_file_mode(directory_mode: int) -> int:
    """Include the group only if the directory is shared with that group specifically, unlike /tmp."""
    is_group_shared = directory_mode & stat.S_IWGRP and (
        directory_mode & stat.S_ISGID or not directory_mode & stat.S_IWOTH
    )
    return 0o660 if is_group_shared else 0o600
