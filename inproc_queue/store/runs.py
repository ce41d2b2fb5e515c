"""Recording how runs end. Every write here names the run's claim, so a process that has lost it is refused."""

from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct

from . import bell, endings, waiting
from .records import CAREFUL, SUSPECT, Attempt
from .session import Session, encode

CANCEL = "cancel"
TIMEOUT = "timeout"
LAST_TIMEOUT = "last timeout"
"""The values of a job's `stop`; after the last timeout it has no retry left."""

CRASHES_OF_A_SUSPECT = 2
EXPIRED = "Expired: it did not start in time"


class Success(Struct, gc=False):
    seq: int
    claim: int
    started_at: float
    milliseconds: int
    """Whole ones, so that a batch of quick runs agrees on it, which makes the statement cheaper."""
    result: str | None

    def ending(self) -> "Ending":
        finished_at = self.started_at + self.milliseconds / 1000
        return Ending(self.seq, self.claim, "succeeded", self.started_at, finished_at, self.result)


class Ending(Struct, gc=False):
    seq: int
    claim: int
    state: Literal["succeeded", "failed", "cancelled", "again"]
    started_at: float | None = None
    """None for a job that was claimed but never started."""
    finished_at: float = 0.0
    result: str | None = None
    error: str | None = None
    attempt: Attempt | None = None
    run_at: float | None = None
    counts_as: Literal["attempt", "failure", "crash", "nothing"] = "attempt"


class Held(Struct, array_like=True, gc=False):
    """A running job, as the database sees it."""

    seq: int
    id: str
    claim: int
    queue: str
    task: str
    worker: str
    attempts: int
    failures: int
    crashes: int
    turn: int
    started_at: float
    run_at: float | None
    stop: str | None
    once: bool
    slot: str | None


class _Leaving(Held):
    frees_room: bool


class _Update(Struct, gc=False):
    seq: int
    claim: int
    state: str
    started_at: float | None
    finished_at: float
    result: str | None
    error: str | None
    line: str | None
    run_at: float | None
    delay_started_at: float | None
    turn: int | None
    refund: int
    failure: int
    crash: int
    tier: int


def unstarted(seq: int, claim: int, run_at: float | None = None) -> Ending:
    """The ending that hands a claimed job back, free of charge."""
    return Ending(seq, claim, "again", run_at=run_at, counts_as="nothing")


def expired(seq: int, claim: int) -> Ending:
    """The ending of a claimed job whose time to start has passed."""
    return Ending(seq, claim, "cancelled", error=EXPIRED, counts_as="nothing")


def succeed(session: Session, successes: Sequence[Success], *, frees_room: bool) -> bool:
    """Record successes in one statement. If it returns False, some concern other rows: pass all to `end`.

    `frees_room` is whether any of them may count against a concurrency limit.
    """
    recorded = session.execute(
        """UPDATE ipq_jobs SET state = 'succeeded', claim = NULL, error = NULL,
               started_at = @started_at, finished_at = @started_at + @milliseconds / 1000.0, result = @result
           FROM {rows} WHERE ipq_jobs.seq == @seq AND ipq_jobs.claim = @claim AND linked = 0
           AND (SELECT 1 FROM ipq_followers LIMIT 1) IS NULL {prepare}""",
        successes,
    )
    if frees_room and recorded:
        session.ring(bell.ROOM)
    return recorded == len(successes)


def end(tx: Session, ended: Sequence[Ending]) -> dict[int, str]:
    """Record any kind of ending. Return the state given to each job whose claim still held."""
    rows = tx.fetch(
        _Leaving,
        """SELECT *, slot IS NOT NULL OR (SELECT concurrency FROM ipq_queues WHERE name = queue) IS NOT NULL
                     AS frees_room
           FROM ipq_jobs WHERE seq IN :seqs AND claim IS NOT NULL {for_update} {prepare}""",
        seqs=[ending.seq for ending in ended],
    )
    held = {(job.seq, job.claim): job for job in rows}
    pairs = [(held[key], ending) for ending in ended if (key := (ending.seq, ending.claim)) in held]
    updates = [_update(job, ending, tx.now()) for job, ending in pairs]
    tx.execute(
        """UPDATE ipq_jobs SET state = @state, claim = NULL, stop = NULL, result = @result,
               error = CASE WHEN @state = 'blocked' THEN coalesce(@error, error) ELSE @error END,
               started_at = CASE WHEN @started_at IS NULL AND attempts = 1 THEN NULL
                                 ELSE coalesce(@started_at, started_at) END,
               finished_at = @finished_at, run_at = coalesce(@run_at, run_at), turn = coalesce(@turn, turn),
               delay_started_at = coalesce(@delay_started_at, delay_started_at),
               expires_at = CASE WHEN @started_at IS NULL THEN expires_at END,
               attempts = attempts - @refund, failures = failures + @failure, crashes = crashes + @crash,
               tier = CASE WHEN tier > @tier THEN tier ELSE @tier END,
               history = coalesce(coalesce(history, '') || @line, history)
           FROM {rows} WHERE ipq_jobs.seq == @seq {prepare}""",
        updates,
    )
    states = {job.id: update.state for (job, _), update in zip(pairs, updates, strict=True)}
    waiting.vacate(tx, {job.slot for job, _ in pairs if job.slot})
    waiting.place(tx, [job for job, state in states.items() if state == "blocked"])
    finished = {job: state for job, state in states.items() if state != "blocked"}
    endings.settle(tx, finished.keys(), all_succeeded=set(finished.values()) == {"succeeded"})
    if any(job.frees_room for job, _ in pairs):
        tx.ring(bell.ROOM)
    return {update.seq: update.state for update in updates}


def _update(job: Held, ending: Ending, now: float) -> _Update:
    state, error, attempt = ending.state, ending.error, ending.attempt
    if job.stop == CANCEL:
        state, error = "cancelled", "Cancelled"
        if ending.started_at is not None:
            attempt = _build_cancelled_attempt(job, ending, now)
    again = state == "again"
    crash = ending.counts_as == "crash"
    return _Update(
        seq=job.seq,
        claim=job.claim,
        state="blocked" if again else state,
        started_at=ending.started_at,
        finished_at=0.0 if again else ending.finished_at or now,
        result=ending.result if state == "succeeded" else None,
        error=error or (str(attempt) if attempt else None),
        line=encode(attempt).decode() + "\n" if attempt else None,
        run_at=ending.run_at,
        delay_started_at=(ending.finished_at or now) if ending.run_at else None,
        turn=int(ending.run_at * 1e6) if ending.run_at else None,
        refund=int(ending.counts_as == "nothing"),
        failure=int(ending.counts_as == "failure"),
        crash=int(crash),
        tier=SUSPECT if crash and job.crashes + 1 >= CRASHES_OF_A_SUSPECT else CAREFUL if attempt else 0,
    )


def _build_cancelled_attempt(job: Held, ending: Ending, now: float) -> Attempt:
    """A cancelled execution has the outcome `cancelled`, whatever it returned or raised. Its traceback is kept."""
    traceback = ending.attempt.traceback if ending.attempt else ""
    finished_at = ending.finished_at or now
    return Attempt(job.attempts, "cancelled", job.worker, ending.started_at, finished_at, "Cancelled", "", traceback)


def held_by(session: Session, workers: Collection[str]) -> list[Held]:
    return session.fetch(Held, "SELECT * FROM ipq_jobs WHERE state = 'running' AND worker IN :ids", ids=workers)


def running(session: Session) -> list[Held]:
    return session.fetch(Held, "SELECT * FROM ipq_jobs WHERE state = 'running' ORDER BY claim")


def mark_overdue(session: Session, seq: int, claim: int, retry_at: float | None) -> None:
    """Note a timeout, and what is to follow it, in case the run ends only with its process."""
    session.execute(
        """UPDATE ipq_jobs SET stop = :stop, run_at = coalesce(:retry_at, run_at), linked = 1, delay_started_at = :now
           WHERE seq = :seq AND claim = :claim AND stop IS NULL""",
        stop=LAST_TIMEOUT if retry_at is None else TIMEOUT,
        retry_at=retry_at,
        seq=seq,
        claim=claim,
    )
