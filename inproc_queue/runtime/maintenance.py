"""The dispatcher's slow work. It has its own thread, so that it delays neither due jobs nor recovery."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from ..errors import QueueError
from ..policies import DEFAULT_RETENTION
from ..queue import JobQueue
from ..store import clock_steps, retention
from ..store.records import CLOCK_TOLERANCE_SECONDS
from . import recovery
from .waker import Waker, until_next

MAX_PRUNE_INTERVAL_SECONDS = 60.0
LOCK_FILE_CLEANUP_INTERVAL_SECONDS = 60.0
RECLAIM_INTERVAL_SECONDS = 2.0
STORAGE_CHECK_INTERVAL_SECONDS = 20.0
RETRY_DELAY_SECONDS = 1.0
CLOCK_RECORD_INTERVAL_SECONDS = 10.0
CLOCK_RECHECK_DELAYS_SECONDS = (2.0, 10.0, CLOCK_RECORD_INTERVAL_SECONDS)
"""The delay after each restart of the timers. On PostgreSQL, other processes may use the old clock for 10 s."""
MAX_TIME_FRACTION = 0.15
"""The largest fraction of the time that a series of batches may take from the workers."""

log = logging.getLogger("inproc_queue")


def declare_retention(jobs: JobQueue) -> dict[str, retention.TaskPolicy]:
    """Store the retention policies of this program's tasks, and return those of all tasks."""
    declarations = {}
    for name, task in list(jobs.definitions.items()):
        policy, is_shared = task.retention or jobs.retention, task.retention is None
        task_policy = retention.TaskPolicy(policy.policy(), is_shared, is_inherited=is_shared and task.remote)
        declarations[name] = retention.Declaration(task_policy, is_default=policy is DEFAULT_RETENTION)
    return retention.declare_policies(jobs.database, declarations)


class Maintenance:
    """Runs each operation when it is due. An operation returns the seconds until it is due again."""

    def __init__(self, jobs: JobQueue) -> None:
        self._jobs, self._database = jobs, jobs.database
        self._waker = Waker()
        self._thread: threading.Thread | None = None
        self._is_stopping = False
        operations = (self._check_timers, self._prune_jobs, self._reclaim_space, self._check_storage)
        self._due_times: dict[Callable[[], float], float] = dict.fromkeys((*operations, self._remove_lock_files), 0.0)
        self._clock_offset_bounds = (-math.inf, math.inf)
        self._clock_steps: deque[float] = deque()
        self._has_checked_timers = False
        self._clock_recheck_delays: list[float] = []
        self._sweep: Iterator[None] | None = None
        self._prune_interval = MAX_PRUNE_INTERVAL_SECONDS
        self._has_storage_problems = False
        self._errors: dict[Callable[[], float], str] = {}

    def start(self) -> None:
        """Start the thread, unless it has been started."""
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="inproc-queue-maintenance", daemon=True)
            thread.start()
            self._thread = thread

    def stop(self) -> None:
        self._is_stopping = True
        self._waker.wake()
        if self._thread:
            self._thread.join()

    def check_clock(self) -> None:
        """Wake the maintenance thread if the database's clock has stepped since the last call."""
        earliest, now, latest = time.monotonic(), self._database.now(), time.monotonic()
        # With two bounds, a thread switch between the readings does not look like a step.
        (previous_min, previous_max), self._clock_offset_bounds = (
            self._clock_offset_bounds,
            (now - latest, now - earliest),
        )
        step = min(0.0, now - earliest - previous_min) or max(0.0, now - latest - previous_max)
        if abs(step) > CLOCK_TOLERANCE_SECONDS:
            self._clock_steps.append(step)
            self._waker.wake()

    def _run(self) -> None:
        while not self._is_stopping:
            while self._clock_steps:
                self._due_times[self._check_timers] = 0.0
                if (step := self._clock_steps.popleft()) < 0:
                    log.warning("The database's clock has stepped back by %.0f s", -step)
                    self._clock_recheck_delays = list(CLOCK_RECHECK_DELAYS_SECONDS)
            for operation, due_at in self._due_times.items():
                if time.monotonic() >= due_at and not self._is_stopping:
                    self._due_times[operation] = self._run_operation(operation) + time.monotonic()
            self._waker.sleep(min(self._due_times.values()) - time.monotonic())

    def _run_operation(self, operation: Callable[[], float]) -> float:
        try:
            delay = operation()
        except Exception as error:
            if self._errors.get(operation) != str(error):
                log.error("Maintenance failed, and is retried: %s", error, exc_info=not isinstance(error, QueueError))
            self._errors[operation] = str(error)
            return RETRY_DELAY_SECONDS
        self._errors.pop(operation, None)
        return delay

    def _check_timers(self) -> float:
        """Restart the stored timers after a step that this dispatcher has seen, or that preceded its start."""
        if not self._has_checked_timers and self._database.read(clock_steps.has_future_timestamps):
            self._clock_recheck_delays = list(CLOCK_RECHECK_DELAYS_SECONDS)
        self._has_checked_timers = True
        if not self._clock_recheck_delays:
            self._database.write(clock_steps.record_time)
            return until_next(CLOCK_RECORD_INTERVAL_SECONDS)
        if row_count := clock_steps.restart_future_timers(self._database):
            log.warning("Restarted %d timers that were set before the clock stepped back", row_count)
        return self._clock_recheck_delays.pop(0)

    def _prune_jobs(self) -> float:
        started_at = time.monotonic()
        sweep, self._sweep = self._sweep or self._start_sweep(), None
        if next(sweep, True) is not None:
            return self._prune_interval
        self._sweep = sweep
        return _compute_batch_delay(started_at)

    def _start_sweep(self) -> Iterator[None]:
        default, by_task = self._jobs.retention.policy(), declare_retention(self._jobs)
        policies = {default, *(task_policy.policy for task_policy in by_task.values())}
        limits = [limit for policy in policies for limit in (policy.done, policy.failed)]
        intervals = [limit.age / 2 for limit in limits if limit.age is not None]
        intervals += [limit.count / 1000 for limit in limits if limit.count is not None]
        self._prune_interval = max(1.0, min([MAX_PRUNE_INTERVAL_SECONDS, *intervals]))
        return retention.sweep(self._database, default, by_task)

    def _reclaim_space(self) -> float:
        started_at = time.monotonic()
        has_more = self._database.reclaim_space()
        return _compute_batch_delay(started_at) if has_more else until_next(RECLAIM_INTERVAL_SECONDS)

    def _check_storage(self) -> float:
        """Log when problems begin and end. Their texts contain sizes, which change at every check."""
        problems = self._database.find_problems()
        if problems and not self._has_storage_problems:
            log.warning("%s", "; ".join(problems))
        elif self._has_storage_problems and not problems:
            log.info("The problems with %s have ended", self._database.name)
        self._has_storage_problems = bool(problems)
        return until_next(STORAGE_CHECK_INTERVAL_SECONDS)

    def _remove_lock_files(self) -> float:
        recovery.tidy(self._jobs)
        return until_next(LOCK_FILE_CLEANUP_INTERVAL_SECONDS)


def _compute_batch_delay(started_at: float) -> float:
    return (time.monotonic() - started_at) * (1 / MAX_TIME_FRACTION - 1)
