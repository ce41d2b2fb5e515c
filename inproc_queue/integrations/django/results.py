"""A job in the terms of `django.tasks`."""

from dataclasses import fields
from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone

from ...errors import QueueError
from ...job import Job
from ...snapshot import moment

DjangoTask = Any  # The stubs make `Task` and `TaskResult` generic; Django does not.
DjangoResult = Any

_STATUSES = {
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    "failed": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}


def result_of(job: Job[Any], task: DjangoTask) -> DjangoResult:
    history = job.errors
    starts = [moment(attempt.started_at) for attempt in history]
    workers = [attempt.worker or "" for attempt in history]
    if job.attempts > len(history):  # The last one is running, or has succeeded.
        starts.append(job.started_at)
        workers.append(job.worker or "")
    errors = [
        TaskError(exception_class_path=attempt.error_class, traceback=attempt.traceback)
        for attempt in history
        if attempt.outcome == "failed"
    ]
    status, value = _STATUSES.get(job.state, TaskResultStatus.READY), None
    if job.finished:
        try:
            value = job.result
        except QueueError as error:
            status = TaskResultStatus.FAILED
            if not (job.state == "failed" and history and history[-1].outcome == "failed"):
                errors.append(error_of(error, str(error)))  # It was cancelled or crashed, or its result is unfit.
    result: DjangoResult = TaskResult(
        task=_as_enqueued(task, job),
        id=job.id,
        status=status,
        enqueued_at=_local(job.created_at),
        started_at=_local(starts[0]) if starts else None,
        last_attempted_at=_local(starts[-1]) if starts else None,
        finished_at=_local(job.finished_at),
        args=job.args,
        kwargs=job.kwargs,
        backend=task.backend,
        errors=errors,
        worker_ids=workers,
    )
    return update(result, _return_value=value)


def error_of(error: BaseException, traceback: str) -> TaskError:
    return TaskError(exception_class_path=f"{type(error).__module__}.{type(error).__qualname__}", traceback=traceback)


def update(frozen: Any, **changes: Any) -> Any:
    """Django's backends change its frozen objects in this way too."""
    for name, value in changes.items():
        object.__setattr__(frozen, name, value)
    return frozen


def _as_enqueued(task: DjangoTask, job: Job[Any]) -> DjangoTask:
    """Not by `using`, which would refuse a job whose queue has since left the settings."""
    same = {field.name: getattr(task, field.name) for field in fields(Task)}
    changes = {"priority": job.priority, "queue_name": job.queue, "run_after": _local(job.run_at)}
    return update(object.__new__(type(task)), **same | changes)


def _local(time: datetime | None) -> datetime | None:
    return time if time is None or settings.USE_TZ else timezone.make_naive(time)
