"""What a job looked like when it was enqueued or last read."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from .codec import PLAIN, encode, stored_text
from .serialization.stored_arguments import parse_arguments
from .store import runs
from .store.records import FINISHED, Attempt, Draft, JobRow, State

_NULL = msgspec.Raw(b"null")


def moment(timestamp: float | None) -> datetime | None:
    return datetime.fromtimestamp(timestamp, UTC) if timestamp else None


class Snapshot:
    __slots__ = ("_source",)

    _source: JobRow | Draft
    """Most new jobs are never looked at, so `enqueue` leaves its draft here and makes no row."""

    @property
    def row(self) -> JobRow:
        """The snapshot in the store's own terms."""
        return self._source if isinstance(self._source, JobRow) else _new_row(self._source)

    @property
    def id(self) -> str:
        return self._source.id

    @property
    def state(self) -> State:
        return self._source.state

    @property
    def finished(self) -> bool:
        return self.state in FINISHED

    @property
    def task(self) -> str:
        return self.row.task

    @property
    def queue(self) -> str:
        return self.row.queue

    @property
    def priority(self) -> int:
        return -self.row.nice

    @property
    def args(self) -> list[Any]:
        """The positional arguments, as plain JSON values. A pydantic secret is masked."""
        return parse_arguments(stored_text(self.row.args) or "").to_plain_json()[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        return parse_arguments(stored_text(self.row.args) or "").to_plain_json()[1]

    @property
    def attempts(self) -> int:
        """How often it has started, not counting snoozes."""
        return self.row.attempts

    @property
    def errors(self) -> list[Attempt]:
        """Every attempt that did not succeed, oldest first."""
        return msgspec.json.Decoder(Attempt).decode_lines(stored_text(self.row.history) or "")

    @property
    def error(self) -> str | None:
        """Why it failed or was cancelled, or why it is being retried."""
        return self.row.error

    @property
    def progress(self) -> Any:
        return PLAIN.decode(stored_text(self.row.progress) or "null")

    @property
    def overdue(self) -> bool:
        """It has timed out or been cancelled, but is still running."""
        return self.row.stop in (runs.CANCEL, runs.TIMEOUT, runs.LAST_TIMEOUT)

    @property
    def worker(self) -> str | None:
        return self.row.worker

    @property
    def created_at(self) -> datetime | None:
        return moment(self.row.created_at)

    @property
    def run_at(self) -> datetime | None:
        return moment(self.row.run_at)

    @property
    def started_at(self) -> datetime | None:
        return moment(self.row.started_at)

    @property
    def finished_at(self) -> datetime | None:
        return moment(self.row.finished_at)


def _new_row(draft: Draft) -> JobRow:
    plan = draft.plan
    return JobRow(
        seq=0,
        id=draft.id,
        state=draft.state,
        queue=plan.queue,
        task=plan.task,
        nice=-plan.priority,
        created_at=draft.created_at,
        run_at=plan.run_at or (draft.created_at + plan.delay if draft.created_at and plan.delay else None),
        expires_at=None,
        started_at=None,
        finished_at=0,
        attempts=0,
        crashes=0,
        worker=None,
        stop=None,
        pending=bool(draft.after),
        slot=draft.slot,
        rate=draft.rate,
        gate=draft.gate,
        error=None,
        meta=draft.meta,
        progress=_NULL,
        args=msgspec.Raw(encode(draft.args)),
        result=_NULL,
        history=_NULL,
    )
