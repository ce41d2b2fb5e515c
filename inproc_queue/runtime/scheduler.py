"""The role that fires recurring jobs."""

import time

from ..errors import ArgumentError, ConfigError
from ..options import RunOptions
from ..queue import JobQueue
from ..store import bell, schedules
from .role import POLL, Role
from .waker import until_next


def declared_schedules(jobs: JobQueue) -> list[schedules.Definition]:
    declared = []
    for name, task in list(jobs.definitions.items()):
        if task.timing and name == task.name:
            try:
                draft = task.draft("", task.plan, (), {}, jobs.max_size)
            except ArgumentError as error:
                raise ConfigError(f"a task with cron= or every= is called without arguments, but {error}") from None
            declared.append(schedules.Definition.of(name, task.timing, draft))
    return declared


class Scheduler(Role):
    name = "scheduler"
    topics = bell.SCHEDULES

    def __init__(self, jobs: JobQueue, options: RunOptions) -> None:
        super().__init__(jobs, options)
        self._declared = declared_schedules(jobs)
        self._names = [definition.name for definition in self._declared]
        self._others = self._declared
        """Those of its schedules for which, when it last looked, it did not answer itself."""
        self._next_look = 0.0

    def stumbled(self) -> None:
        self._others = self._declared

    def step(self, news: set[str]) -> float:
        if self._others and time.monotonic() >= self._next_look:
            if self.database.read(schedules.undeclared, self._others):
                taken = self.database.transact_synced(schedules.declare, self._others, self.presence.id)
                self._others = [definition for definition in self._others if definition not in taken]
            self._next_look = time.monotonic() + POLL
        due = self.database.read(schedules.next_due, self._names)
        if due is None:
            return until_next(POLL)
        if due > self.database.now():
            return min(until_next(POLL), due - self.database.now())
        self.database.check_free_space(0)
        self.jobs.hooks.enqueued(self.database.transact_synced(schedules.fire_due, self._names))
        return 0.001
