"""Stopping runs: those that time out, are cancelled from any process, or have been taken over."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ..context import Run, Workplace
from ..store import runs
from . import verdicts
from .pending_timeouts import list_timeouts, persist_timeouts, write_timeout_file
from .recorder import drain
from .role import POLL
from .waker import Waker

GRACE = 2.0
"""How long a run may take to stop before it counts as stuck."""
MAX_TIMER_SLEEP_SECONDS = 3600.0
"""`poll` rejects a timeout of more than about 24 days."""

log = logging.getLogger("inproc_queue")


class Watchdog:
    """Deadlines are checked on a timer thread that never uses the database, so an outage does not delay them."""

    def __init__(self, workplace: Workplace, active: dict[int, Run], interrupt: Callable[[Run], None]) -> None:
        self._workplace = workplace
        self._database = workplace.jobs.database
        self._active = active
        self._interrupt = interrupt
        self._audit_at = self._clock_at = math.inf
        self._lock = threading.Lock()
        """Guards `_clock_at`, `_timer_waker` and the first assignment of a run's `stop`."""
        self._timer_waker: Waker | None = None
        self._is_closed = False
        self._unpersisted_timeouts: deque[Run] = deque()

    @property
    def stuck(self) -> set[int]:
        """The jobs whose runs go on although they were told to stop."""
        return {seq for seq, run in list(self._active.items()) if run.stuck}

    def expect(self, timeout: float | None) -> None:
        """Runs have been started, of which the first may time out after `timeout`."""
        now = time.monotonic()
        self._audit_at = min(self._audit_at, now + POLL)
        if timeout:
            self._schedule_check(now + timeout)

    def audit_now(self) -> None:
        self._audit_at = 0.0

    def watch(self) -> float:
        """Return the seconds until there is something to look at again."""
        now = time.monotonic()
        if now >= self._audit_at:
            self._audit()
            self._audit_at = now + POLL if self._active else math.inf
        if timed_out := list_timeouts(self._unpersisted_timeouts.copy()):
            self._database.transact(persist_timeouts, timed_out)
            drain(self._unpersisted_timeouts, len(timed_out))
        if self._timer_waker is None and self._clock_at < math.inf:
            self._start_timer()
        return self._audit_at - now

    def stop(self, run: Run, reason: str) -> None:
        """Any thread may call this. The first reason is kept."""
        with self._lock:
            if run.stop is not None:
                return
            run.stopped_at = time.monotonic()
            run.stop = reason
        self._interrupt(run)
        self._schedule_check(run.stopped_at + GRACE)

    def close(self) -> None:
        self._is_closed = True
        if self._timer_waker:
            self._timer_waker.wake()

    def _schedule_check(self, deadline: float) -> None:
        with self._lock:
            if deadline >= self._clock_at:
                return
            self._clock_at = deadline
        with suppress(RuntimeError, OSError):  # No thread or pipe is available: `watch` retries, and raises.
            self._start_timer().wake()

    def _start_timer(self) -> Waker:
        with self._lock:
            if self._timer_waker is None:
                waker = Waker()
                threading.Thread(target=self._run_timer, args=(waker,), name="inproc-queue-timer", daemon=True).start()
                self._timer_waker = waker
            return self._timer_waker

    def _run_timer(self, waker: Waker) -> None:
        while not self._is_closed:
            now = time.monotonic()
            if now < self._clock_at:
                waker.sleep(min(self._clock_at - now, MAX_TIMER_SLEEP_SECONDS))
                continue
            with self._lock:
                self._clock_at = math.inf
            self._schedule_check(min((self._check_clock(run, now) for run in self._calls()), default=math.inf))

    def _calls(self) -> list[Run]:
        """A run for each call of a task that is still going on. The first of a batch stands for all of it."""
        return [run for run in list(self._active.values()) if (run.batch or not run.definition.batch) and _members(run)]

    def _audit(self) -> None:
        """Compare the runs here with what the database says that this worker holds."""
        held = {(job.seq, job.claim): job for job in self._database.write(runs.held_by, [self._workplace.worker])}
        for run in self._calls():
            jobs = [job for member in run.batch or (run,) if (job := held.get((member.seq, member.claim)))]
            if all(job.stop == runs.CANCEL for job in jobs):  # A batch goes on while any of its jobs is wanted.
                self.stop(run, runs.CANCEL if jobs else verdicts.LOST)
        known = {(run.seq, run.claim) for run in self._active.values()}
        # These were claimed, but the answer never arrived.
        if strays := [runs.unstarted(*key) for key in held.keys() - known]:
            self._database.transact(runs.end, strays)

    def _check_clock(self, run: Run, now: float) -> float:
        """Return when to look at this run again."""
        timeout = run.definition.timeout
        if run.stop is None and timeout is not None:
            if not run.started or now < run.started + timeout:
                return (run.started or now) + timeout
            members = _members(run)
            for member in members:
                member.retry_delay = run.definition.retry_delay(member.failures + 1, verdicts.timeout_error(run))
            self.stop(run, runs.TIMEOUT)
            if run.stop == runs.TIMEOUT:
                self._unpersisted_timeouts.extend(members)
                self._workplace.wake()
        if run.stop is None or run.stuck:
            return math.inf
        if now < run.stopped_at + GRACE:
            return run.stopped_at + GRACE
        if timed_out := list_timeouts(self._unpersisted_timeouts.copy()):  # The process may exit once `stuck` is set.
            write_timeout_file(self._database, self._workplace.worker, timed_out)
        for member in run.batch or (run,):
            member.stuck = True
        log.warning("Job %s (%s) is overdue: it was told to stop (%s), and runs on", run.id, run.task, run.stop)
        return math.inf


def _members(run: Run) -> list[Run]:
    """The jobs of a call that have no outcome yet."""
    return [member for member in run.batch or (run,) if not member.finished and not member.ending]
