"""Runs per minute and queue, for charts and metrics."""

from collections.abc import Sequence

from msgspec import Struct

from .session import Session

KEPT_MINUTES = 7 * 24 * 60


class Tally(Struct, array_like=True, gc=False):
    minute: int
    queue: str
    succeeded: int
    failed: int
    retried: int
    waited: float
    """The seconds between being due and starting, summed over these runs."""


def add(session: Session, tallies: Sequence[Tally]) -> None:
    session.execute(
        """INSERT INTO ipq_stats (minute, queue, succeeded, failed, retried, waited)
           SELECT @minute, @queue, @succeeded, @failed, @retried, @waited FROM {rows} WHERE true
           ON CONFLICT (minute, queue) DO UPDATE SET
               succeeded = ipq_stats.succeeded + excluded.succeeded, failed = ipq_stats.failed + excluded.failed,
               retried = ipq_stats.retried + excluded.retried, waited = ipq_stats.waited + excluded.waited""",
        tallies,
    )


def prune(tx: Session) -> bool:
    oldest = tx.value("SELECT min(minute) FROM ipq_stats")
    if oldest is None or oldest >= tx.now() // 60 - KEPT_MINUTES:
        return False
    return tx.execute("DELETE FROM ipq_stats WHERE minute = :oldest", oldest=oldest) > 0
