"""What a run's return value or exception means for its job: the ending, the hooks and the log line."""

import logging
import traceback
from time import monotonic
from typing import Any, Literal

from .. import checks
from ..callables import is_own_generator
from ..context import Run
from ..definition import flatten_exception_group
from ..errors import Abort, ConfigError, Snooze
from ..fidelity import Unfit
from ..hooks import JobEvent
from ..store import runs
from ..store.records import Attempt

LOST = "lost"
SHUTDOWN = "shutdown"
"""Reasons to stop a run, besides those of `runs`."""
INTERRUPTED = "interrupted"
"""Like SHUTDOWN, except that the attempt is interrupted even if the task then returns."""

log = logging.getLogger("inproc_queue")


def conclude(run: Run, value: Any, error: BaseException | None) -> None:
    run.finished = monotonic()
    if run.stop and (error is not None or run.stop != SHUTDOWN):
        return _stopped(run, error)
    if error is not None:
        return _complete_with_error(run, error)
    jobs = run.workplace.jobs
    if value is not None:
        try:
            run.result = run.definition.signature.result.encode(value, jobs.max_size).decode()
        except BaseException as problem:
            if is_own_generator(run.definition.function, value):
                return fail(run, Abort(f"{run.task} is a generator, so calling it did not run it"))
            why = problem if isinstance(problem, Unfit) else f"cannot be stored: {_describe(problem)}"
            _end(run, "succeeded").error = checks.storable(f"its result {why}", 1000)
            log.warning("Job %s (%s) succeeded, but its result %s", run.id, run.task, why)
    if jobs.hooks.callbacks:
        announce(run, "succeeded", result=value)


def _complete_with_error(run: Run, raised: BaseException) -> None:
    error = run.definition.select_error(raised)
    if not isinstance(error, Snooze):
        return fail(run, error, raised)
    if not all(isinstance(member, Snooze) for member in flatten_exception_group(raised)):
        log.warning("Job %s (%s) is snoozed, but also raised other exceptions", run.id, run.task, exc_info=raised)
    _snooze(run, error)


def create_stop_error(run: Run, cause: BaseException | None = None) -> BaseException:
    """Return the exception that represents `run.stop`."""
    error: BaseException
    if run.stop == runs.TIMEOUT:
        error = timeout_error(run)
    else:
        from asyncio import CancelledError

        error = CancelledError(f"the job was stopped ({run.stop})")
    error.__cause__ = cause
    return error


def _stopped(run: Run, error: BaseException | None) -> None:
    if run.stop == runs.TIMEOUT:
        _record_failure(run, create_stop_error(run, error), run.retry_delay)
    elif run.stop == runs.CANCEL:
        _end(run, "cancelled")
    elif run.stop == LOST:
        _end(run, "again")  # The store will refuse it.
        log.warning("Job %s (%s) was taken over by another process; this run's outcome is void", run.id, run.task)
    else:
        ending = _end(run, "failed" if run.definition.rules.once else "again")
        ending.attempt = _attempt(run, "interrupted", "Interrupted", "its process was stopped")
        if ending.state == "failed":
            announce(run, "failed", error=ChildProcessError(str(ending.attempt)))
            log.error("Job %s (%s) failed: %s", run.id, run.task, ending.attempt)


def timeout_error(run: Run) -> TimeoutError:
    return TimeoutError(f"it ran past its timeout of {run.definition.timeout:g} s")


def _snooze(run: Run, snooze: Snooze) -> None:
    if snooze.hold == "key" and not run.definition.has_limits:
        return fail(run, ConfigError('Snooze(hold="key") needs a task with a rate or concurrency limit'))
    ending = _end(run, "again")
    ending.run_at, ending.counts_as = ending.finished_at + snooze.delay, "nothing"
    run.hold = snooze.hold and (snooze.hold, snooze.delay)


def fail(run: Run, error: BaseException, raised: BaseException | None = None) -> None:
    """`raised` is the exception whose traceback is stored, such as the group that contains `error`."""
    delay = None if isinstance(error, Abort) else run.definition.retry_delay(run.failures + 1, error)
    _record_failure(run, error, delay, raised)


def _record_failure(run: Run, error: BaseException, delay: float | None, raised: BaseException | None = None) -> None:
    ending = _end(run, "failed" if delay is None else "again")
    ending.counts_as = "failure"
    ending.run_at = None if delay is None else ending.finished_at + delay
    kind = type(error)
    name = f"{kind.__module__}.{kind.__qualname__}"
    ending.attempt = _attempt(run, "failed", name, _describe(error), _traceback(error if raised is None else raised))
    # Hooks come first: an error tracker keeps only the first report of an exception, and theirs knows the job.
    announce(run, "failed" if delay is None else "retrying", error=error)
    if delay is None:
        log.error("Job %s (%s) failed on attempt %d", run.id, run.task, run.attempts, exc_info=error)
    else:
        message = "Job %s (%s) failed on attempt %d, and is retried in %.1f s"
        log.warning(message, run.id, run.task, run.attempts, delay, exc_info=error)


def last_resort(run: Run, problem: BaseException) -> None:
    """Even describing the outcome has raised; the job must still end."""
    for member in run.batch or (run,):
        if member.ending is None:
            member.ending = runs.Ending(member.seq, member.claim, "failed", member.workplace.epoch + member.started)
            member.ending.error = f"{type(problem).__name__} while its outcome was being recorded"


def _end(run: Run, state: Any) -> runs.Ending:
    epoch = run.workplace.epoch
    run.ending = runs.Ending(run.seq, run.claim, state, epoch + run.started, epoch + run.finished)
    return run.ending


def _attempt(run: Run, outcome: Literal["failed", "interrupted"], kind: str, message: str, trace: str = "") -> Attempt:
    return Attempt(
        number=run.attempts,
        outcome=outcome,
        worker=run.workplace.worker,
        started_at=run.workplace.epoch + run.started,
        finished_at=run.workplace.epoch + run.finished,
        error_class=kind,
        message=message,
        traceback=trace,
    ).storable()


def announce(run: Run, event: str, **facts: Any) -> None:
    run.workplace.jobs.hooks.fire(event, JobEvent(event, run.id, run.task, run.queue, run.attempts, **facts))


def _describe(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "(its message cannot be shown)"


def _traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
