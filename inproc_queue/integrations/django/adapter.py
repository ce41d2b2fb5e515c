"""The function that the queue runs for a Django task: it passes the context, and sends Django's signals."""

import functools
import inspect
import json
import traceback
from collections.abc import Callable
from typing import Any

from django.tasks import TaskContext, TaskResultStatus
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from ...context import running
from ...errors import Abort, ClaimLost, Snooze
from ...job import Job
from ...runtime.execution import call_and_await, decorator_requires_loop
from ...signature import inspect_signature
from ...store import runs
from .queue import jobs
from .results import DjangoResult, DjangoTask, error_of, result_of, update


def as_json(value: Any) -> Any:
    """Django's contract is a round trip through JSON, after which a SafeString or a TextChoices member is a str."""
    return json.loads(json.dumps(normalize_json(value)))


def adapt(task: DjangoTask, sender: type) -> Callable[..., Any]:
    def run_sync(*args: Any, **kwargs: Any) -> Any:
        """Return a coroutine if the task returns an awaitable, as an `async def` under a synchronous decorator does."""
        definition = running.get().definition
        if definition.runs_on_loop:
            return run_async(*args, **kwargs)
        result = _started(jobs.get(running.get().id), task)
        task_started.send_robust(sender, task_result=result)
        call_task = functools.partial(task.func, *_context(result), *args, **kwargs)
        try:
            if inspect.isawaitable(returned_value := call_task()):
                return await_task(result, lambda: returned_value)
            value = as_json(returned_value)
        except BaseException as error:
            if isinstance(error, RuntimeError) and definition.wraps_async and decorator_requires_loop(error):
                return await_task(result, call_task)
            task_finished.send_robust(sender, task_result=_ended(result, None, error))
            raise
        task_finished.send_robust(sender, task_result=_ended(result, value, None))
        return value

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        result = _started(await jobs.aget(running.get().id), task)
        await task_started.asend_robust(sender, task_result=result)
        return await await_task(result, functools.partial(task.func, *_context(result), *args, **kwargs))

    async def await_task(result: DjangoResult, call_task: Callable[[], Any]) -> Any:
        try:
            value = as_json(await call_and_await(call_task, ((), {})))
        except BaseException as error:
            await task_finished.asend_robust(sender, task_result=_ended(result, None, error))
            raise
        await task_finished.asend_robust(sender, task_result=_ended(result, value, None))
        return value

    function: Any = functools.wraps(task.func)(run_async if inspect.iscoroutinefunction(task.func) else run_sync)
    # Django hands a task plain JSON whatever its annotations say, so the queue must not go by them.
    parameters = list(inspect_signature(task.func).parameters.values())[task.takes_context :]
    function.__signature__ = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return function  # type: ignore[no-any-return]


def _started(job: Job[Any] | None, task: DjangoTask) -> DjangoResult:
    if job is None:
        raise ClaimLost("the job was deleted before it started")
    return result_of(job, task)


def _context(result: DjangoResult) -> list[Any]:
    return [TaskContext(task_result=result)] if result.task.takes_context else []


def _ended(result: DjangoResult, value: Any, error: BaseException | None) -> DjangoResult:
    """The outcome is not on record yet: the receivers must run while the job still has its ORM connections."""
    run = running.get()
    error = None if error is None else run.definition.select_error(error)
    if error is not None and not isinstance(error, Snooze):
        result.errors.append(error_of(error, "".join(traceback.format_exception(error))))
    if run.stop in (runs.TIMEOUT, runs.CANCEL):
        again = run.stop == runs.TIMEOUT and run.retry_delay is not None
    elif error is None:
        return update(result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now(), _return_value=value)
    elif run.stop or isinstance(error, Snooze):
        again = True
    else:
        again = not isinstance(error, Abort) and run.definition.retry_delay(run.failures + 1, error) is not None
    if again:
        return update(result, status=TaskResultStatus.READY)
    return update(result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
