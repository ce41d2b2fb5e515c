"""Finished runs over time."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from .. import checks
from ..snapshot import moment
from ..store import census
from .console import Console

RANGES = {"hour": (60, 1), "day": (72, 20), "week": (84, 120)}
"""How many periods, of how many minutes."""


class Span(Struct, forbid_unknown_fields=True):
    range: str = "hour"
    queue: str | None = None


class Period(Struct):
    at: datetime | None
    succeeded: int = 0
    failed: int = 0
    retried: int = 0
    mean_wait: float = 0.0

    @property
    def runs(self) -> int:
        return self.succeeded + self.failed + self.retried


def history(console: Console, span: Span) -> list[Period]:
    """Oldest first; the last period is still in progress."""
    number, width = RANGES[checks.choice("range", span.range, RANGES)]
    queue = None if span.queue is None else checks.queue_name(span.queue)
    database = console.jobs.database

    def compute() -> tuple[list[Period], int]:
        first = (int(database.now() // 60) // width - number + 1) * width
        found = {row.minute: row for row in database.read(census.periods, first, width, queue)}
        periods = [_period(minute, found.get(minute)) for minute in range(first, first + number * width, width)]
        return periods, 10 * sum(row.tallies for row in found.values())

    return console.shared((width, queue), compute)


def total(periods: Sequence[Period]) -> Period:
    runs = sum(period.runs for period in periods)
    return Period(
        at=periods[0].at,
        succeeded=sum(period.succeeded for period in periods),
        failed=sum(period.failed for period in periods),
        retried=sum(period.retried for period in periods),
        mean_wait=sum(period.mean_wait * period.runs for period in periods) / max(1, runs),
    )


def _period(minute: int, row: census.Period | None) -> Period:
    period = Period(moment(minute * 60))
    if row:
        period.succeeded, period.failed, period.retried = row.succeeded, row.failed, row.retried
        period.mean_wait = max(0, row.waited) / max(1, period.runs)
    return period
