"""Acting on one job, on all that match a filter, or on a queue."""

import math
import re
from collections.abc import Iterator

from msgspec import Struct

from .. import checks
from ..errors import ConfigError, QueueError
from ..policies import Rate
from ..selection import Progress, Selection
from ..store import browsing
from ..store.records import BATCH, CLOCK_TOLERANCE_SECONDS, FINISHED, State
from ..store.session import Session
from .console import Console
from .searching import START, Filter, Walk
from .views import find

WAITING: tuple[State, ...] = ("blocked", "scheduled", "ready")
"""In the order that a queue is emptied: a blocked job would fail if what it waits for went first."""


class Action(Struct, frozen=True):
    name: str
    """As a path or a command spells it."""
    label: str
    done: str
    applies_to: tuple[State, ...]
    is_destructive: bool = False
    """Whether to ask before taking it on many jobs."""

    @property
    def method(self) -> str:
        """Its name on a Job, and on a Selection."""
        return self.name.replace("-", "_")

    @property
    def verb(self) -> str:
        return self.name.removesuffix("-now")


ACTIONS = {
    action.name: action
    for action in (
        Action("retry", "Retry", "Retried", ("failed", "cancelled")),
        Action("run-now", "Run now", "Released", ("scheduled",)),
        Action("cancel", "Cancel", "Cancelled", (*WAITING, "running"), is_destructive=True),
        Action("delete", "Delete", "Deleted", (*WAITING, *FINISHED), is_destructive=True),
    )
}


class WrongState(QueueError):
    """The action does not apply to the job as it is now."""


class Bulk(Filter, kw_only=True):
    all: bool = False
    """Must be set to act without any filter."""
    cursor: str | None = None


class Limits(Struct, forbid_unknown_fields=True):
    concurrency: int | None = None
    rate: int | None = None
    per: float | None = None


class Done(Struct):
    changed: int
    next: str | None = None
    """The cursor to go on with, if time ran out."""


def named(name: str) -> Action:
    return ACTIONS[checks.choice("the action", name, ACTIONS)]


def on_one(console: Console, action: Action, job_id: str) -> Done:
    job = find(console, job_id)
    if not getattr(job, action.method)():
        if action.name == "retry" and job.state in action.applies_to:
            raise WrongState(
                f"cannot retry job {job.id}: an unfinished job has the same dedupe key, "
                "or a dependency has failed, or was cancelled or deleted"
            )
        raise WrongState(f"cannot {action.verb} job {job.id} now: its state is {job.state}")
    console.forget()
    return Done(1)


def on_all(
    console: Console, action: Action, bulk: Bulk, seconds: float = math.inf, progress: Progress | None = None
) -> Done:
    if not (bulk.all or any(getattr(bulk, field) for field in Filter.__struct_fields__)):
        raise ConfigError(f"say which jobs to {action.verb}: give a state, queue, task, search or group, or else all")
    matches = _Matches(console, bulk, seconds)
    changed = getattr(matches, action.method)(progress)
    if not matches.cursor:
        console.forget()
    return Done(changed, matches.cursor)


def empty_queue(
    console: Console, queue: str, cursor: str | None, seconds: float = math.inf, progress: Progress | None = None
) -> Done:
    """Delete the jobs that wait in a queue. The cursor begins with the state that is being emptied."""
    first_state, _, state_cursor = (cursor or WAITING[0]).partition(".")
    state_cursor = state_cursor or _format_cursor(START, console.jobs.database.now())
    _, started_at = _parse_cursor(state_cursor)
    deleted_count = 0
    for state in WAITING[WAITING.index(checks.choice("the cursor's state", first_state, WAITING)) :]:
        bulk = Bulk(state=state, queue=queue, cursor=state_cursor)
        done = on_all(console, ACTIONS["delete"], bulk, seconds, progress)
        deleted_count += done.changed
        if done.next:
            return Done(deleted_count, f"{state}.{done.next}")
        state_cursor = _format_cursor(START, started_at)
    return Done(deleted_count)


def set_limits(console: Console, queue: str, limits: Limits) -> None:
    if limits.rate is None and limits.per is not None:
        raise ConfigError("per needs a rate: how many jobs may start in that time")
    rate = None if limits.rate is None else Rate(limits.rate, 1.0 if limits.per is None else limits.per)
    console.jobs.limit(queue, concurrency=limits.concurrency, rate=rate)


def _format_cursor(before_seq: int, started_at: float) -> str:
    return f"{before_seq}-{int(started_at * 1e6)}"


def _parse_cursor(cursor: str) -> tuple[int, float]:
    match = re.fullmatch(r"([0-9]{1,19})-([0-9]{1,18})", cursor)
    if not match or int(match[1]) > START:
        raise ConfigError(f"cursor must be the `next` of an earlier answer, not {cursor!r:.80}")
    return int(match[1]), int(match[2]) / 1e6


class _Matches(Selection):
    """A selection that also searches, and that stops when its time is up."""

    def __init__(self, console: Console, bulk: Bulk, seconds: float) -> None:
        before, self._began = START, console.jobs.database.now()
        if bulk.cursor is not None:
            before, self._began = _parse_cursor(bulk.cursor)
        self._walk, self._seconds = Walk(console, bulk, before), seconds
        super().__init__(console.jobs, self._walk.where.state, bulk.task, bulk.queue)

    @property
    def cursor(self) -> str | None:
        return _format_cursor(self._walk.before, self._began) if self._walk.before else None

    def filter_jobs(self, tx: Session, seqs: list[int]) -> list[str]:
        return [hit.id for hit in self._walk.fetch_matches(tx, seqs) if not self._is_enqueued_later(hit)]

    def batches(self, *, newest_first: bool) -> Iterator[list[str]]:
        """The cursor always moves from the newest job to the oldest."""
        for hits in self._walk.batches(BATCH, self._seconds):
            if ids := [hit.id for hit in hits if not self._is_enqueued_later(hit)]:
                yield ids

    def _is_enqueued_later(self, hit: browsing.Hit) -> bool:
        """SQLite reuses the `seq` of deleted rows, so only `created_at` shows that a job is newer than the action.

        A `created_at` in the future is from before the clock stepped back.
        """
        return self._began < hit.created_at <= self._jobs.database.now() + CLOCK_TOLERANCE_SECONDS
