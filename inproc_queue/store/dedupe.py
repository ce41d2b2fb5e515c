"""Deduplication: which new jobs are really an existing one."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from . import aliases, waiting
from .queries import ARGS
from .records import GATED, Draft, State
from .session import Session


class _Holder(Struct, array_like=True):
    """A job that holds a key: it is unfinished, or its throttle is still running."""

    id: str
    state: State
    dedupe: str
    queue: str
    nice: int
    created_at: float
    args: str
    gate: str | None
    unfinished: bool
    unstarted: bool
    throttling: bool
    draft: Draft | None = None


class _Replacement(Struct):
    id: str
    args: str
    slot: str | None
    rate: str | None
    gate: str | None
    run_at: float | None
    delay_started_at: float | None


class Merge:
    """What duplicates change in stored jobs: the arguments of those that have not started, and their aliases."""

    def __init__(self) -> None:
        self.replacements: dict[str, _Replacement] = {}
        self.former_gates: set[str] = set()
        self.aliases: list[aliases.Alias] = []

    def apply(self, tx: Session) -> None:
        tx.execute(
            """UPDATE ipq_jobs SET args = @args, slot = @slot, rate = @rate, gate = @gate,
                   state = CASE WHEN @run_at IS NULL AND gate = @gate THEN state ELSE 'blocked' END,
                   tier = CASE WHEN @gate IS NULL THEN tier ELSE :gated END,
                   expires_at = expires_at + coalesce(@run_at - coalesce(run_at, created_at), 0),
                   run_at = coalesce(@run_at, run_at),
                   delay_started_at = CASE WHEN @run_at IS NULL THEN delay_started_at ELSE @delay_started_at END
               FROM {rows} WHERE ipq_jobs.id = @id""",
            list(self.replacements.values()),
            gated=GATED,
        )
        waiting.place(tx, self.replacements.keys())
        waiting.offer(tx, self.former_gates)
        aliases.insert_aliases(tx, self.aliases)


def resolve(tx: Session, drafts: Sequence[Draft]) -> tuple[list[Draft], Merge]:
    """Return the drafts to insert. Each of the others is changed to describe the job that it duplicates."""
    merge = Merge()
    holders = _holders(tx, {draft.plan.dedupe.key for draft in drafts if draft.plan.dedupe})
    new = []
    for draft in drafts:
        if rule := draft.plan.dedupe:
            same_key = holders.setdefault(rule.key, [])
            if holder := _standing_in(rule.mode, same_key):
                if draft.is_deferred:
                    merge.aliases.append(aliases.Alias(draft.id, holder.id))
                _convert_to_duplicate(draft, holder)
                if rule.mode in ("debounce", "keep_latest"):
                    _replace_arguments(draft, holder, merge, tx.now() if rule.mode == "debounce" else None)
                else:
                    draft.args = holder.draft.args if holder.draft else holder.args
                continue
            if rule.mode == "keep_latest" and (started := [other.id for other in same_key if other.unfinished]):
                draft.after = tuple(started)
                draft.plan = replace(draft.plan, lenient=True)
            throttling = rule.mode == "throttle"
            fields = (draft.plan.queue, -draft.plan.priority, tx.now(), draft.args, draft.gate)
            same_key.append(_Holder(draft.id, "ready", rule.key, *fields, True, True, throttling, draft))
        new.append(draft)
    return new, merge


def _standing_in(mode: str, holders: list[_Holder]) -> _Holder | None:
    for holder in reversed(holders):
        if {"unfinished": holder.unfinished, "throttle": holder.throttling}.get(mode, holder.unstarted):
            return holder
    return None


def _convert_to_duplicate(draft: Draft, holder: _Holder) -> None:
    """The existing job keeps its queue and priority, whatever `draft` requested."""
    draft.id, draft.state, draft.created_at, draft.duplicate = holder.id, holder.state, holder.created_at, True
    if draft.gate:  # It begins with the queue's name.
        draft.gate = holder.queue + draft.gate.removeprefix(draft.plan.queue)
    draft.plan = replace(draft.plan, queue=holder.queue, priority=-holder.nice)


def _replace_arguments(draft: Draft, holder: _Holder, merge: Merge, debounced_at: float | None) -> None:
    """Give `holder` the arguments of `draft`. With `debounced_at`, also restart its delay at that time."""
    if first := holder.draft:
        first.args, first.slot, first.rate, first.gate = draft.args, draft.slot, draft.rate, draft.gate
        return
    run_at = debounced_at and max(debounced_at + draft.plan.delay, draft.plan.run_at or 0)
    delay_started_at = None if run_at == draft.plan.run_at else debounced_at
    merge.replacements[holder.id] = _Replacement(
        holder.id, draft.args, draft.slot, draft.rate, draft.gate, run_at, delay_started_at
    )
    if holder.gate:
        merge.former_gates.add(holder.gate)


def _holders(tx: Session, keys: set[str]) -> dict[str, list[_Holder]]:
    if not keys:
        return {}
    found = tx.fetch(
        _Holder,
        f"""SELECT id, state, dedupe, queue, nice, created_at, {ARGS} AS args, gate,
                  finished_at = 0 AS unfinished,
                  finished_at = 0 AND started_at IS NULL AS unstarted,
                  coalesce(dedupe_until, 0) > :now AND +state <> 'cancelled' AS throttling
           FROM ipq_jobs AS j WHERE seq AMONG [
               SELECT seq FROM ipq_jobs WHERE dedupe IN :keys AND finished_at = 0
               UNION SELECT seq FROM ipq_jobs WHERE dedupe IN :keys AND dedupe_until > :now]
           ORDER BY seq + 0 {{for_update}}""",
        keys=keys,
    )
    holders: dict[str, list[_Holder]] = {}
    for holder in found:
        holders.setdefault(holder.dedupe, []).append(holder)
    return holders
