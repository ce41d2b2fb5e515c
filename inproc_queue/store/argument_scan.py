"""Reads the stored arguments of every job that can still run, in batches of bounded size."""

from msgspec import Raw, Struct

from .queries import ARGS
from .session import Session

MAX_INLINE_LENGTH = 8192


class JobArguments(Struct, array_like=True):
    seq: int
    id: str
    task: str
    args: Raw
    """The column as a JSON string; null if it is longer than MAX_INLINE_LENGTH."""


def fetch_batch(session: Session, after_seq: int, max_seq: int, limit: int) -> list[JobArguments]:
    """Return unfinished and failed jobs in the order of `seq`."""
    return session.fetch(
        JobArguments,
        f"""SELECT seq, id, task, CASE WHEN length({ARGS}) <= {MAX_INLINE_LENGTH} THEN {ARGS} END AS args
            FROM ipq_jobs AS j WHERE seq > :after_seq AND seq <= :max_seq
            AND state <> 'succeeded' AND state <> 'cancelled' ORDER BY seq LIMIT :max_rows""",
        after_seq=after_seq,
        max_seq=max_seq,
        max_rows=limit,
    )


def fetch_long_arguments(session: Session, job_id: str) -> list[JobArguments]:
    """Return one row, or none if the job has been deleted."""
    sql = f"SELECT seq, id, task, {ARGS} AS args FROM ipq_jobs AS j WHERE id = :id"
    return session.fetch(JobArguments, sql, id=job_id)
