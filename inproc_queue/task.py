"""What `@jobs.task` returns: the function, with ways to enqueue it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, overload

from msgspec.structs import replace

from . import checks
from .checks import Duration
from .definition import Definition
from .errors import ArgumentError, ConfigError
from .job import Job
from .policies import Dedupe
from .store.records import Draft, Plan, new_id, new_ids

if TYPE_CHECKING:
    from .queue import JobQueue

P = ParamSpec("P")
R = TypeVar("R")
Returned = TypeVar("Returned")
Item = TypeVar("Item")

Call = Sequence[Any] | Mapping[str, Any]
"""One job of `enqueue_many`: a tuple of arguments, or a dict of keyword arguments."""


class Enqueuer(Generic[P, R]):
    """A task, with the options of `using`."""

    def __init__(
        self,
        jobs: JobQueue,
        definition: Definition,
        plan: Plan,
        after: tuple[Draft | str, ...] = (),
        connection: object = None,
    ) -> None:
        self.jobs = jobs
        self.definition = definition
        self._plan = plan
        self._after = after
        self._connection = connection

    @property
    def name(self) -> str:
        return self.definition.name

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Store a job. It is on disk when this returns, or when the transaction around it commits."""
        draft = self.draft(args, kwargs)
        self.jobs.outbox.send([draft], self._connection)
        return Job(self.jobs, draft)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        draft = self.draft(args, kwargs)
        await self.jobs.outbox.asend([draft], self._connection)
        return Job(self.jobs, draft)

    def enqueue_many(self, calls: Iterable[Call]) -> list[Job[R]]:
        """Store a job for each tuple of arguments or dict of keyword arguments: all of them, or none."""
        drafts = self._drafts(calls)
        self.jobs.outbox.send(drafts, self._connection)
        return [Job(self.jobs, draft) for draft in drafts]

    async def aenqueue_many(self, calls: Iterable[Call]) -> list[Job[R]]:
        import asyncio

        drafts = await asyncio.to_thread(self._drafts, list(calls))
        await self.jobs.outbox.asend(drafts, self._connection)
        return [Job(self.jobs, draft) for draft in drafts]

    def using(
        self,
        *,
        delay: Duration | None = None,
        run_at: datetime | None = None,
        priority: int | None = None,
        queue: str | None = None,
        lifo: bool | None = None,
        expires: Duration | None = None,
        dedupe: Dedupe | str | None = None,
        after: Job[Any] | str | Iterable[Job[Any] | str] | None = None,
        on_failure: str | None = None,
        connection: object = None,
    ) -> Enqueuer[P, R]:
        """The same task with other options. `on_failure="run"` runs the job even if one it waits for fails."""
        changes: dict[str, Any] = {}
        if delay is not None and run_at is not None:
            raise ConfigError("give either delay or run_at, not both")
        if delay is not None:
            changes.update(delay=checks.seconds("delay", delay), run_at=None)
        if run_at is not None:
            changes.update(delay=0.0, run_at=checks.timestamp("run_at", run_at))
        if priority is not None:
            changes["priority"] = checks.priority(priority)
        if queue is not None:
            changes["queue"] = checks.queue_name(queue)
        if lifo is not None:
            changes["lifo"] = bool(lifo)
        if expires is not None:
            changes["expires"] = checks.seconds("expires", expires, positive=True)
        if dedupe is not None:
            changes["dedupe"] = (dedupe if isinstance(dedupe, Dedupe) else Dedupe(dedupe)).for_task(self._plan.task)
        if on_failure is not None:
            changes["lenient"] = checks.choice("on_failure", on_failure, ("fail", "run")) == "run"
        plan = replace(self._plan, **changes)
        if plan.dedupe and plan.dedupe.mode == "debounce":
            plan = replace(plan, delay=max(plan.delay, plan.dedupe.window))
        waits_for = self._after if after is None else Job.references(after)
        if plan.dedupe and plan.dedupe.mode in ("debounce", "keep_latest") and waits_for:
            raise ConfigError(f"{plan.dedupe.mode} replaces a job's arguments, so it cannot be combined with after=")
        return Enqueuer(
            self.jobs,
            self.definition,
            plan,
            waits_for,
            self._connection if connection is None else connection,
        )

    def draft(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Draft:
        draft = self.definition.draft(new_id(), self._plan, args, kwargs, self.jobs.max_size)
        draft.after = self._after
        return draft

    def _drafts(self, calls: Iterable[Call]) -> list[Draft]:
        calls = list(calls)
        make, plan, limit = self.definition.draft, self._plan, self.jobs.max_size
        drafts: list[Draft] = []
        try:
            for job, call in zip(new_ids(len(calls)), calls, strict=True):
                if isinstance(call, (tuple, list)):
                    drafts.append(make(job, plan, call, {}, limit))
                elif isinstance(call, Mapping):
                    drafts.append(make(job, plan, (), dict(call), limit))
                else:
                    raise ArgumentError(
                        f"each call must be a tuple of arguments, such as (x,), or a dict, not {type(call).__name__}"
                    )
        except ArgumentError as error:
            raise ArgumentError(f"item {len(drafts)} of enqueue_many: {error}") from error.__cause__
        if self._after:
            for draft in drafts:
                draft.after = self._after
        return drafts


class Task(Enqueuer[P, R], Generic[P, Returned, R]):
    """Calling it is an ordinary call, which returns `Returned`; its jobs have results of type `R`."""

    def __init__(self, jobs: JobQueue, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        super().__init__(jobs, definition, definition.plan)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        result: Returned = self.definition.function(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<Task {self.name}>"


class BatchTask(Enqueuer[[Item], Any]):
    """Each job is one item; the function is called with a list of them."""

    def __init__(self, jobs: JobQueue, definition: Definition) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        super().__init__(jobs, definition, definition.plan)

    def __call__(self, items: list[Item], /) -> Any:
        return self.definition.function(items)


class TaskDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...
