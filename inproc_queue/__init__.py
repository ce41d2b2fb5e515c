"""A durable job queue that runs inside your web server."""

from .context import CurrentJob, current_job
from .errors import (
    Abort,
    ArgumentError,
    ClaimLost,
    ConfigError,
    JobCancelled,
    JobFailed,
    JobNotFound,
    QueueError,
    ResultError,
    ScheduleNotFound,
    Snooze,
    StorageError,
)
from .hooks import JobEvent
from .job import Job
from .policies import Concurrency, Dedupe, Rate, Retention
from .queue import JobQueue
from .schedules import Schedule
from .store.outcomes import Outcome
from .store.records import Attempt, State
from .task import BatchTask, Enqueuer, Task

__all__ = [
    "Abort",
    "ArgumentError",
    "Attempt",
    "BatchTask",
    "ClaimLost",
    "Concurrency",
    "ConfigError",
    "CurrentJob",
    "Dedupe",
    "Enqueuer",
    "Job",
    "JobCancelled",
    "JobEvent",
    "JobFailed",
    "JobNotFound",
    "JobQueue",
    "Outcome",
    "QueueError",
    "Rate",
    "ResultError",
    "Retention",
    "Schedule",
    "ScheduleNotFound",
    "Snooze",
    "State",
    "StorageError",
    "Task",
    "current_job",
]
