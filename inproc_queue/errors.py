"""Every exception that the queue raises, and the two that a task raises to steer its job."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from .job import Job


class QueueError(Exception):
    """Base of the queue's own errors."""


class ConfigError(QueueError, ValueError):
    """An option, a target or a database location is wrong; trying again will not help."""


class NoDatabase(ConfigError):
    """A command that only inspects a queue found none."""


class MigrationPending(ConfigError):
    """A command that must not change the database found it in an older format."""


class ArgumentError(QueueError, TypeError, ValueError):
    """A value does not fit the task's signature, or would not reach it unchanged."""


class StorageError(QueueError):
    """The database cannot be used right now: it is full, unreachable or held by a frozen process."""


class ConnectionLost(StorageError):
    """The connection failed after a statement was sent, so whether that statement committed is unknown."""


class DuplicateKey(StorageError):
    """A statement violated a unique constraint, and its transaction was rolled back."""


class JobNotFound(QueueError, LookupError):
    """The job was deleted or pruned, or the transaction that enqueued it has not committed."""


class ScheduleNotFound(QueueError, LookupError):
    """No schedule has that name."""


class ResultError(QueueError):
    """The job succeeded, but its result could not be stored or read back."""


class ClaimLost(QueueError):
    """Another process has taken this job over, so this run may write nothing more."""


class JobFailed(QueueError):
    """The awaited job ended without a result."""

    def __init__(self, job: Job[Any]) -> None:
        super().__init__(f"job {job.id} ({job.task}) {job.state}: {job.error}")
        self.job = job


class JobCancelled(JobFailed):
    """The awaited job was cancelled, discarded or expired."""


class Abort(Exception):
    """Raise in a task to fail its job now, without a retry."""


class Snooze(Exception):
    """Raise in a task to run its job again after `delay`, without spending an attempt.

    `hold` also keeps every other job of the same limit key, or of the same queue, from starting until then.
    """

    def __init__(self, delay: float | timedelta, *, hold: Literal["key", "queue"] | None = None) -> None:
        from .checks import choice, seconds

        super().__init__(delay)
        self.delay = seconds("Snooze's delay", delay)
        self.hold = hold and choice("Snooze's hold", hold, ("key", "queue"))
