"""The backend for `django.tasks`. Django makes one per thread and alias; all of them use `jobs`."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from django.core.checks import CheckMessage, Error
from django.tasks import Task
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.module_loading import import_string

from ... import task as queue_tasks
from ...django_commits import after_commit
from ...errors import ConfigError
from . import settings
from .adapter import adapt, as_json
from .queue import jobs
from .results import DjangoResult, DjangoTask, result_of, update


class _Pair(NamedTuple):
    django: DjangoTask
    queue: queue_tasks.Enqueuer[..., Any]


_tasks: dict[str, _Pair] = {}


class Backend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: DjangoTask) -> None:
        """Django calls this as each task is defined, which is how a worker comes to know it."""
        super().validate_task(task)
        _register(task)

    def enqueue(self, task: DjangoTask, args: Iterable[Any], kwargs: Mapping[str, Any]) -> DjangoResult:
        self.validate_task(task)
        job = queue_task(task).enqueue(*as_json(args), **as_json(kwargs))
        result = update(result_of(job, task), task=task)

        def announce() -> None:
            update(result, enqueued_at=result.enqueued_at or timezone.now())
            task_enqueued.send(type(self), task_result=result)

        after_commit(announce)
        return result

    def get_result(self, result_id: str) -> DjangoResult:
        job = jobs.get(str(result_id))
        if job and job.task not in _tasks:
            jobs.load_tasks()
        if job is None or job.task not in _tasks:
            raise TaskResultDoesNotExist(result_id)
        return result_of(job, _tasks[job.task].django)

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        try:
            settings.url()
            for path in settings.tasks():
                load_named(path)
        except ConfigError as error:
            return [Error(str(error), id="inproc_queue.E001")]
        return []


def queue_task(task: DjangoTask) -> queue_tasks.Enqueuer[..., Any]:
    """A Django task as the queue's own kind, for `using(dedupe=..., after=...)` and `jobs.schedules.set`."""
    if not isinstance(task, Task):
        raise ConfigError(f"{task!r} is not a task of django.tasks")
    run_at = task.run_after
    if run_at is not None and timezone.is_naive(run_at):  # Allowed when USE_TZ is off.
        run_at = timezone.make_aware(run_at)
    return _register(task).using(queue=task.queue_name, priority=int(task.priority), run_at=run_at)


def load_named(path: str) -> None:
    """Import a task that has options in the settings, so that a misspelt name is an error."""
    try:
        task = import_string(path)
    except ImportError as error:
        raise ConfigError(f"TASKS has options for {path!r}, which cannot be imported: {error}") from error
    if not isinstance(task, Task):
        raise ConfigError(f"TASKS has options for {path!r}, which is not a task of django.tasks")
    if task.module_path != path:
        raise ConfigError(f"TASKS has options for {path!r}; name it where it is defined, as {task.module_path!r}")
    _register(task)


def _register(task: DjangoTask) -> queue_tasks.Enqueuer[..., Any]:
    path = task.module_path
    if path not in _tasks:
        options = settings.task_options(path)
        options.update(name=path, queue=task.queue_name, priority=int(task.priority))
        try:
            made = jobs.task(adapt(task, Backend), **options)
        except ConfigError as error:
            raise ConfigError(f"{path}, with its options from TASKS: {error}") from None
        _tasks.update(dict.fromkeys([path, *made.definition.aliases], _Pair(task, made)))
    return _tasks[path].queue
