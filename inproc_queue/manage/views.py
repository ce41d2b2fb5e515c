"""Jobs, as they are shown."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from ..codec import encode, stored_text
from ..errors import JobNotFound
from ..job import Job
from ..snapshot import moment
from ..store.records import FINISHED, JobRow, State
from .console import Console
from .masking import READ_ERRORS, Masked
from .reasons import why_waiting

LONGEST_CALL = 300


class Brief(Struct):
    id: str
    state: State
    queue: str
    task: str
    priority: int
    attempts: int
    call: str
    """The arguments on one line."""
    error: str | None
    progress: Any
    stopping: bool
    worker: str | None
    created_at: datetime | None
    run_at: datetime | None
    expires_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def times(self) -> dict[str, datetime]:
        """Those that it has, by the words that label them."""
        times = {
            "Added": self.created_at,
            "Due": self.run_at,
            "Expires": None if self.attempts else self.expires_at,
            "Started": self.started_at,
            "Ended": self.finished_at,
        }
        return {label: at for label, at in times.items() if at}

    @property
    def milestone(self) -> str:
        """Which of its times matters in its state."""
        return "Ended" if self.finished_at else {"running": "Started", "scheduled": "Due"}.get(self.state, "Added")

    @property
    def when(self) -> datetime | None:
        return self.times.get(self.milestone)


class AttemptView(Struct):
    number: int
    outcome: str
    worker: str | None
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None = None
    traceback: str = ""


class LogView(Struct):
    attempt: int
    at: datetime | None
    level: str
    message: str


class Detail(Brief):
    args: list[Any] | None
    kwargs: dict[str, Any] | None
    parameters: list[str] | None
    """The names of the positional arguments; None if this app does not have the task."""
    result: Any
    waiting_because: list[str]
    history: list[AttemptView]
    logs: list[LogView]


def find(console: Console, job_id: str) -> Job[Any]:
    if job := console.jobs.get(job_id):
        return job
    raise JobNotFound(f"there is no job {job_id[:80]!r}; it may have been deleted or pruned")


def masked(console: Console, row: JobRow) -> Masked:
    return console.masked(row.task, _text(row.args))


def brief(console: Console, row: JobRow) -> Brief:
    return _brief(row, masked(console, row))


def detail(console: Console, job_id: str) -> Detail:
    job = find(console, job_id)
    row = job.row
    shown = masked(console, row)
    result = _mask_column(shown, row.result)  # First, so that its secrets are masked in the other fields.
    return Detail(
        **asdict(_brief(row, shown)),
        args=shown.args,
        kwargs=shown.kwargs,
        parameters=shown.names if row.task in console.jobs.definitions else None,
        result=result,
        waiting_because=[] if row.state in (*FINISHED, "running") else why_waiting(console, row),
        history=_history(job, shown),
        logs=[LogView(line.attempt, moment(line.at), line.level, shown.text(line.message)) for line in job.logs()],
    )


def call_text(masked: Masked) -> str:
    if masked.args is None or masked.kwargs is None:
        return "..."
    labels = [f"{name}=" for name in masked.names] + [""] * len(masked.args)
    pairs = [*zip(labels, masked.args, strict=False), *((f"{name}=", item) for name, item in masked.kwargs.items())]
    text = ", ".join(label + encode(value).decode() for label, value in pairs)
    return text if len(text) <= LONGEST_CALL else f"{text[:LONGEST_CALL]}..."


def _brief(row: JobRow, masked: Masked) -> Brief:
    return Brief(
        id=row.id,
        state=row.state,
        queue=row.queue,
        task=row.task,
        priority=-row.nice,
        attempts=row.attempts,
        call=call_text(masked),
        error=row.error and masked.text(row.error),
        progress=_mask_column(masked, row.progress),
        stopping=bool(row.stop),
        worker=row.worker,
        created_at=moment(row.created_at),
        run_at=moment(row.run_at),
        expires_at=moment(row.expires_at),
        started_at=moment(row.started_at),
        finished_at=moment(row.finished_at),
    )


def _history(job: Job[Any], masked: Masked) -> list[AttemptView]:
    try:
        errors = job.errors
    except (msgspec.MsgspecError, ValueError):
        errors = []
    history = [
        AttemptView(
            number=attempt.number,
            outcome=attempt.outcome,
            worker=attempt.worker,
            started_at=moment(attempt.started_at),
            finished_at=moment(attempt.finished_at),
            error=masked.text(str(attempt)),
            traceback=masked.text(attempt.traceback),
        )
        for attempt in errors
    ]
    is_unlisted = job.attempts > (history[-1].number if history else 0)
    if is_unlisted and job.state in ("running", "succeeded", "cancelled"):
        history.append(AttemptView(job.attempts, job.state, job.worker, job.started_at, job.finished_at))
    return history


# A damaged row is the one that an operator most needs to see, and to delete.
def _text(column: msgspec.Raw) -> str | None:
    try:
        return stored_text(column)
    except (msgspec.MsgspecError, ValueError):
        return None


def _mask_column(masked: Masked, column: msgspec.Raw) -> Any:
    try:
        return masked.mask_stored_value(_text(column) or "null")
    except READ_ERRORS:
        return "(cannot be read)"
