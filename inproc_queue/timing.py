"""When a schedule fires."""

import math
from datetime import datetime, timedelta, tzinfo
from typing import Literal, Self

from msgspec import Struct

from . import checks
from .cron import matches_unexpanded, parse_cron, validate_cron
from .errors import ConfigError
from .time_zones import load_time_zone, validate_time_zone

Missed = Literal["once", "skip", "all"]

LATE = 5.0
"""A slot that is fired later than this was missed."""
MOST_SLOTS_AT_ONCE = 100


class Timing(Struct, frozen=True, omit_defaults=True):
    """Slots are whole milliseconds, so that they come back from either database exactly."""

    cron: str | None = None
    every: float | None = None
    timezone: str = "UTC"
    missed: str = "once"
    start: float | None = None
    end: float | None = None
    limit: int | None = None
    overlap: bool = True

    @classmethod
    def checked(
        cls,
        cron: str | None = None,
        every: checks.Duration | None = None,
        timezone: str | tzinfo = "UTC",
        missed: str = "once",
        start: datetime | None = None,
        end: datetime | None = None,
        max_runs: int | None = None,
        overlap: bool = True,
    ) -> Self:
        if (cron is None) == (every is None):
            raise ConfigError("a schedule needs either cron= or every=, and not both")
        timing = cls(
            cron=None if cron is None else validate_cron(cron),
            every=None if every is None else round(checks.seconds("every", every, positive=True), 3),
            timezone=validate_time_zone(timezone),
            missed=checks.choice("missed", missed, ("once", "skip", "all")),
            start=None if start is None else round(checks.timestamp("start", start), 3),
            end=None if end is None else checks.timestamp("end", end),
            limit=None if max_runs is None else checks.whole("max_runs", max_runs, 1),
            overlap=bool(overlap),
        )
        if timing.every is not None and timing.every < 0.01:
            raise ConfigError(f"every must be at least 0.01 seconds, not {every!r}")
        if timing.start is not None and timing.end is not None and timing.end < timing.start:
            raise ConfigError("a schedule's end lies before its start")
        if timing.missed == "all" and not timing.overlap:
            raise ConfigError(
                'overlap=False drops slots, which missed="all" forbids; use concurrency=1 to line them up'
            )
        if timing.every is not None and timing.timezone != "UTC":
            raise ConfigError(
                f"every= counts elapsed seconds, so timezone={timing.timezone!r} cannot apply to it; "
                'remove timezone=, or use cron= for a local time of day, such as cron="0 12 * * *"'
            )
        return timing

    def has_fixed_hours(self) -> bool:
        """Return True for a cron expression that names its hours; False for an interval or one matching every hour."""
        return self.cron is not None and parse_cron(self.cron).has_fixed_hours

    def first(self, now: float) -> float | None:
        if self.start is not None and self.start > now:
            return self._until_end(self.start if self.every else self._next_cron(self.start - 0.001))
        return self.first_after(round(now if self.start is None else self.start, 3), now)

    def first_after(self, slot: float, now: float) -> float | None:
        """The first slot after `now`, of the series that `slot` is in."""
        if slot > now + 0.001:
            return slot
        if self.every:
            steps = max(0, round((now - slot) * 1000)) // round(self.every * 1000) + 1
            return self._until_end(round(slot + steps * self.every, 3))
        return self._until_end(self._next_cron(max(slot, now)))

    def catch_up(self, due: float, now: float, runs: int, *, busy: bool) -> tuple[list[float], float | None]:
        """The slots from `due` on that are to fire now, and the next one to wait for."""
        if self._is_misparsed_occurrence(due):
            corrected_due = self.first_after(due, due)
            if corrected_due is None or corrected_due > now:
                return [], corrected_due
            due = corrected_due
        slots: list[float] = []
        following: float | None = due
        if self.missed == "all":
            while following is not None and following <= now and len(slots) < MOST_SLOTS_AT_ONCE:
                slots.append(following)
                following = self.first_after(following, following)
        else:
            following = self.first_after(due, now)
            # After downtime, "skip" waits for the next slot, however recent the last one was.
            if (self.missed != "skip" or self._is_on_time(due, now)) and (self.overlap or not busy):
                slots.append(due)
        if self.limit is not None and runs + len(slots) >= self.limit:
            return slots[: self.limit - runs], None
        return slots, following

    def _is_on_time(self, due: float, now: float) -> bool:
        following = self.first_after(due, due)
        return now - due <= LATE and (following is None or following > now)

    def _is_misparsed_occurrence(self, due: float) -> bool:
        """Return True if release 0.1 stored `due` because it parsed the expression differently from crontab.

        Any other `due` that does not match, as after an update of the zone's rules, still fires.
        """
        if self.cron is None or self._next_cron(due - 1) == due:
            return False
        local_time = datetime.fromtimestamp(due, load_time_zone(self.timezone)).replace(tzinfo=None)
        return matches_unexpanded(self.cron, local_time)

    def _until_end(self, slot: float | None) -> float | None:
        return slot if slot is None or self.end is None or slot <= self.end else None

    def _next_cron(self, after: float) -> float | None:
        """Return the first occurrence later than `after`, or None if no date matches."""
        assert self.cron
        expression, zone = parse_cron(self.cron), load_time_zone(self.timezone)
        local = datetime.fromtimestamp(int(after), zone)
        if not expression.has_fixed_hours:  # Runs in every hour, also in one that is repeated.
            return next((match.timestamp() for match in expression.iterate_matches(local)), None)
        # A time of day fires once: the first time when clocks go back, and an hour late if they skip it.
        # The walk starts early, since such a late slot lies behind `after` on the wall clock.
        earlier = datetime.fromtimestamp(int(after) - 7200, zone)
        skipped = max(local.utcoffset() - earlier.utcoffset(), timedelta())  # type: ignore[operator]
        first = math.inf
        for wall in expression.iterate_matches(local.replace(tzinfo=None, fold=0) - skipped):
            if (slot := wall.replace(tzinfo=zone).timestamp()) > after:
                first = min(first, slot)
                if datetime.fromtimestamp(slot, zone).replace(tzinfo=None) == wall:  # No later one can come sooner.
                    return first
        return None
