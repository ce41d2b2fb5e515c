"""What a supervisor does, and roles that run as threads: all of them in async mode, or a child's share in fork mode."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..errors import QueueError
from ..options import RunOptions
from ..queue import JobQueue
from .boot import announce
from .dispatcher import Dispatcher
from .presence import Presence
from .role import POLL, Role, never
from .scheduler import Scheduler
from .waker import Waker
from .worker import Worker

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

LAST_MOMENT = 0.5
"""The time for cancelled coroutines to end and be recorded, after a drain's time is up."""

log = logging.getLogger("inproc_queue")


def upkeep_roles(jobs: JobQueue, options: RunOptions) -> list[Role]:
    roles: list[Role] = [Dispatcher(jobs, options)]
    if options.recurring:
        roles.append(Scheduler(jobs, options))
    return roles


class RoleThreads:
    def __init__(self, jobs: JobQueue, roles: Sequence[Role], waker: Waker) -> None:
        """`waker` is woken whenever a role has ended."""
        self.workers = [role for role in roles if isinstance(role, Worker)]
        self._bell, self._roles, self._waker = jobs.database.bell, roles, waker
        self._running = set(roles)
        self._bell.subscribe(self._hear)
        for role in roles:
            threading.Thread(target=self._run, args=(role,), name=f"inproc-queue-{role.name}", daemon=True).start()

    @property
    def is_finished(self) -> bool:
        return not self._running

    def drain(self) -> None:
        for role in self._roles:
            role.drain()

    def retire(self) -> None:
        """Take no more work, and let what is running take its time."""
        for role in self._roles:
            if isinstance(role, Worker):
                role.retire()
            else:
                role.drain()

    def stop(self, deadline: float, give_up: Callable[[], object] = never) -> None:
        """Drain until `deadline`, or until `give_up` says so. A job's thread then runs on, and keeps its claim."""
        self.drain()
        self._wait(deadline, give_up)
        for worker in self.workers:
            worker.cut_short()
        self._wait(time.monotonic() + LAST_MOMENT, never)
        for run in [run for worker in self.workers for run in list(worker.active.values())]:
            log.warning(
                "Job %s (%s) outlasted the shutdown; it runs again once this process is gone",
                run.id,
                run.task,
            )
        self._bell.unsubscribe(self._hear)

    def _wait(self, deadline: float, give_up: Callable[[], object]) -> None:
        while self._running and (left := deadline - time.monotonic()) > 0 and not give_up():
            self._waker.sleep(min(left, 0.2))

    def _hear(self, topics: str) -> None:
        for role in self._roles:
            role.hear(topics)

    def _run(self, role: Role) -> None:
        try:
            role.run()
        finally:
            self._running.discard(role)
            self._waker.wake()


class Supervisor(ABC):
    """Its owner calls `tend` at least once a second, and then `stop`."""

    def __init__(self, jobs: JobQueue, options: RunOptions) -> None:
        self._jobs = jobs
        self._presence = Presence(jobs, "supervisor", options.mode)
        announce(jobs, options)
        jobs.hooks.fire("supervisor_start")

    @property
    @abstractmethod
    def is_busy(self) -> bool:
        """Whether jobs are running in this very process."""

    @abstractmethod
    def tend(self) -> float:
        """Return the most seconds that may pass before the next call."""

    @abstractmethod
    def stop(self, deadline: float, give_up: Callable[[], object]) -> None:
        """Let jobs finish until `deadline`, or until `give_up` says so."""


class AsyncSupervisor(Supervisor):
    def __init__(
        self,
        jobs: JobQueue,
        options: RunOptions,
        waker: Waker,
        *,
        is_stopping: Callable[[], bool] = never,
        server_loop: "AbstractEventLoop | None" = None,
    ) -> None:
        super().__init__(jobs, options)
        if options.max_jobs or options.max_memory or any(pool.processes > 1 for pool in options.workers):
            log.warning("processes, max_jobs and max_memory are ignored in async mode")
        options = replace(options, max_jobs=None, max_memory=None)
        workers = [Worker(jobs, options, pool, server_loop) for pool in options.workers]
        for worker in workers:
            worker.workplace.is_stopping = is_stopping
        self.roles = RoleThreads(jobs, [*workers, *upkeep_roles(jobs, options)], waker)

    @property
    def is_busy(self) -> bool:
        return any(worker.active for worker in self.roles.workers)

    def tend(self) -> float:
        with suppress(QueueError):  # The roles report outages.
            self._presence.beat()
        return POLL

    def stop(self, deadline: float, give_up: Callable[[], object]) -> None:
        self.roles.stop(deadline, give_up)
        self._jobs.hooks.fire("supervisor_stop")
        with suppress(QueueError):
            self._presence.leave()
