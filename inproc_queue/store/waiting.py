"""Where an unfinished job waits: for its time, behind its gate, or in the ready line.

Jobs with the same queue, task and limit keys form a gate. They wait as `blocked`, and only the first of each
gate stands in the ready line; when it is claimed, the next joins at the back, so keys take turns. A gate whose
limit is reached is parked instead. So every gate that has waiting jobs has either a ready job or a parked row.
"""

import math
from collections.abc import Collection
from itertools import chain, takewhile, zip_longest
from operator import attrgetter

from msgspec import Struct

from . import bell
from .claims import Candidate
from .records import BATCH, GATED, is_keyed
from .session import Session


class Parked(Struct):
    gate: str
    slot: str | None
    wake_at: float | None


class _Gate(Struct):
    gate: str


class _Next(Candidate):
    tier: int
    nice: int
    turn: int


class _Placed(Struct, array_like=True):
    state: str
    gate: str | None


def place(tx: Session, ids: Collection[str]) -> None:
    """Move blocked jobs that no dependency holds to where they now belong."""
    if not ids:
        return
    tx.execute(
        """UPDATE ipq_jobs SET state = CASE WHEN run_at > :now THEN 'scheduled' ELSE 'ready' END
           WHERE id IN :ids AND +state = 'blocked' AND pending = 0 AND (gate IS NULL OR run_at > :now) {prepare}""",
        ids=ids,
    )
    placed = tx.fetch(_Placed, "SELECT DISTINCT state, gate FROM ipq_jobs WHERE id IN :ids {prepare}", ids=ids)
    if any(job.state == "ready" for job in placed):
        tx.ring(bell.WORK)
    if any(job.state == "scheduled" for job in placed):
        tx.ring(bell.TIMERS)
    offer(tx, {job.gate for job in placed if job.gate})


def offer(tx: Session, gates: Collection[str]) -> None:
    """Send the first job of each open gate to the ready line, unless one as urgent is there already.

    A LIFO job, whose `turn` is negative, keeps it, and so precedes the jobs of other gates that share its limit.
    """
    if tx.execute(
        """UPDATE ipq_jobs
           SET state = 'ready', turn = CASE WHEN turn < 0 THEN turn ELSE CAST(:now * 1000000 AS BIGINT) END
           WHERE seq AMONG [
               SELECT first.seq FROM {rows} CROSS JOIN ipq_jobs AS first
               WHERE first.seq = (
                   SELECT seq FROM ipq_jobs
                   WHERE gate = @gate AND state = 'blocked' AND finished_at = 0 AND pending = 0
                   ORDER BY nice, turn, seq LIMIT 1)
               AND (SELECT 1 FROM ipq_parked WHERE gate = @gate) IS NULL
               AND (SELECT 1 FROM ipq_jobs
                    WHERE gate = @gate AND state = 'ready' AND finished_at = 0 AND pending = 0
                    AND nice <= first.nice AND (nice < first.nice OR first.turn >= 0 OR turn <= first.turn)
                    ORDER BY nice LIMIT 1) IS NULL] {prepare}""",
        [_Gate(gate) for gate in gates],
    ):
        tx.ring(bell.WORK)


def behind(tx: Session, gates: Collection[str], most: int) -> list[Candidate]:
    """Up to `most` of the jobs that are next at these gates, in turns."""
    if not gates:
        return []
    found = tx.fetch(
        _Next,
        """SELECT seq, queue, task, slot, rate, gate, tier, nice, turn
           FROM {rows} CROSS JOIN ipq_jobs AS j WHERE j.seq AMONG [
               SELECT seq FROM ipq_jobs WHERE gate = @gate AND state = 'blocked' AND finished_at = 0 AND pending = 0
               ORDER BY nice, turn, seq LIMIT :depth] {prepare}""",
        [_Gate(gate) for gate in gates],
        depth=math.ceil(most / len(gates)),
    )
    lines: dict[str | None, list[_Next]] = {gate: [] for gate in gates}
    for job in sorted(found, key=attrgetter("nice", "turn", "seq")):
        lines[job.gate].append(job)
    # A suspect is claimed alone, and those behind it must not pass it.
    rounds = zip_longest(*(takewhile(lambda job: job.tier == GATED, line) for line in lines.values()))
    return sorted(filter(None, chain.from_iterable(rounds)), key=attrgetter("nice"))[:most]


def leave_line(tx: Session, seqs: Collection[int]) -> None:
    """These jobs were just claimed, or are refused and go back behind their gates.

    Each gets back the turn that `offer` replaced, so that it is still the first of its gate, even after a crash.
    """
    if seqs:
        tx.execute(
            """UPDATE ipq_jobs SET state = CASE WHEN claim IS NULL THEN 'blocked' ELSE state END,
                   turn = CASE WHEN turn < 0 THEN turn
                               ELSE CAST(coalesce(run_at, created_at) * 1000000 AS BIGINT) - 1 END
               WHERE seq IN :seqs {prepare}""",
            seqs=seqs,
        )


def park(tx: Session, gates: list[Parked], now: float) -> None:
    tx.execute(
        """INSERT INTO ipq_parked (gate, slot, wake_at, suspended_at)
           SELECT @gate, @slot, @wake_at, :now FROM {rows} WHERE true ON CONFLICT (gate)
           DO UPDATE SET slot = excluded.slot, wake_at = excluded.wake_at, suspended_at = :now {prepare}""",
        gates,
        now=now,
    )
    if any(gate.wake_at for gate in gates):
        tx.ring(bell.TIMERS)


def vacate(tx: Session, slots: Collection[str]) -> None:
    """Runs have left these concurrency limits. Only one with a key has gates."""
    if keyed := list(filter(is_keyed, slots)):
        _reopen(tx, tx.column("SELECT gate AS item FROM ipq_parked WHERE slot IN :slots {prepare}", slots=keyed))


def release_due(tx: Session) -> None:
    """Line up a batch of the jobs, and reopen a batch of the gates, whose time has come."""
    due = tx.column(
        "SELECT seq AS item FROM ipq_jobs WHERE state = 'scheduled' AND run_at <= :now ORDER BY run_at LIMIT :most",
        most=4 * BATCH,
    )
    if due:
        tx.execute(
            "UPDATE ipq_jobs SET state = CASE WHEN gate IS NULL THEN 'ready' ELSE 'blocked' END WHERE seq IN :due",
            due=due,
        )
        tx.ring(bell.WORK)
        gates = tx.column("SELECT DISTINCT gate AS item FROM ipq_jobs WHERE seq IN :due", due=due)
        offer(tx, [gate for gate in gates if gate])
    _reopen(
        tx,
        tx.column(
            "SELECT gate AS item FROM ipq_parked WHERE wake_at <= :now ORDER BY wake_at LIMIT :most",
            most=BATCH,
        ),
    )


def _reopen(tx: Session, gates: list[str]) -> None:
    if gates:
        tx.execute("DELETE FROM ipq_parked WHERE gate IN :gates {prepare}", gates=gates)
        offer(tx, gates)
