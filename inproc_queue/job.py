"""A job, as a snapshot that can be renewed, awaited and managed from any process."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from . import checks
from .asyncform import async_form
from .checks import Duration
from .codec import PLAIN, stored_text
from .errors import ConfigError, JobCancelled, JobFailed, JobNotFound, ResultError
from .execution_context import running
from .polling import Polling, WaitTarget
from .snapshot import Snapshot
from .store import control, journal, queries
from .store.records import FINISHED, Draft, JobRow

if TYPE_CHECKING:
    from .queue import JobQueue

R = TypeVar("R")


class Job(Snapshot, Generic[R]):
    __slots__ = ("_creator", "_jobs")

    def __init__(self, jobs: JobQueue, source: JobRow | Draft) -> None:
        self._jobs = jobs
        self._source = source
        self._creator = running.get(None)

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.task} {self.state}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def result(self) -> R:
        """What the task returned. Raises JobFailed if it will not return, and ResultError if it has not yet."""
        if self.state in ("failed", "cancelled"):
            raise (JobFailed if self.state == "failed" else JobCancelled)(self)
        if self.state != "succeeded":
            raise ResultError(f"job {self.id} was {self.state} when last read; wait() for it")
        if self.error:
            raise ResultError(f"job {self.id} succeeded, but {self.error}")
        definition = self._jobs.definitions.get(self.task)
        try:
            text = stored_text(self.row.result)
            result: R = (definition.signature.result if definition and text else PLAIN).decode(text or "null")
        except Exception as error:  # Rebuilding it may run the app's validators.
            raise ResultError(f"job {self.id} succeeded, but its result cannot be read: {error}") from None
        return result

    def refresh(self) -> Self:
        rows = self._jobs.database.read(queries.get, [self.id])
        if not rows:
            raise self._not_found()
        self._source = rows[0]
        return self

    def wait(self, timeout: Duration | None = None) -> R:
        """Block until it finishes, and return its result; or raise JobFailed or TimeoutError."""
        self._jobs.lookout.before_blocking()
        return next(iter(self._finishing(timeout))).result

    async def await_result(self, timeout: Duration | None = None) -> R:
        return (await anext(aiter(self._finishing(timeout)))).result

    def watch(self) -> Polling[Job[R]]:
        """A snapshot now and at each change of state or progress, until it finishes; for `for` or `async for`."""
        seen, target = None, WaitTarget(self._jobs, self, self._creator)

        def poll() -> list[Job[R]] | None:
            nonlocal seen
            if seen and seen.state in FINISHED:
                return None
            status = self._status()
            target.state = status.state
            if status == seen:
                return []
            row = self.refresh().row
            seen = queries.Status(row.state, row.attempts, stored_text(row.progress))
            return [Job(self._jobs, row)]

        return Polling(poll, target=target)

    def logs(self) -> list[journal.LogLine]:
        """What its runs wrote through `logging`."""
        return self._jobs.database.read(journal.logs, self.id)

    def cancel(self) -> bool:
        """End it if it is waiting, or ask it to stop if it is running. False if it has already finished."""
        return self._change(control.cancel)

    def retry(self) -> bool:
        """Run a failed or cancelled job again, with fresh retries, and revive what failed because of it."""
        return self._change(control.retry)

    def run_now(self) -> bool:
        """Stop waiting for its time."""
        return self._change(control.reschedule, 0.0, None)

    def reschedule(self, *, delay: Duration | None = None, run_at: datetime | None = None) -> bool:
        if run_at is not None and delay is None:
            return self._change(control.reschedule, 0.0, checks.timestamp("run_at", run_at))
        if delay is not None and run_at is None:
            return self._change(control.reschedule, checks.seconds("delay", delay), None)
        raise ConfigError("give either delay or run_at")

    def set_priority(self, priority: int) -> bool:
        return self._change(control.set_priority, checks.priority(priority))

    def delete(self) -> bool:
        """Remove it, unless it is running."""
        return self._jobs.database.transact_synced(control.delete, [self.id]) > 0

    arefresh = async_form(refresh)
    alogs = async_form(logs)
    acancel = async_form(cancel)
    aretry = async_form(retry)
    arun_now = async_form(run_now)
    areschedule = async_form(reschedule)
    aset_priority = async_form(set_priority)
    adelete = async_form(delete)

    @staticmethod
    def references(jobs: Job[Any] | str | Iterable[Job[Any] | str]) -> tuple[Draft | str, ...]:
        """Ids; but a job that is not stored yet stays a draft, since deduplication may change its id."""
        found: list[Draft | str] = []
        for job in jobs if isinstance(jobs, Iterable) and not isinstance(jobs, str) else [jobs]:
            if not isinstance(job, Job):
                found.append(checks.name("a job, or its id,", job))
            elif isinstance(job._source, Draft) and not job._source.created_at:
                found.append(job._source)
            else:
                found.append(job.id)
        return tuple(found)

    def _change(self, operation: Callable[..., int], *args: object) -> bool:
        changed = self._jobs.database.transact_synced(operation, [self.id], *args)
        self.refresh()
        return changed > 0

    def _status(self) -> queries.Status:
        if status := self._jobs.database.read(queries.status, self.id):
            return status
        raise self._not_found()

    def _finishing(self, timeout: Duration | None) -> Polling[Self]:
        target = WaitTarget(self._jobs, self, self._creator)

        def poll() -> list[Self]:
            target.state = self._status().state
            return [self] if target.state in FINISHED and self.refresh().finished else []

        seconds = None if timeout is None else checks.seconds("timeout", timeout)
        message = f"job {self.id} did not finish in time; is a worker running that knows its task?"
        return Polling(poll, seconds, message, target)

    def _not_found(self) -> JobNotFound:
        return JobNotFound(f"there is no job {self.id}: it was deleted or pruned, or its transaction has not committed")
