"""What an operator does to jobs. Each operation skips the jobs it does not apply to, and counts the rest."""

from collections.abc import Collection

from msgspec import Struct

from . import aliases, arrivals, bell, endings, runs, waiting
from .records import BATCH, CAREFUL, GATED
from .session import Session

DELETED = "Deleted"


class _Retryable(Struct, array_like=True):
    id: str
    dedupe: str | None


def cancel(tx: Session, ids: Collection[str]) -> int:
    """End waiting jobs at once, and ask running ones to stop."""
    closed = endings.close(tx, ids, "cancelled", "Cancelled")
    asked = tx.execute(
        "UPDATE ipq_jobs SET stop = :stop, linked = 1 WHERE id IN :ids AND claim IS NOT NULL",
        ids=ids,
        stop=runs.CANCEL,
    )
    if asked:
        tx.ring(bell.STOP)
    return len(closed) + asked


def retry(tx: Session, ids: Collection[str]) -> int:
    """Give failed and cancelled jobs a fresh set of retries.

    A job is left unchanged if another now holds its dedupe key, or if one of its dependencies would fail it again.
    """
    arrivals.admit_jobs(tx, ids)
    found = tx.fetch(
        _Retryable,
        """SELECT id, dedupe FROM ipq_jobs AS j WHERE id IN :ids AND +state IN ('failed', 'cancelled')
           AND (SELECT 1 FROM ipq_jobs WHERE dedupe = j.dedupe AND finished_at = 0 LIMIT 1) IS NULL
           ORDER BY seq + 0""",
        ids=ids,
    )
    retried = list({job.dedupe or job.id: job.id for job in found}.values())
    tx.execute("SAVEPOINT ipq_retry")
    # Only the dependency rules can tell which jobs fail again, so those are found by trying.
    while failed_ids := _requeue_jobs(tx, retried):
        tx.execute("ROLLBACK TO ipq_retry")
        retried = [job for job in retried if job not in failed_ids]
    tx.execute("RELEASE ipq_retry")
    return len(retried)


def _requeue_jobs(tx: Session, retried: list[str]) -> set[str]:
    """Return the ids of those that failed immediately because of a dependency."""
    tx.execute(
        """UPDATE ipq_jobs SET state = 'blocked', finished_at = 0, failures = 0, crashes = 0, error = NULL,
               run_at = NULL, delay_started_at = NULL, expires_at = NULL, turn = CAST(:now * 1000000 AS BIGINT),
               tier = CASE WHEN gate IS NULL THEN :careful ELSE :gated END
           WHERE id IN :ids""",
        ids=retried,
        careful=CAREFUL,
        gated=GATED,
    )
    endings.reopen(tx, retried)
    waiting.place(tx, retried)
    return set(tx.column("SELECT id AS item FROM ipq_jobs WHERE id IN :ids AND +state = 'failed'", ids=retried))


def find_blocked_dependents(tx: Session, ids: Collection[str]) -> list[int]:
    """Return the `seq` of each other job that cancelling or deleting `ids` could release or fail."""
    return _get_other_seqs(tx, endings.find_descendants(tx, ids, "+state = 'blocked'"), ids)


def find_jobs_related_by_retry(tx: Session, ids: Collection[str]) -> list[int]:
    """Return the `seq` of each other job whose retry interacts with that of `ids`.

    These are their unsuccessful dependencies, the dependents that the retry resets, and jobs with their dedupe keys.
    """
    is_retryable = "+state IN ('failed', 'cancelled')"
    ancestors = tx.column(
        f"""WITH RECURSIVE above(id) AS (
                SELECT id FROM ipq_jobs WHERE id IN :ids
                UNION SELECT next.id FROM above CROSS JOIN ipq_jobs AS next WHERE next.id AMONG [
                    SELECT dependency FROM ipq_edges WHERE dependent = above.id
                    AND (SELECT 1 FROM ipq_jobs WHERE id = dependency AND {is_retryable}) IS NOT NULL])
            SELECT id AS item FROM above""",
        ids=ids,
    )
    descendants = endings.find_descendants(tx, ancestors, "+state = 'failed' AND pending = 1")
    same_key = tx.column(
        f"""SELECT id AS item FROM ipq_jobs WHERE {is_retryable} AND dedupe AMONG [
                SELECT DISTINCT dedupe FROM ipq_jobs WHERE id IN :ids AND {is_retryable}]""",
        ids=ids,
    )
    return _get_other_seqs(tx, [*descendants, *same_key], ids)


def find_failed_dependents(tx: Session, ids: Collection[str]) -> list[str]:
    """Return those of `ids` that have failed because of a dependency."""
    sql = "SELECT id AS item FROM ipq_jobs WHERE id IN :ids AND +state = 'failed' AND pending = 1"
    return tx.column(sql, ids=ids) if ids else []


def _get_other_seqs(tx: Session, ids: Collection[str], excluded_ids: Collection[str]) -> list[int]:
    other_ids = set(ids).difference(excluded_ids)
    return sorted(tx.column("SELECT seq AS item FROM ipq_jobs WHERE id IN :ids", ids=other_ids)) if other_ids else []


def reschedule(tx: Session, ids: Collection[str], delay: float, run_at: float | None) -> int:
    """Change when waiting jobs are due."""
    now = tx.now()
    due = now + delay if run_at is None else max(now, run_at)
    changed = tx.execute(
        """UPDATE ipq_jobs SET state = 'blocked', run_at = :due, turn = CAST(:due * 1000000 AS BIGINT),
               expires_at = expires_at + :due - coalesce(run_at, created_at), delay_started_at = :delay_started_at
           WHERE id IN :ids AND +state IN ('scheduled', 'blocked', 'ready') AND (:due > :now OR run_at > :now)""",
        ids=ids,
        due=due,
        delay_started_at=None if due == run_at else now,
    )
    waiting.place(tx, ids)
    return changed


def set_priority(tx: Session, ids: Collection[str], priority: int) -> int:
    changed = tx.execute(
        "UPDATE ipq_jobs SET nice = :nice WHERE id IN :ids AND +state IN ('scheduled', 'blocked', 'ready')",
        ids=ids,
        nice=-priority,
    )
    waiting.place(tx, ids)
    return changed


def delete(tx: Session, ids: Collection[str]) -> int:
    """Remove jobs that are not running. Whatever waits for one of them fails."""
    endings.close(tx, ids, "cancelled", DELETED)
    return erase(tx, tx.column("SELECT id AS item FROM ipq_jobs WHERE id IN :ids AND claim IS NULL", ids=ids))


def erase(tx: Session, finished: Collection[str]) -> int:
    tx.execute(
        """UPDATE ipq_edges SET open = -1
           WHERE dependency AMONG [SELECT id FROM ipq_jobs WHERE id IN :ids AND linked = 1 AND +state = 'succeeded']""",
        ids=finished,
    )
    for table in ("payloads", "steps", "logs", "additions"):
        tx.execute(f"DELETE FROM ipq_{table} WHERE job IN :ids", ids=finished)
    tx.execute("DELETE FROM ipq_edges WHERE dependent IN :ids", ids=finished)
    aliases.delete_aliases(tx, finished)
    return tx.execute("DELETE FROM ipq_jobs WHERE id IN :ids", ids=finished)


def expire(tx: Session) -> None:
    expired = tx.column(
        """SELECT id AS item FROM ipq_jobs WHERE expires_at <= :now AND finished_at = 0 AND attempts = 0
           ORDER BY expires_at LIMIT :most""",
        most=BATCH,
    )
    endings.close(tx, expired, "cancelled", runs.EXPIRED)
