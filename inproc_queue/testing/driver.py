"""Stepping the real worker and scheduler until nothing is due, and moving their clock."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty
from typing import TYPE_CHECKING

from ..context import Run, Workplace
from ..hooks import JobEvent
from ..options import Pool, RunOptions
from ..queue import JobQueue
from ..runtime.role import never
from ..runtime.scheduler import Scheduler, declared_schedules
from ..runtime.slots import Threads
from ..runtime.worker import Worker
from ..store import agenda, bell, schedules

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

MOST_RUNS = 10_000
"""At one moment; more means that jobs keep enqueueing each other."""


class _CallersThread(Threads):
    """The test's own thread is the one job thread, so jobs see its database transaction and its debugger."""

    def __init__(self, workplace: Workplace) -> None:
        super().__init__(1, workplace)
        self._started = 1
        self._extra_threads: list[threading.Thread] = []

    def serve(self) -> None:
        self._serve(self._inbox.get)

    def submit(self, runs: list[Run]) -> None:
        """While a job waits, other jobs run on extra threads, which exit as soon as they are idle."""
        for run in runs:
            self._inbox.put(run)
        self._extra_threads = [thread for thread in self._extra_threads if thread.is_alive()]
        if self.has_backlog and len(self._extra_threads) < self.waits.freed_count:
            self._extra_threads.append(self._start_thread(self._get_run_during_wait))

    def _get_run_during_wait(self) -> Run | None:
        with suppress(Empty):
            if self.waits.job_count:
                return self._inbox.get_nowait()
        return None


class _Worker(Worker):
    def __init__(self, jobs: JobQueue, loop: "AbstractEventLoop | None") -> None:
        super().__init__(jobs, RunOptions(), Pool(threads=1), loop)
        self._threads = self.thread = _CallersThread(self.workplace)


class Driver:
    """One call of `run`, `advance` or `finish`. It leaves out the dispatcher, which would prune what a test reads."""

    def __init__(self, jobs: JobQueue, loop: "AbstractEventLoop | None", check: bool) -> None:
        self.started: list[str] = []
        self._jobs, self._database, self._check = jobs, jobs.database, check
        self._worker = _Worker(jobs, loop)
        self._error: BaseException | None = None

    def perform(self, script: Callable[[], object]) -> None:
        """Follow the script on another thread while this one runs the plain jobs."""
        worker, hooks, outcome = self._worker, self._jobs.hooks, Future[object]()

        def follow() -> None:
            try:
                outcome.set_result(script())
            except BaseException as error:
                outcome.set_exception(error)
            worker.thread.close()

        events = ("started", "retrying", "failed")
        worker.open()
        hooks.fire("worker_start")
        for event in events:
            hooks.add(event, self._note)
        try:
            threading.Thread(target=follow, name="inproc-queue-worker", daemon=True).start()
            worker.thread.serve()
            outcome.result()
        finally:
            worker.drain()
            for event in events:
                hooks.callbacks[event].remove(self._note)
            worker.close()
            hooks.fire("worker_stop")
            worker.presence.leave()
        if self._error:
            raise self._error

    def settle(self) -> float:
        """Run jobs until none is due; return the seconds after which the worker would look again."""
        worker, most, idle, pause = self._worker, len(self.started) + MOST_RUNS, 0, 0.0
        news = {bell.WORK, bell.ROOM}  # In place of the bell, whose news may still be on its way.
        while idle < 2 and not worker.is_finished:
            if len(self.started) > most:
                self._stop(AssertionError(f"{MOST_RUNS:,} jobs have run, and more keep coming"))
            was_busy = agenda.work_off(self._database, self._database.read(agenda.read)) or bool(worker.active)
            worker.presence.beat()
            pause = worker.step(news)
            worker.thread.submit([])  # An extra thread may have been exiting during the last submit.
            news = {bell.WORK, bell.ROOM} if was_busy else {bell.WORK}
            idle = 0 if was_busy or worker.active or pause <= 0 else idle + 1
            if worker.active:
                worker.waker.sleep(min(pause, 0.05))
        return pause

    def travel(self, until: float, done: Callable[[], bool] = never) -> None:
        """Stop the clock at each moment up to `until` at which something is due, and run it."""
        database, scheduler = self._database, Scheduler(self._jobs, RunOptions())
        names = [definition.name for definition in declared_schedules(self._jobs)]
        quiet_since = database.now()
        while True:
            ran, is_last = len(self.started), database.now() >= until
            scheduler.step(set())
            pause = self.settle()
            now = database.now()
            due = [database.read(agenda.read).due_at, database.read(schedules.next_due, names)]
            moment = min((at for at in due if at is not None), default=math.inf)
            if self._worker.draining or done() or (is_last and moment > until):
                return
            if len(self.started) > ran:
                quiet_since = now
            if self._jobs.counts()["ready"]:  # Held by a limit or a batch's wait, for a time that is not on record.
                moment = min(moment, now + max(pause, (now - quiet_since) / 50))
            database.clock_offset += max(0.0, min(moment, until) - database.now())

    def _note(self, event: JobEvent) -> None:
        if event.name == "started":
            self.started.append(event.id)
        elif event.error and (self._check or not isinstance(event.error, Exception)):  # Ctrl-C, or pytest.fail().
            event.error.add_note(f"Raised by job {event.id} ({event.task}) on attempt {event.attempt}.")
            self._stop(event.error)

    def _stop(self, error: BaseException) -> None:
        self._error = self._error or error
        self._worker.drain()
