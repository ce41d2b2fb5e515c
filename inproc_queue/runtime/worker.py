"""The role that claims jobs, runs them and records their outcomes."""

import logging
import math
import threading
import time
from collections.abc import Callable
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

from ..context import Run, Workplace
from ..definition import Definition
from ..options import Pool, RunOptions
from ..queue import JobQueue
from ..store import bell, runs
from . import capture, execution, lifespan, presence, verdicts
from .claimer import Claimer
from .offers import Offers
from .recorder import Recorder, drain
from .role import POLL, Role
from .slots import Slots, Threads
from .waits import WaitMonitor
from .watchdog import Watchdog

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .coroutines import Coroutines

log = logging.getLogger("inproc_queue")


class Worker(Role):
    name = "worker"
    topics = bell.WORK + bell.ROOM + bell.STOP + bell.SOON

    def __init__(
        self, jobs: JobQueue, options: RunOptions, pool: Pool, server_loop: "AbstractEventLoop | None" = None
    ) -> None:
        super().__init__(jobs, options, pool.queues)
        self.workplace = Workplace(jobs, self.presence.id, self.waker.wake)
        self.active: dict[int, Run] = {}
        """Every run from its claim until its outcome is on record."""
        self.retiring = False
        """It takes no more jobs and then ends, but nobody is about to kill it."""
        self._pool, self._server_loop, self._max_memory = pool, server_loop, options.max_memory
        self._threads = Threads(pool.threads, self.workplace)
        self._coroutines: Coroutines | None = None
        self._coroutines_lock = threading.Lock()
        self.workplace.run_on_loop = lambda run, coroutine: self._loop_slots().run_from_thread(run, coroutine)
        self._offers = Offers(jobs, pool.queues)
        self._claimer = Claimer(self.workplace, self._offers, self._slots_for, self._start)
        self._claimer.budget = options.max_jobs or math.inf
        self._recorder = Recorder(self.workplace)
        self.watchdog = Watchdog(self.workplace, self.active, self._cancel_coroutine)
        self._wait_monitor = WaitMonitor(self.waker.wake, self._is_draining, self.watchdog.stop)
        self.workplace.create_wait = self._wait_monitor.create_wait
        self.presence.get_warning = self._wait_monitor.describe_stalled_wait
        self._leave_lifespan: Callable[[], object] | None = None
        self._must_resubmit = self._out_of_time = False
        self._portions = 1 if self._recorder.can_work_aside else 2
        """Jobs that are claimed ahead run in one portion for each statement that the worker itself waits for."""

    @property
    def is_finished(self) -> bool:
        return (self.draining or self.retiring) and not self.active

    @property
    def is_stuck(self) -> bool:
        """Nothing is left running but jobs that will not stop."""
        return bool(self.active) and len(self.watchdog.stuck) == len(self.active)

    def retire(self) -> None:
        self.retiring = True
        self.waker.wake()

    def cut_short(self) -> None:
        """The time for draining is up: cancel the coroutines. Threads keep their claims until they end."""
        self._out_of_time = True
        self._interrupt_if_out_of_time()  # The worker's thread may be blocked on the database.
        self.waker.wake()

    def open(self) -> None:
        capture.install(self.jobs)
        if self.jobs.lifespan is not None:
            self.workplace.state, self._leave_lifespan = lifespan.enter(self.jobs, self._loop_slots)

    def close(self) -> None:
        self.watchdog.close()
        self._recorder.close()
        try:
            if self._leave_lifespan:
                self._leave_lifespan()
        except BaseException:
            log.exception("Leaving the queue's lifespan failed")
        for slots in self._all_slots():
            slots.close()

    def stumbled(self) -> None:
        self.watchdog.audit_now()
        self._claimer.hear({bell.WORK})
        self._must_resubmit = True  # Some run may be waiting for a thread that could not be started.
        self._interrupt_if_out_of_time()

    def step(self, news: set[str]) -> float:
        self.workplace.sync_clock()
        self._heed(news)
        if self._wait_monitor.has_changed:
            self._use_freed_capacity()
        has_waits = any(slots.waits.job_count for slots in self._all_slots())
        claiming = not self._is_draining() and (has_waits or not self.retiring)
        for slots in self._all_slots():
            if not claiming or self._must_resubmit or time.monotonic() >= slots.recall_at:
                self._hand_back(slots, everything=not claiming)
        self._must_resubmit = False
        self._collect()
        if self._portions > 1:
            self._feed()
        self._record()
        self._heed(self.take_news())  # An ending may have released a more urgent job.
        pause = self._claim(has_waits) if claiming and (has_waits or not self.retiring) else POLL
        self._interrupt_if_out_of_time()
        if self._coroutines and self._coroutines.taken:
            pause = min(pause, self._coroutines.watch())
        return min(pause, self.watchdog.watch(), self._recorder.flush(), self._until_slots_need_it())

    def _until_slots_need_it(self) -> float:
        if any(slots.reserve and not slots.has_backlog for slots in self._all_slots()):
            return 0
        recall_at = min(slots.recall_at for slots in self._all_slots())
        # A run that was claimed ahead wakes nobody unless it is the last, and that one may take its time.
        return 0 if self.workplace.done and recall_at == math.inf else recall_at - time.monotonic()

    def _heed(self, news: set[str]) -> None:
        self._claimer.hear(news)
        if bell.STOP in news:
            self.watchdog.audit_now()

    def _is_draining(self) -> bool:
        return self.draining or self.workplace.is_stopping()

    def _use_freed_capacity(self) -> None:
        self._wait_monitor.has_changed = False
        self._claimer.hear({bell.WORK})
        for slots in self._all_slots():
            slots.resize()
            if self._offers.suspect and any(wait.run is self._offers.suspect for wait in slots.waits.list_waits()):
                self._offers.suspect = None  # Its isolation would keep the awaited job from being claimed.

    def _restrict_claims(self) -> None:
        """While jobs are waiting, keep capacity for what they await. A retiring worker claims nothing else."""
        throttled = {task for slots in self._all_slots() for task in slots.waits.find_throttled_tasks()}
        self._claimer.filter_offers(lambda task: task not in throttled)
        if self.retiring:
            self._claimer.budget = 1
            targets = [wait.target for slots in self._all_slots() for wait in slots.waits.list_waits()]
            # A blocked job, or a stream of outcomes, may need a job of any task.
            if all(target and target.state != "blocked" for target in targets):
                awaited = {target.job.task for target in targets if target and target.state == "ready"}
                self._claimer.filter_offers(awaited.__contains__)

    def _claim(self, has_waits: bool) -> float:
        self._claimer.look()
        if has_waits:
            self._restrict_claims()
        self._feed()
        pause = self._claimer.claim()
        is_spent = self._claimer.budget <= 0 and not self.retiring
        if is_spent and not any(slots.reserve or slots.has_backlog for slots in self._all_slots()):
            log.info("The worker has taken its share of jobs, and will be replaced")
            self.retire()
        return pause

    def _feed(self) -> None:
        for slots in self._all_slots():
            slots.feed()

    def _all_slots(self) -> list[Slots]:
        return [self._threads, self._coroutines] if self._coroutines else [self._threads]

    def _slots_for(self, task: Definition) -> Slots:
        return self._loop_slots() if task.runs_on_loop else self._threads

    def _loop_slots(self) -> "Coroutines":
        if self._coroutines is None:
            from .coroutines import Coroutines  # A worker without async tasks never imports asyncio.

            with self._coroutines_lock:  # Job threads call this too.
                if self._coroutines is None:
                    self._coroutines = Coroutines(self._pool.coroutines, self.workplace, self._server_loop)
        return self._coroutines

    def _cancel_coroutine(self, run: Run) -> None:
        if self._coroutines:
            self._coroutines.interrupt(run)

    def _start(self, slots: Slots, claimed: list[Run], ahead: bool) -> None:
        if self.active and (twins := [run for run in claimed if run.seq in self.active]):
            # These were taken over and have come back, while their first runs still go on here.
            later = self.database.now() + POLL
            for run in twins:
                run.ending = runs.unstarted(run.seq, run.claim, run_at=later)
            self.database.transact(runs.end, [run.ending for run in twins if run.ending])
            claimed = [run for run in claimed if run.seq not in self.active]
        definitions, workplace, active = self.jobs.definitions, self.workplace, self.active
        for run in claimed:
            run.definition, run.workplace, run.ahead = definitions[run.task], workplace, ahead
            run.pool, active[run.seq] = slots, run
        if claimed and claimed[0].definition.batch:
            claimed[0].batch, claimed = claimed, claimed[:1]
        for task in set(map(attrgetter("definition"), claimed)):
            self.watchdog.expect(task.timeout)
        slots.taken += len(claimed)
        if ahead:
            slots.keep(claimed, self._portions)
        else:
            slots.submit(claimed)

    def _hand_back(self, slots: Slots, *, everything: bool) -> None:
        kept = []
        for run in slots.recall():
            if everything or run.ahead:
                execution.hand_back(run)
                self._offers.distrust(run.task)
                self.workplace.done.append(run)
            else:
                kept.append(run)
        if kept:
            slots.submit(kept)

    def _collect(self) -> None:
        done = drain(self.workplace.done)
        for task, group in groupby(done, attrgetter("definition")):
            ended = list(group)
            for run in ended:
                run.pool.taken -= 1
            self._recorder.ended += [member for run in ended for member in run.batch] if task.batch else ended
            if timed := [run.finished - run.started for run in ended if run.finished]:
                self._offers.measure(ended[0].task, sum(timed) / len(timed), len(timed))
        if done and self._max_memory and not self.retiring and presence.memory() > self._max_memory:
            log.info("The worker has outgrown max_memory, and will be replaced")
            self.retire()

    def _record(self) -> None:
        is_streaming = any(slots.is_streaming for slots in self._all_slots())
        while recorded := self._recorder.record(in_background=is_streaming):
            for run in recorded:
                del self.active[run.seq]
                run.batch = run.dependencies = None  # These form reference cycles, and the collector ignores a Run.

    def _interrupt_if_out_of_time(self) -> None:
        if self._out_of_time:
            for run in list(self.active.values()):
                if run.pool is self._coroutines or run.handle:
                    self.watchdog.stop(run, verdicts.SHUTDOWN)
            for wait in self._threads.waits.list_waits():
                if not wait.run.definition.rules.once:
                    self.watchdog.stop(wait.run, verdicts.INTERRUPTED)
