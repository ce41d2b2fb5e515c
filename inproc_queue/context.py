"""What a task knows about the job that it is running."""

from __future__ import annotations

import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from msgspec.structs import replace

from . import checks
from .asyncform import async_form
from .codec import PLAIN, Codec
from .definition import Definition
from .errors import Abort, ArgumentError, ConfigError, QueueError
from .execution_context import running as running
from .fidelity import Unfit
from .job import Job
from .signature import Signature
from .store import control, flows, journal, queries
from .store.claims import Claimed
from .store.records import BATCH, Draft, JobRow, Plan
from .store.runs import Ending

if TYPE_CHECKING:
    from .polling import Wait, WaitTarget
    from .queue import JobQueue

T = TypeVar("T")

LARGEST_PROGRESS = 16 << 10


class Workplace:
    """What the runs of one worker share. Its deques carry news from their threads to the worker's."""

    def __init__(self, jobs: JobQueue, worker: str, wake: Callable[[], None]) -> None:
        self.jobs = jobs
        self.worker = worker
        self.wake = wake
        self.state: Any = None
        self.is_stopping: Callable[[], bool] = lambda: False
        self.run_on_loop: Callable[[Run, Any], Any]
        """Set by the worker: runs a coroutine for a job on a thread, and returns its result."""
        self.create_wait: Callable[[Run, WaitTarget | None, bool, bool], Wait | None]
        """Set by the worker: see `WaitMonitor.create_wait`."""
        self.done: deque[Run] = deque()
        self.reports: deque[Run] = deque()
        self.log_lines: deque[journal.NewLogLine] = deque()
        self.sync_clock()

    def sync_clock(self) -> None:
        self.epoch = self.jobs.database.now() - time.monotonic()
        """Turns the monotonic clock into the database's."""


class Run(Claimed):
    """One claimed job on its way through a worker. Times are monotonic."""

    definition: Definition = None  # type: ignore[assignment]  # These two are set as soon as it is decoded.
    workplace: Workplace = None  # type: ignore[assignment]
    pool: Any = None
    """The thread or coroutine pool whose capacity it uses."""
    ahead: bool = False
    frees_room: bool = False
    """It may count against a concurrency limit, so workers must hear of its end."""
    batch: Any = None
    """For a batch task, the runs of its call, of which the first stands for all."""
    started: float = 0.0
    finished: float = 0.0
    result: str | None = None
    ending: Ending | None = None
    """Set unless it simply succeeded."""
    hold: Any = None
    stop: str | None = None
    stopped_at: float = 0.0
    stuck: bool = False
    retry_delay: float | None = None
    handle: Any = None
    progress: str | None = None
    reported: bool = False
    logged: int = 0
    dependencies: Any = None


def current_job() -> CurrentJob:
    try:
        return CurrentJob(running.get())
    except LookupError:
        raise QueueError("current_job() works only inside a task that is running as a job") from None


class CurrentJob:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._jobs = run.workplace.jobs
        self.id = run.id
        self.task = run.task
        self.queue = run.queue
        self.attempt = run.attempts
        """1 on the first run. An interrupted run counts, though it spends no retry."""

    @property
    def state(self) -> Any:
        """What the queue's `lifespan` yielded."""
        return self._run.workplace.state

    @property
    def cancelled(self) -> bool:
        """True once the job is cancelled or has timed out. A plain function should look, and return."""
        return self._run.stop is not None

    @property
    def meta(self) -> dict[str, str]:
        """What integrations stored about the caller, such as its trace."""
        return dict(PLAIN.decode(self._run.meta or "{}"))

    def report(self, progress: object) -> None:
        """Set the job's progress to any value that needs no annotation. Writes are batched, so a loop may call this."""
        run = self._run
        try:
            run.progress = PLAIN.encode(progress, LARGEST_PROGRESS).decode()
        except Unfit as problem:
            raise ArgumentError(f"the progress {problem}") from None
        if not run.reported:
            run.reported = True
            run.workplace.reports.append(run)
            run.workplace.wake()

    @property
    def dependencies(self) -> list[Job[Any]]:
        """The jobs that this one waited for, in the order given; each has its `result` or `error`."""
        return self._dependencies()

    def _dependencies(self) -> list[Job[Any]]:
        if self._run.dependencies is None:
            database = self._jobs.database
            ids = database.read(flows.dependencies, self.id, checks.LARGEST_NUMBER)
            rows: dict[str, JobRow] = {}
            for start in range(0, len(ids), BATCH):
                rows |= {row.id: row for row in database.read(queries.get, ids[start : start + BATCH])}
            self._run.dependencies = [Job(self._jobs, rows.get(job) or self._deleted(job)) for job in ids]
        return list(self._run.dependencies)

    def _deleted(self, job: str) -> JobRow:
        """Keeps its place in the list, or the others' results would be taken for its own."""
        blank: Job[Any] = Job(self._jobs, Draft(job, Plan("", ""), "[[],{}]", state="cancelled"))
        return replace(blank.row, error=control.DELETED)

    def add(self, jobs: Job[Any] | str | Iterable[Job[Any] | str]) -> None:
        """Make whatever waits for this job wait for these too: stored jobs, or their ids."""
        ids = {job if isinstance(job, str) else job.id for job in Job.references(jobs)}
        self._jobs.database.transact_synced(journal.add_to_flow, self._run.batch or [self._run], ids)

    def step(self, name: str, function: Callable[[], T]) -> T:
        """Call `function` unless an earlier run has; return its result, which is on disk by then."""
        if inspect.iscoroutinefunction(function):
            raise ConfigError(f"step {name!r} is an async function; use `await current_job().astep(...)`")
        name, codec, stored = self._find_step(name, function)
        result: T = self._save_step(name, codec, function()) if stored is None else codec.decode(stored)
        return result

    @overload
    async def astep(self, name: str, function: Callable[[], Awaitable[T]]) -> T: ...
    @overload
    async def astep(self, name: str, function: Callable[[], T]) -> T: ...
    async def astep(self, name: str, function: Callable[[], Any]) -> Any:
        name, codec, stored = await async_form(self._find_step)(name, function)
        if stored is not None:
            return codec.decode(stored)
        result = function()
        return await async_form(self._save_step)(name, codec, await result if inspect.isawaitable(result) else result)

    adependencies = async_form(_dependencies)
    aadd = async_form(add)

    def _find_step(self, name: str, function: Callable[[], object]) -> tuple[str, Codec, str | None]:
        name = checks.name("a step's name", name)
        if self._run.batch:
            raise Abort("a batch task has no steps, since a retry may come with other items")
        if not callable(function):
            raise ConfigError(f"step {name!r} needs a function to call, such as `lambda: ...`, not its result")
        while isinstance(function, partial):
            function = function.func
        is_annotated = inspect.isfunction(function) or inspect.ismethod(function)
        codec = Signature(name, function).result if is_annotated else PLAIN
        return name, codec, self._jobs.database.read(journal.step, self.id, name)

    def _save_step(self, name: str, codec: Codec, result: Any) -> Any:
        """Returns the result as a rerun would get it."""
        try:
            text = codec.encode(result, self._jobs.max_size)
        except Unfit as problem:
            # A retry would repeat the step's effect, only to fail here again.
            raise Abort(f"the result of step {name!r} {problem}") from None
        self._jobs.database.transact_synced(journal.save_step, self._run, name, text.decode())
        return codec.decode(text)
