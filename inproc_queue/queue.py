"""The object that an app creates."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload

from . import checks, django_setup
from .asyncform import async_form
from .catalog import Catalog
from .checks import Duration
from .definition import Definition, TaskOptions
from .errors import ConfigError, QueueError
from .hooks import Hooks
from .job import Job
from .lookout import Lookout
from .outbox import Outbox, Transaction
from .policies import DEFAULT_RETENTION, Rate, Retention
from .schedules import Schedules
from .selection import Selection
from .storage import DEFAULT_FILE, Storage, Url, url_from_environment
from .store import queries, queues
from .store.database import Database
from .store.records import State
from .stream import OutcomeStream
from .task import BatchTask, Enqueuer, Task, TaskDecorator

if TYPE_CHECKING:
    from .options import RunKeywords

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
F = TypeVar("F", bound=Callable[..., Any])


class JobQueue:
    """A set of tasks and the database of their jobs. Creating it opens nothing and starts nothing.

    `url` is a path, `sqlite:///...` or `postgresql://...`; without it, `INPROC_QUEUE_URL` or `inproc-queue.db`.
    `include` names modules to import before work starts. `lifespan` is a context manager, sync or async, or a
    function that makes one; each worker enters it once. `max_size` bounds a job's arguments, and its result, in
    bytes. `timeout` is how long a call waits for a database that does not respond.
    """

    def __init__(
        self,
        url: Url | None = None,
        *,
        include: Iterable[str] = (),
        lifespan: object = None,
        retention: Retention | None = None,
        max_size: int = 1 << 20,
        timeout: Duration = 10.0,
    ) -> None:
        self.home: str = sys._getframe(1).f_globals.get("__name__", "")
        """The module that created it, where a fork supervisor looks for it."""
        self.include: list[str] = []
        self.lifespan = lifespan
        self.retention = DEFAULT_RETENTION
        self.storage = Storage(url, self._locate)
        self.definitions = Catalog()
        self.hooks = Hooks()
        self.outbox = Outbox(self)
        self.lookout = Lookout(self)
        self.schedules = Schedules(self)
        self.configure(include=include)
        self._set_bounds(retention=retention, max_size=max_size, timeout=timeout)

    def configure(self, *, url: Url | None = None, include: Iterable[str] = (), lifespan: object = None) -> None:
        """Set what the constructor did not know yet. The database cannot change once it has been used."""
        if url is not None:
            self.storage.point_at(url)
        modules = [include] if isinstance(include, str) else include
        self.include += [module for module in modules if module not in self.include]
        self.lifespan = lifespan or self.lifespan

    @property
    def database(self) -> Database:
        return self.storage.committer().database

    def close(self) -> None:
        """Close this process's connections. They open again when needed."""
        self.lookout.stand_down()
        self.storage.close()

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> Task[P, Coroutine[Any, Any, R], R]: ...
    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Make a function, `def` or `async def`, a task. Use it bare or with options."""
        if function is None:
            return lambda function: self.task(function, **options)
        return Task(self, self.definitions.add(self._define(function, options)))

    def batch_task(
        self, size: int, *, wait: Duration = 0, **options: Unpack[TaskOptions]
    ) -> Callable[[Callable[[list[Item]], Any]], BatchTask[Item]]:
        """Make a task whose jobs are single items, and whose function takes a list of up to `size` of them.

        A job waits at most `wait` for the list to fill. The function returns None, or a list with each item's
        result; an exception in that list fails its item alone.
        """
        batch = (checks.whole("a batch's size", size, 1, 10_000), checks.seconds("a batch's wait", wait))
        return lambda function: BatchTask(self, self.definitions.add(self._define(function, options, batch=batch)))

    def remote(self, name: str, /, **options: Unpack[TaskOptions]) -> Enqueuer[..., Any]:
        """A task that some other program runs. Its jobs are never claimed here."""

        def elsewhere(*args: Any, **kwargs: Any) -> Any:
            raise QueueError(f"{name} runs elsewhere")

        definition = self._define(elsewhere, {**options, "name": name}, remote=True)
        known = self.definitions.add_remote(definition, has_options=bool(options))
        return Enqueuer(self, known, known.plan)

    def on(self, event: str) -> Callable[[F], F]:
        """Register a hook: for a job's event it takes a JobEvent, and for a process's nothing."""

        def register(callback: F) -> F:
            self.hooks.add(event, callback)
            return callback

        return register

    def around(self, wrapper: F) -> F:
        """Wrap every run in a generator that yields once, or a context manager, made from the current job."""
        self.hooks.add_wrapper(wrapper)
        return wrapper

    def transaction(self) -> Transaction:
        """With `with` or `async with`: store all the jobs enqueued inside, or none."""
        return Transaction(self.outbox)

    def running(self, **options: Unpack[RunKeywords]) -> AbstractContextManager[None]:
        """Run jobs in this process for as long as the `with` block lasts, then let them finish."""
        from .runtime.embedding import running

        return running(self, options)

    def get(self, job_id: str) -> Job[Any] | None:
        if not isinstance(job_id, str):
            raise ConfigError(f"a job's id is a string, not {job_id!r}")
        job_id = job_id.strip().lower()
        row = self.database.read(queries.get_by_id_or_alias, job_id) if job_id.isascii() and job_id.isalnum() else None
        return Job(self, row) if row else None

    def where(self, *, state: str | None = None, task: object = None, queue: str | None = None) -> Selection:
        """The jobs that match, to count, retry, cancel, delete or run now. `task` is a task or its name."""
        return Selection(self, state, task, queue)

    def find(
        self,
        *,
        state: str | None = None,
        task: object = None,
        queue: str | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Job[Any]]:
        """Ready jobs in the order they will run, finished ones by when they did, and otherwise the newest first."""
        chosen = self.where(state=state, task=task, queue=queue)
        limit, offset = checks.whole("limit", limit), checks.whole("offset", offset)
        rows = self.database.read(queries.find, chosen.state, chosen.queue, chosen.task, limit, offset)
        return [Job(self, row) for row in rows]

    def counts(self, *, task: object = None, queue: str | None = None) -> dict[State, int]:
        return self.where(task=task, queue=queue).counts()

    def outcomes(self, *, timeout: Duration | None = None) -> OutcomeStream:
        """Follow every job's end, whichever process it happens in."""
        return OutcomeStream(self.database, None if timeout is None else checks.seconds("timeout", timeout))

    def pause(self, queue: str) -> None:
        """Start no more of a queue's jobs, in any process, until `resume`."""
        self.database.write_synced(queues.set_paused, checks.queue_name(queue), True)

    def resume(self, queue: str) -> None:
        self.database.write_synced(queues.set_paused, checks.queue_name(queue), False)

    def limit(self, queue: str, *, concurrency: int | None = None, rate: Rate | None = None) -> None:
        """Set both limits of a queue, for all processes at once; None lifts one."""
        if checks.instance("rate", rate, Rate) and rate and (rate.key or rate.group):
            raise ConfigError("a queue's rate takes no key or group; put those on a task")
        window = rate.for_task("") if rate else None
        self.database.write_synced(
            queues.set_limits,
            checks.queue_name(queue),
            None if concurrency is None else checks.whole("concurrency", concurrency, 1),
            window.amount if window else None,
            window.per if window else None,
        )

    aget = async_form(get)
    afind = async_form(find)
    acounts = async_form(counts)
    apause = async_form(pause)
    aresume = async_form(resume)
    alimit = async_form(limit)

    def load_tasks(self) -> None:
        """Import the modules of `include`. In a Django project, also look after the ORM's connections from now on."""
        django_setup.set_up()
        for module in self.include:
            try:
                import_module(module)
            except Exception as error:
                raise ConfigError(f"cannot import {module!r}, named in include=: {error!r}") from error
        if django_setup.is_ready():
            from . import django_orm

            django_orm.look_after(self.definitions, self.hooks)

    def _set_bounds(self, *, retention: Retention | None, max_size: int, timeout: Duration) -> None:
        self.retention = checks.instance("retention", retention, Retention) or self.retention
        self.max_size = checks.whole("max_size", max_size, 1, 100 << 20)
        self.storage.timeout = checks.seconds("timeout", timeout, positive=True)

    # A framework's queue overrides these two, to bring in the project's settings.

    def _locate(self, url: Url | None) -> Url:
        return (url_from_environment() or DEFAULT_FILE) if url is None else url

    def _define(self, function: Callable[..., Any], options: TaskOptions, **kind: Any) -> Definition:
        return Definition(function, options, **kind)
