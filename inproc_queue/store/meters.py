"""Rate limits, as a log of recent starts: no window of the limit's length ever holds more than it allows."""

from collections.abc import Collection

import msgspec
from msgspec import Struct

from .records import BATCH, CLOCK_TOLERANCE_SECONDS, is_keyed
from .session import Session, encode

SLICES = 32


class _Row(Struct, array_like=True):
    name: str
    starts: str
    held_until: float
    needed_until: float
    updated_at: float | None


class Meter:
    def __init__(self, row: _Row, now: float) -> None:
        self._row = row
        self._starts: list[tuple[float, int]] = msgspec.json.decode(row.starts)
        self.changed = False
        if row.updated_at and row.updated_at > now + CLOCK_TOLERANCE_SECONDS:
            self._shift_timestamps(now - row.updated_at)
        row.updated_at = now

    def _shift_timestamps(self, seconds: float) -> None:
        """The clock has stepped back. Treating the last update as current never exceeds the limit."""
        self._starts = [(started_at + seconds, count) for started_at, count in self._starts]
        self._row.held_until = max(0.0, self._row.held_until + seconds)
        self._row.needed_until += seconds
        self.changed = True

    @property
    def held_until(self) -> float:
        return self._row.held_until

    def free_at(self, limit: int, per: float) -> float:
        """The earliest time at which one more job may start."""
        counted = 0
        for at, count in reversed(self._starts):
            counted += count
            if counted >= limit:
                return at + per
        return 0.0

    def count(self, now: float, per: float) -> None:
        # Starts in one slice of the window are all dated as its last, which keeps the log short and errs late.
        starts = [entry for entry in self._starts if entry[0] + per > now]
        width = per / SLICES
        if starts and starts[-1][0] // width >= now // width:
            starts[-1] = (max(now, starts[-1][0]), starts[-1][1] + 1)
        else:
            starts.append((now, 1))
        self._starts = starts
        self._row.needed_until = max(self._row.needed_until, now + per)
        self.changed = True

    def hold(self, until: float) -> None:
        self._row.held_until = max(self._row.held_until, until)
        self._row.needed_until = max(self._row.needed_until, until)
        self.changed = True

    def row(self) -> _Row:
        self._row.starts = encode(self._starts).decode()
        return self._row


def load(session: Session, names: Collection[str], now: float) -> dict[str, Meter]:
    rows = session.fetch(_Row, "SELECT * FROM ipq_meters WHERE name IN :names {prepare}", names=names) if names else []
    stored = {row.name: row for row in rows}
    return {name: Meter(stored.get(name) or _Row(name, "[]", 0.0, 0.0, None), now) for name in names}


def save(tx: Session, meters: Collection[Meter]) -> None:
    tx.execute(
        """INSERT INTO ipq_meters (name, starts, held_until, needed_until, updated_at)
           SELECT @name, @starts, @held_until, @needed_until, @updated_at FROM {rows} WHERE true
           ON CONFLICT (name) DO UPDATE
           SET starts = excluded.starts, held_until = excluded.held_until, needed_until = excluded.needed_until,
               updated_at = excluded.updated_at {prepare}""",
        [meter.row() for meter in meters if meter.changed],
    )


def hold_key(tx: Session, seq: int, limit: str, seconds: float) -> None:
    """Hold back the jobs that share this job's key, or all under `limit` if it has no key."""
    names = tx.column(
        "SELECT rate AS item FROM ipq_jobs WHERE seq = :seq UNION ALL SELECT slot FROM ipq_jobs WHERE seq = :seq",
        seq=seq,
    )
    name = next((name for name in names if name and is_keyed(name)), limit)
    now = tx.now()
    meter = load(tx, [name], now)[name]
    meter.hold(now + seconds)
    save(tx, [meter])


def prune(tx: Session) -> bool:
    """Delete a batch of the meters that no longer matter; say whether there may be more."""
    deleted = tx.execute(
        "DELETE FROM ipq_meters WHERE name AMONG [SELECT name FROM ipq_meters WHERE needed_until < :now LIMIT :most]",
        most=BATCH,
    )
    return deleted == BATCH
