"""Workers in other languages: recording how a run ends, with the same retries, hooks and totals as in Python."""

import msgspec
from msgspec import Struct

from ..errors import QueueError
from ..hooks import JobEvent
from ..logs import log
from ..store import runs, stats
from ..store.records import Attempt
from ..store.session import Session
from .console import Console

TIMEOUT_ERROR_CLASS = "builtins.TimeoutError"


class RemoteError(QueueError):
    """What a worker in another language reported, as hooks and backoff functions receive it."""


class Failure(Struct, forbid_unknown_fields=True):
    message: str
    name: str = "Error"
    traceback: str = ""


def unreported(job: runs.Held, now: float) -> runs.Ending:
    why = "its worker no longer reports it"
    attempt = Attempt(job.attempts, "interrupted", job.worker, job.started_at, now, "Interrupted", why)
    return runs.Ending(job.seq, job.claim, "failed" if job.once else "again", job.started_at, now, attempt=attempt)


def failed(console: Console, job: runs.Held, failure: Failure, *, may_retry: bool) -> runs.Ending:
    now = console.jobs.database.now()
    attempt = Attempt(
        number=job.attempts,
        outcome="failed",
        worker=job.worker,
        started_at=job.started_at,
        finished_at=now,
        error_class=failure.name,
        message=failure.message,
        traceback=failure.traceback,
    ).storable()
    delay = console.definition(job.task).retry_delay(job.failures + 1, _create_error(attempt)) if may_retry else None
    ending = runs.Ending(job.seq, job.claim, "failed", job.started_at, now, attempt=attempt, counts_as="failure")
    if delay is not None:
        ending.state, ending.run_at = "again", now + delay
    return ending


def end(console: Console, job: runs.Held, ending: runs.Ending) -> str | None:
    """The state that the job was given, or None if its claim was lost meanwhile."""
    state, event = console.jobs.database.transact(_record, job, ending)
    if event == "succeeded":
        result = msgspec.json.decode(ending.result or "null")
        console.jobs.hooks.fire(event, JobEvent(event, job.id, job.task, job.queue, job.attempts, result=result))
    elif event:
        say = log.error if event == "failed" else log.warning
        say("Job %s (%s) failed on attempt %d at %s: %s", job.id, job.task, job.attempts, job.worker, ending.attempt)
        error = _create_error(ending.attempt)
        console.jobs.hooks.fire(event, JobEvent(event, job.id, job.task, job.queue, job.attempts, error=error))
    return state


def _create_error(attempt: Attempt | None) -> Exception:
    """Return the exception that `retry_on`, a `backoff` function and hooks receive for `attempt`."""
    if attempt and attempt.error_class in (TIMEOUT_ERROR_CLASS, "TimeoutError"):
        return TimeoutError(attempt.message)
    return RemoteError(attempt)


def _record(tx: Session, job: runs.Held, ending: runs.Ending) -> tuple[str | None, str | None]:
    state = runs.end(tx, [ending]).get(job.seq)
    event = "retrying" if state == "blocked" and ending.counts_as == "failure" else state
    if event not in ("succeeded", "failed", "retrying"):
        return state, None
    tally = stats.Tally(
        minute=int(tx.now() // 60),
        queue=job.queue,
        succeeded=int(event == "succeeded"),
        failed=int(event == "failed"),
        retried=int(event == "retrying"),
        waited=max(0.0, job.started_at - abs(job.turn) / 1e6),
    )
    stats.add(tx, [tally])
    return state, event
