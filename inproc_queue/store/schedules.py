"""Schedules. One transaction advances a schedule and stores its job, so each slot fires once, with no leader."""

import logging
from collections.abc import Collection, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..checks import storable
from ..timing import Timing
from . import bell, enqueue
from .records import BATCH, Draft, Plan, new_id
from .session import Session, encode

log = logging.getLogger("inproc_queue")


class Template(Struct):
    plan: Plan
    args: str
    slot: str | None
    rate: str | None
    gate: str | None


class Definition(Struct):
    name: str
    task: str
    timing: str
    template: str

    @classmethod
    def of(cls, name: str, timing: Timing, job: Draft) -> "Definition":
        template = Template(job.plan, job.args, job.slot, job.rate, job.gate)
        return cls(name, job.plan.task, encode(timing).decode(), encode(template).decode())


class ScheduleRow(Struct, array_like=True):
    name: str
    task: str
    timing: str
    template: str
    declared_by: str | None
    paused: bool
    runs: int
    next_at: float | None
    last_at: float | None
    last_job: str | None
    declarer_alive: bool
    last_job_unfinished: bool

    def when(self) -> Timing:
        return msgspec.json.decode(self.timing, type=Timing)

    def draft(self) -> Draft:
        job = msgspec.json.decode(self.template, type=Template)
        return Draft(new_id(), job.plan, job.args, job.slot, job.rate, job.gate)


class _Advance(Struct):
    name: str
    next_at: float | None
    fired: int
    last_at: float | None
    last_job: str | None


_SELECT = """
    SELECT s.*, (SELECT 1 FROM ipq_processes WHERE id = declared_by) IS NOT NULL AS declarer_alive,
           coalesce((SELECT finished_at FROM ipq_jobs WHERE id = last_job), 1) = 0 AS last_job_unfinished
    FROM ipq_schedules AS s"""
_FIRED_HERE = "paused = 0 AND (declared_by IS NULL OR name IN :declared)"


def get(session: Session, names: Collection[str]) -> list[ScheduleRow]:
    return session.fetch(ScheduleRow, f"{_SELECT} WHERE name IN :names", names=names)


def page(session: Session, limit: int, offset: int) -> list[ScheduleRow]:
    return session.fetch(ScheduleRow, f"{_SELECT} ORDER BY name LIMIT :most OFFSET :skip", most=limit, skip=offset)


def put(tx: Session, definition: Definition, declared_by: str | None = None) -> None:
    """Add or change a schedule. It keeps its next slot and its count of runs unless its timing has changed."""
    timing = msgspec.json.decode(definition.timing, type=Timing)
    for row in get(tx, [definition.name]) if timing.every else ():
        # A stored interval may have a time zone, which has no effect. Its removal must not reset `runs`.
        if replace(row.when(), timezone=timing.timezone) == timing:
            tx.execute("UPDATE ipq_schedules SET timing = @timing FROM {rows} WHERE name = @name", [definition])
    tx.execute(
        """INSERT INTO ipq_schedules (name, task, timing, template, declared_by, next_at, next_run_computed_at)
           SELECT @name, @task, @timing, @template, :declared_by, :first, :now FROM {rows} WHERE true
           ON CONFLICT (name) DO UPDATE SET
               task = excluded.task, template = excluded.template, declared_by = excluded.declared_by,
               timing = excluded.timing,
               runs = CASE WHEN ipq_schedules.timing = excluded.timing THEN ipq_schedules.runs ELSE 0 END,
               next_at = CASE WHEN ipq_schedules.timing = excluded.timing THEN ipq_schedules.next_at
                              ELSE excluded.next_at END,
               next_run_computed_at = CASE WHEN ipq_schedules.timing = excluded.timing
                                           THEN ipq_schedules.next_run_computed_at ELSE :now END""",
        [definition],
        declared_by=declared_by,
        first=timing.first(now := tx.now()),
        now=now,
    )
    tx.ring(bell.SCHEDULES)


def undeclared(session: Session, definitions: Sequence[Definition]) -> list[Definition]:
    """Those of the schedules in this process's code for which no live process answers.

    While two releases overlap, the one that came first keeps its definition until it leaves.
    """
    taken = {row.name for row in get(session, [d.name for d in definitions]) if row.declarer_alive}
    return [definition for definition in definitions if definition.name not in taken]


def declare(tx: Session, definitions: Sequence[Definition], process: str) -> list[Definition]:
    taken = undeclared(tx, definitions)
    for definition in taken:
        put(tx, definition, process)
    return taken


def remove(tx: Session, name: str) -> bool:
    return tx.execute("DELETE FROM ipq_schedules WHERE name = :name", name=name) > 0


def list_errors(session: Session) -> list[str]:
    """Describe up to ten schedules that the scheduler paused because it could not fire them."""
    return session.column("SELECT error AS item FROM ipq_schedules WHERE error IS NOT NULL ORDER BY name LIMIT 10")


def set_paused(tx: Session, row: ScheduleRow, paused: bool, error: str | None = None) -> None:
    """Occurrences during a pause are skipped. `error` is why the scheduler, rather than an operator, pauses it."""
    next_at, now = row.next_at, tx.now()
    if row.paused and not paused and next_at is not None:
        next_at = row.when().first_after(next_at, now)
    tx.execute(
        """UPDATE ipq_schedules SET paused = :paused, next_at = :next_at, error = :error,
               next_run_computed_at = CASE WHEN next_at = :next_at THEN next_run_computed_at ELSE :now END
           WHERE name = :name""",
        paused=int(paused),
        error=error,
        now=now,
        next_at=next_at,
        name=row.name,
    )
    tx.ring(bell.SCHEDULES)


def run_now(tx: Session, row: ScheduleRow) -> Draft:
    draft = row.draft()
    if row.last_job and row.last_job_unfinished and not row.when().overlap:
        draft.id, draft.duplicate = row.last_job, True
        return draft
    enqueue.store(tx, [draft])
    now = tx.now()
    _advance(tx, [_Advance(row.name, row.next_at, fired=0, last_at=now, last_job=draft.id)], now)
    return draft


def next_due(session: Session, declared: Collection[str]) -> float | None:
    due: float | None = session.value(
        f"SELECT next_at FROM ipq_schedules WHERE next_at IS NOT NULL AND {_FIRED_HERE} ORDER BY next_at LIMIT 1",
        declared=declared,
    )
    return due


def fire_due(tx: Session, declared: Collection[str]) -> list[Draft]:
    now = tx.now()
    due = tx.fetch(
        ScheduleRow,
        f"{_SELECT} WHERE next_at <= :now AND {_FIRED_HERE} ORDER BY next_at LIMIT :most",
        declared=declared,
        now=now,
        most=BATCH // 5,
    )
    firings = []
    for row in due:
        assert row.next_at is not None
        try:
            slots, next_at = row.when().catch_up(row.next_at, now, row.runs, busy=row.last_job_unfinished)
            firings.append((row.name, next_at, slots, [row.draft() for _ in slots]))
        except (ValueError, LookupError, OSError, msgspec.MsgspecError) as error:
            # It would stay first in line, and stop all the others. This host may lack its time zone.
            log.error("Schedule %r cannot be fired, and is paused: %r", row.name, error)
            set_paused(tx, row, True, storable(f"schedule {row.name!r} cannot be fired, and is paused: {error}", 500))
    if drafts := [draft for *_, fired in firings for draft in fired]:
        enqueue.store(tx, drafts)  # Only now are their ids certain: deduplication may change them.
    advances = [
        _Advance(name, next_at, len(fired), slots[-1] if fired else None, fired[-1].id if fired else None)
        for name, next_at, slots, fired in firings
    ]
    _advance(tx, advances, now)
    return drafts


def _advance(tx: Session, advances: list[_Advance], now: float) -> None:
    """`now` is the time from which `advances` were computed. The clock may have stepped since."""
    tx.execute(
        """UPDATE ipq_schedules SET next_at = @next_at, runs = runs + @fired,
               last_at = coalesce(@last_at, last_at), last_job = coalesce(@last_job, last_job),
               next_run_computed_at = CASE WHEN next_at = @next_at THEN next_run_computed_at ELSE :now END
           FROM {rows} WHERE ipq_schedules.name = @name""",
        advances,
        now=now,
    )
