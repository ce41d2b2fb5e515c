"""The handle by which a test runs jobs, moves time and looks at what was enqueued."""

import asyncio
import tempfile
from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from .. import checks
from ..checks import Duration
from ..errors import ConfigError
from ..job import Job
from ..queue import JobQueue
from ..storage import Url
from ..store import open_database
from . import matching
from .driver import Driver

P = ParamSpec("P")
R = TypeVar("R")

_tests_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("inproc_queue_tests_loop", default=None)


@contextmanager
def isolated(jobs: JobQueue, *, start: datetime | None = None, url: Url | None = None) -> Iterator["IsolatedQueue"]:
    """Point `jobs` at an empty database until the block ends, whatever the app configures meanwhile.

    `start` sets the queue's clock. `url` names a database in place of a temporary one, such as the app's own
    test database when it enqueues with `connection=`.
    """
    if not isinstance(jobs, JobQueue):
        raise ConfigError(f"isolated() takes the app's JobQueue, not {jobs!r}")
    jobs.load_tasks()
    with tempfile.TemporaryDirectory(prefix="inproc-queue-test-") as folder:
        database = open_database(str(url or Path(folder, "queue.db")), timeout=jobs.storage.timeout)
        database.check()
        if start is not None:
            database.clock_offset = checks.timestamp("start", start) - database.now()
        with jobs.storage.replaced_by(database), closing(jobs):
            yield IsolatedQueue(jobs)


def _on_this_loop(blocking: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    async def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        """For async tests: async tasks run on the test's event loop, and can share its connections."""
        token = _tests_loop.set(asyncio.get_running_loop())
        try:
            return await asyncio.to_thread(blocking, *args, **kwargs)
        finally:
            _tests_loop.reset(token)

    return twin


class IsolatedQueue:
    def __init__(self, jobs: JobQueue) -> None:
        self.jobs = jobs

    @property
    def now(self) -> datetime:
        """The queue's time. The app's own `datetime.now()` does not move with it."""
        return datetime.fromtimestamp(self.jobs.database.now(), UTC)

    def run(self, *, check: bool = True) -> list[Job[Any]]:
        """Run the jobs that are due, and those that they enqueue; return them in the order they first started.

        With `check`, the first exception that a task raises ends the run, and is raised here.
        """
        __tracebackhide__ = True
        driver = Driver(self.jobs, _tests_loop.get(), check)
        driver.perform(driver.settle)
        return self._snapshots(driver.started)

    def advance(self, by: Duration | datetime, *, check: bool = True) -> list[Job[Any]]:
        """Move time forward, by a duration or to a moment, running each delay, retry and schedule on the way."""
        __tracebackhide__ = True
        now = self.jobs.database.now()
        until = checks.timestamp("the moment", by) if isinstance(by, datetime) else now + checks.seconds("by", by)
        if until < now:
            raise ConfigError(f"time only moves forward, and it is {self.now} already; see isolated(start=...)")
        driver = Driver(self.jobs, _tests_loop.get(), check)
        driver.perform(lambda: driver.travel(until))
        return self._snapshots(driver.started)

    def finish(self, job: Job[R], *, within: Duration = timedelta(days=1)) -> R:
        """Move time forward until the job has finished, through any retries. Return its result or raise JobFailed."""
        __tracebackhide__ = True
        until = self.jobs.database.now() + checks.seconds("within", within)
        driver = Driver(self.jobs, _tests_loop.get(), check=False)
        driver.perform(lambda: driver.travel(until, lambda: job.refresh().finished))
        if not job.refresh().finished:
            raise AssertionError(f"{job} has not finished within {within}; the queue has:{self._show()}")
        return job.result

    arun = _on_this_loop(run)
    aadvance = _on_this_loop(advance)
    afinish = _on_this_loop(finish)

    def enqueued(self, task: object = None, /, *args: Any, **kwargs: Any) -> list[Job[Any]]:
        """The jobs of `task`, in any state and oldest first, that have at least the given arguments."""
        name = None if task is None else matching.task_name(self.jobs, task)
        found = self.jobs.find(task=name, limit=checks.LARGEST_NUMBER)[::-1]
        return [job for job in found if not (args or kwargs) or matching.has_arguments(self.jobs, job, args, kwargs)]

    def assert_enqueued(self, task: object, /, *args: Any, **kwargs: Any) -> Job[Any]:
        """Exactly one job matches, as for `enqueued`; return it."""
        __tracebackhide__ = True
        found = self.enqueued(task, *args, **kwargs)
        if len(found) != 1:
            call = matching.show_call(matching.task_name(self.jobs, task), args, kwargs)
            raise AssertionError(f"expected one job like {call}, found {len(found)}; the queue has:{self._show()}")
        return found[0]

    def assert_not_enqueued(self, task: object = None, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if found := self.enqueued(task, *args, **kwargs):
            raise AssertionError(f"expected no such job, found {len(found)}:{matching.show_jobs(found)}")

    def _snapshots(self, ids: list[str]) -> list[Job[Any]]:
        return [job for job in map(self.jobs.get, dict.fromkeys(ids)) if job]

    def _show(self) -> str:
        return matching.show_jobs(self.enqueued())
