"""`jobs.schedules`: recurring jobs that are set, paused and removed while the app runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Any, TypeVar

from . import checks
from .asyncform import async_form
from .checks import Duration
from .errors import ConfigError, ScheduleNotFound
from .job import Job
from .serialization.stored_arguments import parse_arguments
from .snapshot import moment
from .store import schedules
from .store.schedules import ScheduleRow
from .store.session import Session
from .task import Enqueuer
from .timing import Missed, Timing

if TYPE_CHECKING:
    from .queue import JobQueue

R = TypeVar("R")


@dataclass(frozen=True)
class Schedule:
    name: str
    task: str
    queue: str
    args: list[Any]
    kwargs: dict[str, Any]
    timing: Timing
    in_code: bool
    active: bool
    """False for a schedule in code that no running process declares."""
    paused: bool
    runs: int
    next_at: datetime | None
    last_at: datetime | None
    last_job: str | None
    stored_arguments: str = field(default="", repr=False, compare=False)
    """`args` and `kwargs` in the store's own form, which has the parameter names and is not masked."""

    @classmethod
    def of(cls, row: ScheduleRow) -> Schedule:
        draft = row.draft()
        args, kwargs = parse_arguments(draft.args).to_plain_json()
        in_code = row.declared_by is not None
        return cls(
            name=row.name,
            task=row.task,
            queue=draft.plan.queue,
            args=args,
            kwargs=kwargs,
            timing=row.when(),
            in_code=in_code,
            active=row.declarer_alive or not in_code,
            paused=row.paused,
            runs=row.runs,
            next_at=moment(row.next_at),
            last_at=moment(row.last_at),
            last_job=row.last_job,
            stored_arguments=draft.args,
        )


class Schedules:
    def __init__(self, jobs: JobQueue) -> None:
        self._jobs = jobs

    def set(
        self,
        name: str,
        task: Enqueuer[..., Any],
        *,
        cron: str | None = None,
        every: Duration | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        timezone: str | tzinfo = "UTC",
        missed: Missed = "once",
        start: datetime | None = None,
        end: datetime | None = None,
        max_runs: int | None = None,
        overlap: bool = True,
    ) -> Schedule:
        """Add or replace a schedule. Setting the same one again keeps its next slot, so it is safe at boot."""
        if not isinstance(task, Enqueuer):
            raise ConfigError(f"a schedule needs a task, or jobs.remote(name), not {task!r}")
        if not isinstance(args, tuple | list):
            raise ConfigError(f"args must be a tuple, such as (42,), not {type(args).__name__}")
        timing = Timing.checked(
            cron, every, timezone, missed=missed, start=start, end=end, max_runs=max_runs, overlap=overlap
        )
        draft = task.draft(args, dict(kwargs or {}))
        if draft.after or draft.plan.run_at:
            raise ConfigError("a schedule's jobs cannot use after= or run_at=")
        self._refuse_if_declared_here(name)
        return self._jobs.database.transact_synced(_put, schedules.Definition.of(_name(name), timing, draft))

    def retime(self, name: str, timing: Timing) -> Schedule:
        """Change when a schedule fires, keeping its task and arguments."""
        self._refuse_if_declared_here(name)
        return self._with(name, lambda tx, row: _put(tx, schedules.Definition.of(row.name, timing, row.draft())))

    def get(self, name: str) -> Schedule | None:
        rows = self._jobs.database.read(schedules.get, [_name(name)])
        return Schedule.of(rows[0]) if rows else None

    def all(self, *, limit: int = checks.LARGEST_NUMBER, offset: int = 0) -> list[Schedule]:
        rows = self._jobs.database.read(schedules.page, checks.whole("limit", limit), checks.whole("offset", offset))
        return [Schedule.of(row) for row in rows]

    def remove(self, name: str) -> bool:
        def remove(tx: Session) -> bool:
            _refuse_if_in_code(tx, _name(name))
            return schedules.remove(tx, _name(name))

        return self._jobs.database.transact_synced(remove)

    def pause(self, name: str) -> None:
        self._with(name, lambda tx, row: schedules.set_paused(tx, row, True))

    def resume(self, name: str) -> None:
        """Slots that passed during the pause are not made up for."""
        self._with(name, lambda tx, row: schedules.set_paused(tx, row, False))

    def run_now(self, name: str) -> Job[Any]:
        """Enqueue its job once more, leaving its slots as they are.

        With `overlap=False`, a job of the schedule that is still unfinished is returned instead.
        """
        draft = self._with(name, schedules.run_now)
        self._jobs.hooks.enqueued([draft])
        job: Job[Any] = Job(self._jobs, draft)
        return job.refresh() if draft.duplicate else job

    aset = async_form(set)
    aretime = async_form(retime)
    aget = async_form(get)
    aall = async_form(all)
    aremove = async_form(remove)
    apause = async_form(pause)
    aresume = async_form(resume)
    arun_now = async_form(run_now)

    def _refuse_if_declared_here(self, name: str) -> None:
        """Even while the queue is stopped, since its next start would undo the change."""
        if (namesake := self._jobs.definitions.get(_name(name))) and namesake.timing:
            raise _declared_in_code(name)

    def _with(self, name: str, operation: Callable[[Session, ScheduleRow], R]) -> R:
        def on_row(tx: Session) -> R:
            if rows := schedules.get(tx, [_name(name)]):
                return operation(tx, rows[0])
            raise ScheduleNotFound(f"there is no schedule {name!r}")

        return self._jobs.database.transact_synced(on_row)


def _name(name: str) -> str:
    return checks.name("a schedule's name", name)


def _put(tx: Session, definition: schedules.Definition) -> Schedule:
    _refuse_if_in_code(tx, definition.name)
    schedules.put(tx, definition)
    return Schedule.of(schedules.get(tx, [definition.name])[0])


def _refuse_if_in_code(tx: Session, name: str) -> None:
    if any(row.declarer_alive for row in schedules.get(tx, [name])):
        raise _declared_in_code(name)


def _declared_in_code(name: str) -> ConfigError:
    return ConfigError(f"schedule {name!r} is declared in code; change it there, or pause it")
