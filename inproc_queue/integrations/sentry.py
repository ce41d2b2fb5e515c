"""Sentry: an event for each job that fails, with that job's own tags and breadcrumbs."""

from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from weakref import WeakSet

import sentry_sdk
from sentry_sdk.scope import add_global_event_processor, use_isolation_scope
from sentry_sdk.types import Event, Hint

from ..context import CurrentJob
from ..hooks import JobEvent
from ..queue import JobQueue
from ..serialization.secret_names import is_secret_name

_instrumented: WeakSet[JobQueue] = WeakSet()
_scope: ContextVar[sentry_sdk.Scope] = ContextVar("inproc_queue_sentry_scope")


def instrument(jobs: JobQueue, *, retries: bool = False) -> None:
    """Report a job when it fails for good; with `retries`, also each attempt that will be retried."""
    if jobs in _instrumented:
        return
    _instrumented.add(jobs)
    _install_event_processor()
    jobs.hooks.add_wrapper(_isolate, can_fail_job=False)
    jobs.hooks.add("failed", _report)
    if retries:
        jobs.hooks.add("retrying", _report)
    for event in ("worker_stop", "dispatcher_stop"):  # A forked child leaves without running exit handlers.
        jobs.hooks.add(event, lambda: sentry_sdk.flush())


@cache
def _install_event_processor() -> None:
    add_global_event_processor(_redact_variables)


def _redact_variables(event: Event, hint: Hint) -> Event:
    """Remove the variables of the queue's frames, which hold a job's arguments, and secrets in the frames they call."""
    for exception in event.get("exception", {}).get("values", ()):
        is_in_job = False
        for frame in (exception.get("stacktrace") or {}).get("frames", ()):
            if (frame.get("module") or "").startswith("inproc_queue."):
                is_in_job = True
                frame.pop("vars", None)
            elif is_in_job and frame.get("vars"):
                frame["vars"] = {name: value for name, value in frame["vars"].items() if not is_secret_name(name)}
    return event


def _isolate(job: CurrentJob) -> Iterator[None]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_tags(_tags(job))
        _scope.set(scope)  # The outcome is known only after this block has ended.
        yield


def _report(event: JobEvent) -> None:
    with use_isolation_scope(_scope.get(sentry_sdk.get_isolation_scope())):
        level = "error" if event.name == "failed" else "warning"
        sentry_sdk.capture_exception(event.error, tags=_tags(event), level=level)


def _tags(job: CurrentJob | JobEvent) -> dict[str, str]:
    return {"job.id": job.id, "job.task": job.task, "job.queue": job.queue, "job.attempt": str(job.attempt)}
