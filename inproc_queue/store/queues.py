"""A queue's settings: paused, held back for a time, or limited."""

from collections.abc import Collection

from msgspec import Struct

from . import bell
from .session import Session


class QueueSettings(Struct, array_like=True):
    name: str
    paused: bool
    held_until: float
    concurrency: int | None
    rate: int | None
    per: float | None


def settings(session: Session, names: Collection[str] | None = None) -> list[QueueSettings]:
    if names is None:
        return session.fetch(QueueSettings, "SELECT * FROM ipq_queues ORDER BY name")
    return session.fetch(QueueSettings, "SELECT * FROM ipq_queues WHERE name IN :names {prepare}", names=names)


def set_paused(session: Session, name: str, paused: bool) -> None:
    session.execute(
        """INSERT INTO ipq_queues (name, paused) VALUES (:name, :paused)
           ON CONFLICT (name) DO UPDATE SET paused = :paused""",
        name=name,
        paused=int(paused),
    )
    session.ring(bell.WORK)


def set_limits(session: Session, name: str, concurrency: int | None, rate: int | None, per: float | None) -> None:
    session.execute(
        """INSERT INTO ipq_queues (name, concurrency, rate, per) VALUES (:name, :concurrency, :rate, :per)
           ON CONFLICT (name) DO UPDATE SET concurrency = :concurrency, rate = :rate, per = :per""",
        name=name,
        concurrency=concurrency,
        rate=rate,
        per=per,
    )
    session.ring(bell.ROOM)


def hold(session: Session, name: str, seconds: float) -> None:
    session.execute(
        """INSERT INTO ipq_queues (name, held_until, suspended_at) VALUES (:name, :until, :now)
           ON CONFLICT (name) DO UPDATE SET held_until = :until, suspended_at = :now
           WHERE ipq_queues.held_until < :until""",
        name=name,
        now=(now := session.now()),
        until=now + seconds,
    )
