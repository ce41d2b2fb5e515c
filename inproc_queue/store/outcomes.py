"""The stream of outcomes, which costs nothing while nobody follows it."""

from collections.abc import Collection

from msgspec import Struct

from ..errors import QueueError
from .records import BATCH, State
from .session import Session

FOLLOWER_LEASE = 300.0


class Outcome(Struct, array_like=True, gc=False):
    """A job has finished."""

    seq: int
    job: str
    task: str
    queue: str
    state: State
    error: str | None
    at: float


def publish(tx: Session, finished: Collection[str]) -> None:
    tx.execute(
        """INSERT INTO ipq_outcomes (job, task, queue, state, error, at)
           SELECT id, task, queue, state, error, finished_at FROM ipq_jobs
           WHERE (SELECT 1 FROM ipq_followers LIMIT 1) IS NOT NULL AND id IN :ids
           ORDER BY finished_at, seq {prepare}""",
        ids=finished,
    )


def follow(tx: Session, follower: str) -> int:
    """Start to follow; return the position behind which the follower's outcomes will be."""
    position: int = tx.value("SELECT coalesce(max(seq), 0) FROM ipq_outcomes")
    tx.execute("INSERT INTO ipq_followers (id, seen_at, read_to) VALUES (:id, :now, :at)", id=follower, at=position)
    return position


def renew(session: Session, follower: str, read_to: int) -> None:
    renewal = "UPDATE ipq_followers SET seen_at = :now, read_to = :read_to WHERE id = :id"
    if not session.execute(renewal, id=follower, read_to=read_to):
        raise QueueError(f"the stream of outcomes was not read for {FOLLOWER_LEASE:g} s, so some may have been missed")


def unfollow(session: Session, follower: str) -> None:
    session.execute("DELETE FROM ipq_followers WHERE id = :id", id=follower)


def after(session: Session, position: int) -> list[Outcome]:
    return session.fetch(
        Outcome,
        "SELECT * FROM ipq_outcomes WHERE seq > :position ORDER BY seq LIMIT :most",
        position=position,
        most=4 * BATCH,
    )


def prune(tx: Session) -> bool:
    """Delete a batch of what every follower has read. The newest row stays, or SQLite would reuse its number."""
    tx.execute("DELETE FROM ipq_followers WHERE seen_at < :now - :lease", lease=FOLLOWER_LEASE)
    deleted = tx.execute(
        """DELETE FROM ipq_outcomes WHERE seq AMONG [
               SELECT seq FROM ipq_outcomes
               WHERE seq < coalesce((SELECT min(read_to) FROM ipq_followers), (SELECT max(seq) FROM ipq_outcomes))
               ORDER BY seq LIMIT :most]""",
        most=4 * BATCH,
    )
    return deleted == 4 * BATCH
