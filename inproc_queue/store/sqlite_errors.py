"""Retrying and translating the errors of `sqlite3`."""

import random
import sqlite3
import time

from ..errors import ConfigError, QueueError, StorageError


def translate_error(error: sqlite3.Error, name: str, timeout: float) -> QueueError:
    match get_error_code(error):
        case sqlite3.SQLITE_NOTADB:
            return ConfigError(f"{name} is not a SQLite database; give the queue a file of its own")
        case sqlite3.SQLITE_READONLY:
            return ConfigError(f"{name} is read-only for this user; it and its folder must be writable")
        case sqlite3.SQLITE_BUSY:
            return StorageError(
                f"another connection has held the write lock on {name} for {timeout:g} s; "
                "look for a frozen process or a transaction that the app has left open"
            )
        case sqlite3.SQLITE_FULL:
            return StorageError(f"the disk that holds {name} is full")
    return StorageError(f"cannot use {name}: {error}")


def wait_if_busy(error: sqlite3.OperationalError, started_at: float | None, timeout: float) -> float:
    """Sleep before a retry and return when the wait started, or raise `error`.

    SQLite's own busy handler sleeps ever longer, so the longest waiter is the least likely to get the lock. Short
    sleeps give every process the same chance.
    """
    started_at = started_at or time.monotonic()
    elapsed_seconds = time.monotonic() - started_at
    if get_error_code(error) != sqlite3.SQLITE_BUSY or elapsed_seconds > timeout:
        raise error
    time.sleep(random.uniform(0.00005, 0.0003 if elapsed_seconds < 0.25 else 0.005))
    return started_at


def get_error_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
