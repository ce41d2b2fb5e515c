"""Workers in other languages: what they report of their runs, by heartbeat and at the finish."""

import msgspec
from msgspec import Struct

from .. import checks
from ..context import LARGEST_PROGRESS
from ..errors import ClaimLost, ConfigError
from ..store import journal, processes, runs
from ..store.processes import LEASE
from .console import Console
from .remote_endings import TIMEOUT_ERROR_CLASS, Failure, end, failed, unreported
from .remote_workers import process_id, renew

_NOTHING = msgspec.Raw(b"null")


class Running(Struct, forbid_unknown_fields=True):
    id: str
    claim: int
    progress: msgspec.Raw = _NOTHING


class Heartbeat(Struct, forbid_unknown_fields=True):
    jobs: list[Running]


class Orders(Struct):
    cancelled: list[str]
    """Stop these, then finish them."""
    lost: list[str]
    """Stop these; nothing more will be accepted for them."""


class Finish(Struct, forbid_unknown_fields=True):
    id: str
    claim: int
    result: msgspec.Raw = _NOTHING
    error: Failure | str | None = None
    retry: bool = True
    snooze: float | None = None


class Finished(Struct):
    state: str


def heartbeat(console: Console, worker: str, beat: Heartbeat) -> Orders:
    database, process = console.jobs.database, process_id(worker)
    listed = {(job.id, job.claim): job for job in beat.jobs}
    texts = {key: _text("progress", job.progress, LARGEST_PROGRESS) for key, job in listed.items()}
    renew(console, process)
    kept, now = [], database.now()
    for job in database.read(runs.held_by, [process]):
        task = console.jobs.definitions.get(job.task)
        if task and task.timeout and job.started_at + task.timeout < now:
            end(console, job, failed(console, job, Failure(processes.TIMED_OUT, TIMEOUT_ERROR_CLASS), may_retry=True))
        elif (job.id, job.claim) in listed:
            kept.append(job)
        elif job.started_at + LEASE < now:
            end(console, job, unreported(job, now))
    reports = [journal.Progress(job.seq, job.claim, text) for job in kept if (text := texts[job.id, job.claim])]
    database.write(journal.save_progress, reports)
    lost = listed.keys() - {(job.id, job.claim) for job in kept}
    return Orders([job.id for job in kept if job.stop == runs.CANCEL], sorted(job for job, _ in lost))


def finish(console: Console, worker: str, report: Finish) -> Finished:
    database = console.jobs.database
    if (report.result != _NOTHING) + (report.error is not None) + (report.snooze is not None) > 1:
        raise ConfigError("give only one of result, error and snooze")
    held = database.read(runs.held_by, [process_id(worker)])
    job = next((job for job in held if (job.id, job.claim) == (report.id, report.claim)), None)
    state = end(console, job, _reported(console, job, report)) if job else None
    if state is None:
        raise ClaimLost(f"worker {worker!r} does not hold job {report.id[:80]!r} under that claim")
    return Finished("scheduled" if state == "blocked" else state)


def _text(what: str, value: msgspec.Raw, limit: int) -> str | None:
    if len(value) > limit:
        raise ConfigError(f"the {what} is larger than the limit of {limit:,} bytes")
    try:
        return None if msgspec.json.decode(value) is None else bytes(value).decode()
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise ConfigError(f"the {what} cannot be stored: {error}") from None


def _reported(console: Console, job: runs.Held, report: Finish) -> runs.Ending:
    if report.error is not None:
        failure = Failure(report.error) if isinstance(report.error, str) else report.error
        return failed(console, job, failure, may_retry=report.retry)
    now = console.jobs.database.now()
    if report.snooze is not None:
        run_at = now + checks.seconds("snooze", report.snooze)
        return runs.Ending(job.seq, job.claim, "again", job.started_at, now, run_at=run_at, counts_as="nothing")
    result = _text("result", report.result, console.jobs.max_size)
    return runs.Ending(job.seq, job.claim, "succeeded", job.started_at, now, result=result)
