"""Schedules, as they are shown and edited."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from ..errors import ConfigError, ScheduleNotFound
from ..schedules import Schedule
from ..time_zones import validate_time_zone
from ..timing import Timing
from .console import Console
from .views import call_text
from .wording import recurrence


class Retiming(Struct, forbid_unknown_fields=True):
    cron: str | None = None
    every: float | None = None
    timezone: str | None = None


class ScheduleView(Struct):
    name: str
    task: str
    queue: str
    call: str
    when: str
    cron: str | None
    every: float | None
    timezone: str
    paused: bool
    in_code: bool
    active: bool
    runs: int
    next_at: datetime | None
    last_at: datetime | None
    last_job: str | None

    @property
    def standstill(self) -> str | None:
        """Why it will not fire, in one word."""
        if self.paused:
            return "paused"
        if not self.active:
            return "inactive"
        return None if self.next_at else "ended"


def schedules(console: Console, limit: int, offset: int = 0) -> list[ScheduleView]:
    return [_view(console, found) for found in console.jobs.schedules.all(limit=limit, offset=offset)]


def retime(console: Console, name: str, change: Retiming) -> ScheduleView:
    """Change the cron expression, interval or zone, and keep the rest."""
    found = _find(console, name)
    if change == Retiming():
        raise ConfigError("give cron, every or timezone")
    return _view(console, console.jobs.schedules.retime(found.name, _apply_change(found.timing, change)))


def _apply_change(stored: Timing, change: Retiming) -> Timing:
    """Validate only what differs from `stored`.

    The dashboard's form also submits its unchanged fields, such as the zone of a schedule that gets an interval.
    """
    timezone = validate_time_zone(change.timezone) if change.timezone else stored.timezone
    recurrence_source = stored if change.cron is None and change.every is None else change
    cron, every = recurrence_source.cron, recurrence_source.every
    if every is None and cron == stored.cron:
        return replace(stored, timezone=timezone)
    validated = Timing.checked(cron, every, "UTC" if timezone == stored.timezone else timezone)
    return replace(stored, cron=validated.cron, every=validated.every, timezone=timezone)


def remove(console: Console, name: str) -> None:
    console.jobs.schedules.remove(_find(console, name).name)


def _find(console: Console, name: str) -> Schedule:
    if found := console.jobs.schedules.get(name):
        return found
    raise ScheduleNotFound(f"there is no schedule {name!r}")


def _view(console: Console, found: Schedule) -> ScheduleView:
    return ScheduleView(
        name=found.name,
        task=found.task,
        queue=found.queue,
        call=call_text(console.masked(found.task, found.stored_arguments)),
        when=recurrence(found.timing),
        cron=found.timing.cron,
        every=found.timing.every,
        timezone=found.timing.timezone,
        paused=found.paused,
        in_code=found.in_code,
        active=found.active,
        runs=found.runs,
        next_at=found.next_at,
        last_at=found.last_at,
        last_job=found.last_job,
    )
