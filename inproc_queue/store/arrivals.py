"""Jobs that concern other jobs, enqueued inside a PostgreSQL transaction of the app's.

Deduplicating a job or making it wait for others takes locks, which the app would hold until it commits while
workers wait. So its transaction only adds rows: an arrival, and a blocked placeholder that makes the job visible.
After the commit the dispatcher replaces the placeholder by storing the job in the ordinary way.
"""

from collections.abc import Collection, Sequence
from copy import copy

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..errors import JobNotFound
from . import aliases, bell, dedupe, endings, enqueue, flows
from .records import BATCH, Draft
from .session import Session, encode


class _Arrival(Struct, array_like=True):
    job: str | None
    """None if the caller was given an existing job, to which this one only passes its arguments."""
    dedupe: str | None
    draft: str


class _Landed(Struct, array_like=True):
    seq: int
    job: str | None
    draft: str
    state: str | None
    untouched: bool | None
    linked: bool | None
    nice: int | None
    run_at: float | None
    delay_started_at: float | None


class _Delay(Struct):
    job: str
    delay_started_at: float


def concerns_others(drafts: Sequence[Draft]) -> bool:
    return any(draft.after or draft.plan.dedupe or draft.plan.discard_over for draft in drafts)


def announce(guest: Session, drafts: Sequence[Draft]) -> None:
    """Write the jobs on a session whose reads lock nothing. Those that are duplicates already take other ids."""
    asked = [replace(draft, after=tuple(_dependencies(draft))) for draft in drafts]
    if missing := _missing(guest, asked):
        raise JobNotFound(f"cannot wait for job {min(missing)}: it is deleted, pruned or not yet committed")
    new, _ = dedupe.resolve(guest, drafts)
    arrivals = []
    for draft, original in zip(drafts, asked, strict=True):
        rule = draft.plan.dedupe
        if not draft.duplicate or (rule and rule.mode in ("debounce", "keep_latest")):
            job = None if draft.duplicate else draft.id
            arrivals.append(_Arrival(job, rule.key if rule else None, encode(original).decode()))
    # In this order, an enqueue that is interrupted half way leaves no job.
    for start in range(0, len(arrivals), BATCH):
        guest.execute(
            "INSERT INTO ipq_arrivals (job, dedupe, draft) SELECT @job, @dedupe, @draft FROM {rows}",
            arrivals[start : start + BATCH],
        )
    _hold_places(guest, new)
    guest.ring(bell.TIMERS)


def store_after(tx: Session, drafts: Sequence[Draft]) -> None:
    """Store jobs, behind any arrivals with the same dedupe keys: the newest arguments must win."""
    keys = {draft.plan.dedupe.key for draft in drafts if draft.plan.dedupe}
    while keys and _admit(tx, "a.dedupe IN :among", keys):
        pass
    enqueue.store(tx, drafts)


def admit(tx: Session) -> None:
    """Store a batch of the oldest arrivals."""
    _admit(tx, "true", ())


def admit_jobs(tx: Session, ids: Collection[str]) -> None:
    """See to it that none of these jobs is a mere placeholder."""
    while _admit(tx, "job IN :among", ids):
        pass


def _admit(tx: Session, condition: str, among: Collection[str]) -> bool:
    """Store a batch of the arrivals that meet the condition; say whether there was any."""
    landed = tx.fetch(
        _Landed,
        f"""SELECT a.seq, job, draft, state, state = 'blocked' AND pending = 1 AS untouched, linked, nice, run_at,
                   delay_started_at
            FROM ipq_arrivals AS a LEFT JOIN ipq_jobs ON id = job
            WHERE {condition} ORDER BY a.seq LIMIT :most""",
        among=among,
        most=BATCH // 5,
    )
    if not landed:
        return False
    tx.execute("DELETE FROM ipq_arrivals WHERE seq IN :seqs", seqs=[row.seq for row in landed])
    pairs = [(row, _draft(row)) for row in landed if row.job is None or row.state]
    missing = _missing(tx, [draft for _, draft in pairs])
    wanted = []
    for row, draft in pairs:
        gone = missing.intersection(draft.after)
        draft.after = tuple(job for job in _dependencies(draft) if job not in gone)
        if gone and not draft.plan.lenient:
            endings.close(tx, [draft.id], "failed", f"DependencyFailed: job {min(gone)} was deleted")
        elif row.job is None or row.untouched:
            wanted.append(draft)
            continue
        if row.job:
            _prepare_for_retry(tx, draft)
    _replace_placeholders(tx, wanted, {row.job for row in landed if row.job})
    tx.execute(
        "UPDATE ipq_jobs SET delay_started_at = @delay_started_at FROM {rows} WHERE ipq_jobs.id = @job",
        [_Delay(row.job, row.delay_started_at) for row in landed if row.job and row.delay_started_at],
    )
    tx.execute("UPDATE ipq_jobs SET linked = 1 WHERE id IN :ids", ids=[row.job for row in landed if row.linked])
    return True


def _draft(row: _Landed) -> Draft:
    """With whatever an operator has done to its placeholder meanwhile."""
    draft = msgspec.json.decode(row.draft, type=Draft)
    draft.is_deferred = False  # A duplicate's placeholder is kept, so its id needs no alias.
    if row.nice is not None:
        draft.plan = replace(draft.plan, priority=-row.nice, delay=0.0, run_at=row.run_at)
    return draft


def _replace_placeholders(tx: Session, drafts: list[Draft], promised: set[str]) -> None:
    by_id = {draft.id: draft for draft in drafts}
    requested = {job: copy(draft) for job, draft in by_id.items()}
    for draft in drafts:
        draft.after = tuple(by_id.get(job, job) for job in _dependencies(draft))  # These follow a change of id.
    tx.execute("DELETE FROM ipq_jobs WHERE id IN :ids", ids=by_id.keys())
    enqueue.store(tx, drafts)
    duplicates = [  # Two transactions each took the key, unseen by the other.
        replace(requested[job], plan=replace(requested[job].plan, dedupe=None))
        for job, draft in by_id.items()
        if draft.duplicate and job in promised
    ]
    _hold_places(tx, duplicates)
    for duplicate in duplicates:
        flows.close_duplicate(tx, duplicate.id, by_id[duplicate.id].id)
        _prepare_for_retry(tx, duplicate)


def _prepare_for_retry(tx: Session, draft: Draft) -> None:
    """Give a placeholder that has ended the limits and dependencies that it lacks."""
    keys = "UPDATE ipq_jobs SET slot = :slot, gate = :gate WHERE id = :id"
    tx.execute(keys, id=draft.id, slot=draft.slot, gate=draft.gate)
    flows.link(tx, [draft])


def _hold_places(session: Session, drafts: Sequence[Draft]) -> None:
    """A job that waits, but has no edge, stays blocked."""
    if drafts:
        enqueue.insert(session, [replace(draft, after=(draft.id,), slot=None, gate=None) for draft in drafts])
    for draft in drafts:
        draft.state, draft.created_at = "blocked", session.now()


def _dependencies(draft: Draft) -> list[str]:
    return [job if isinstance(job, str) else job.id for job in draft.after]


def _missing(session: Session, drafts: Sequence[Draft]) -> set[str]:
    ids = {job for draft in drafts for job in _dependencies(draft)}
    missing = ids and ids - set(session.column("SELECT id AS item FROM ipq_jobs WHERE id IN :ids", ids=ids))
    return missing and missing - aliases.resolve_aliases(session, missing).keys()
