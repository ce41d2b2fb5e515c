"""What follows when jobs finish, whichever way: their dependents are settled and their gates move on."""

from collections.abc import Collection

from msgspec import Struct

from . import outcomes, waiting
from .records import State
from .session import Session

_AT_RISK = "+state = 'blocked' AND pending - lenient = 1"
"""Holds for a job that fails if one of its dependencies does."""
_STANDS = "open >= 0"
"""Holds for any edge to a job that exists. Asking keeps PostgreSQL from reading all of the edges' primary key."""


class _Doomed(Struct, array_like=True):
    id: str
    reason: str


def close(tx: Session, ids: Collection[str], state: State, reason: str) -> list[str]:
    """End those of the jobs that are waiting, and return their ids."""
    if not ids:
        return []
    closed: list[str] = tx.column(
        """SELECT id AS item FROM ipq_jobs
           WHERE id IN :ids AND +state IN ('scheduled', 'blocked', 'ready') {for_update}""",
        ids=ids,
    )
    tx.execute(
        "UPDATE ipq_jobs SET state = :state, error = :reason, finished_at = :now, pending = 0 WHERE id IN :ids",
        ids=closed,
        state=state,
        reason=reason,
    )
    gates = tx.column("SELECT DISTINCT gate AS item FROM ipq_jobs WHERE id IN :ids", ids=closed)
    waiting.offer(tx, [gate for gate in gates if gate])
    settle(tx, closed)
    return closed


def settle(tx: Session, finished: Collection[str], *, all_succeeded: bool = False) -> None:
    if not finished:
        return
    outcomes.publish(tx, finished)
    if dependents := _close_edges(tx, finished):
        if not all_succeeded:
            fail_dependents(tx, finished)
        _release(tx, dependents)


def fail_dependents(tx: Session, dependencies: Collection[str]) -> None:
    """Fail whatever waits for those of these jobs that have ended without success."""
    dependents = tx.column(
        f"""SELECT dependent AS item FROM ipq_edges WHERE {_STANDS} AND dependency AMONG [
               SELECT id FROM ipq_jobs WHERE id IN :ids AND +state IN ('failed', 'cancelled')] {{prepare}}""",
        ids=dependencies,
    )
    if dependents:
        _fail(tx, _first_casualties(tx, set(dependents)))


def review(tx: Session, dependents: Collection[str]) -> None:
    """Look at all the dependencies of jobs that are new or revived."""
    if dependents:
        _fail(tx, _first_casualties(tx, dependents))
        _release(tx, dependents)


def reopen(tx: Session, retried: Collection[str]) -> None:
    """These jobs are unfinished again: revive whatever failed because of them, however far down."""
    # A job stays failed if another has taken its dedupe key since.
    revived = find_descendants(
        tx,
        retried,
        """+state = 'failed' AND pending = 1
           AND (SELECT 1 FROM ipq_jobs WHERE dedupe = j.dedupe AND finished_at = 0 LIMIT 1) IS NULL
           AND (SELECT 1 FROM ipq_jobs WHERE dedupe = j.dedupe AND finished_at >= j.finished_at
                AND seq + 0 > j.seq LIMIT 1) IS NULL""",
    )
    tx.execute(
        "UPDATE ipq_jobs SET state = 'blocked', finished_at = 0, error = NULL WHERE id IN :ids AND pending = 1",
        ids=revived,
    )
    tx.execute("UPDATE ipq_edges SET open = 1 WHERE dependency IN :ids", ids=revived)
    tx.execute(
        """UPDATE ipq_jobs SET pending = 1
           WHERE id IN :ids AND (SELECT 1 FROM ipq_edges WHERE dependent = ipq_jobs.id LIMIT 1) IS NOT NULL""",
        ids=revived,
    )
    review(tx, revived)


def find_descendants(tx: Session, ids: Collection[str], condition: str) -> list[str]:
    """These jobs, and all that depend on them through dependents `j` which meet the condition."""
    # Subqueries leave PostgreSQL no choice; given a join, it may read every edge at every level.
    return tx.column(
        f"""WITH RECURSIVE below(id) AS (
                SELECT id FROM ipq_jobs WHERE id IN :ids
                UNION SELECT next.id FROM below CROSS JOIN ipq_jobs AS next WHERE next.id AMONG [
                    SELECT dependent FROM ipq_edges WHERE dependency = below.id
                    AND (SELECT 1 FROM ipq_jobs AS j WHERE id = dependent AND {condition}) IS NOT NULL])
            SELECT id AS item FROM below""",
        ids=ids,
    )


def _close_edges(tx: Session, finished: Collection[str]) -> set[str]:
    """Return the jobs that were waiting for these."""
    dependents = tx.column(
        f"SELECT dependent AS item FROM ipq_edges WHERE {_STANDS} AND dependency IN :ids {{prepare}}", ids=finished
    )
    if dependents:
        tx.execute("UPDATE ipq_edges SET open = 0 WHERE dependency IN :ids {prepare}", ids=finished)
    return set(dependents)


def _first_casualties(tx: Session, dependents: Collection[str]) -> list[_Doomed]:
    """Those of the waiting jobs that have a dependency which will not succeed."""
    # Newest first: retries in bulk go from the oldest up, and look here again after each batch.
    found = tx.fetch(
        _Doomed,
        f"""SELECT id, coalesce((
               SELECT 'DependencyFailed: job ' || dependency || coalesce(
                   ' (' || d.task || ') ' || d.state || ': ' || substr(d.error, 1, 300), ' was deleted')
               FROM ipq_edges LEFT JOIN ipq_jobs AS d ON d.id = dependency
               WHERE dependent = j.id AND open = 0 AND coalesce(d.state, 'failed') IN ('failed', 'cancelled')
               ORDER BY dependency DESC LIMIT 1), '') AS reason
           FROM ipq_jobs AS j WHERE id IN :ids AND {_AT_RISK}""",
        ids=dependents,
    )
    return [job for job in found if job.reason]


def _fail(tx: Session, casualties: list[_Doomed]) -> None:
    """Fail these jobs and everything below them, in a fixed number of statements however long the chain."""
    if not casualties:
        return
    reasons = {job.id: job.reason for job in casualties}
    doomed = find_descendants(tx, reasons.keys(), _AT_RISK)
    tx.execute("UPDATE ipq_jobs SET state = 'failed', finished_at = :now WHERE id IN :ids", ids=doomed)
    tx.execute("UPDATE ipq_jobs SET error = @reason FROM {rows} WHERE ipq_jobs.id = @id", casualties)
    tx.execute(
        """UPDATE ipq_jobs SET error = (
               SELECT 'DependencyFailed: job ' || dependency || ' failed' FROM ipq_edges
               WHERE dependent = ipq_jobs.id AND (SELECT state FROM ipq_jobs WHERE id = dependency) = 'failed' LIMIT 1)
           WHERE id IN :ids""",
        ids=[job for job in doomed if job not in reasons],
    )
    outcomes.publish(tx, doomed)
    _release(tx, _close_edges(tx, doomed))


def _release(tx: Session, dependents: Collection[str]) -> None:
    if tx.execute(
        """UPDATE ipq_jobs SET pending = 0 WHERE id IN :ids AND +state = 'blocked' AND pending = 1
           AND (SELECT 1 FROM ipq_edges WHERE dependent = ipq_jobs.id AND open = 1 LIMIT 1) IS NULL {prepare}""",
        ids=dependents,
    ):
        waiting.place(tx, dependents)
