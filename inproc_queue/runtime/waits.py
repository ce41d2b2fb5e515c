"""A wait inside a job, such as `job.wait()`: it frees pool capacity, and raises if it cannot end."""

import logging
import math
import os
import time
from collections.abc import Callable

from .. import native
from ..context import Run
from ..errors import QueueError
from ..polling import WaitTarget
from ..store.prerequisites import Prerequisite
from . import deadlocks, verdicts
from .pool_waits import EXECUTOR_THREAD_COUNT, PoolWaits
from .slots import Threads

DRAIN_GRACE_SECONDS = 2.0
"""How long a job of a draining worker waits for a job that is not running."""
MIN_DEADLOCK_CHECK_INTERVAL_SECONDS = 0.25
MAX_DEADLOCK_CHECK_INTERVAL_SECONDS = 5.0
LIMIT_WARNING_SECONDS = 10.0
LONG_WAIT_WARNING_SECONDS = 60.0

log = logging.getLogger("inproc_queue")

_process_waits: set["JobWait"] = set()


class WaitMonitor:
    """What the waits of one worker share with it."""

    def __init__(
        self, wake: Callable[[], None], is_draining: Callable[[], bool], stop_run: Callable[[Run, str], None]
    ) -> None:
        self.is_draining, self.stop_run = is_draining, stop_run
        self.has_changed = False
        self._wake, self._pid = wake, os.getpid()

    def create_wait(self, run: Run, target: WaitTarget | None, has_timeout: bool, blocks: bool) -> "JobWait | None":
        """Returns None in a process that the job has forked, where there is no worker."""
        return JobWait(self, run, target, has_timeout, blocks) if os.getpid() == self._pid else None

    def describe_stalled_wait(self) -> str | None:
        """Describe one wait whose target needs a resource that waiting jobs hold, if there is any."""
        return next(
            filter(None, (wait.stall_description for wait in list(_process_waits) if wait.monitor is self)), None
        )

    def notify_worker(self) -> None:
        self.has_changed = True
        self._wake()


class JobWait:
    """It is registered by the first `check`, so a call that does not have to wait has no effect on the pool."""

    def __init__(self, monitor: WaitMonitor, run: Run, target: WaitTarget | None, has_timeout: bool, blocks: bool):
        self.run, self.target, self.has_timeout = run, target, has_timeout
        self.job_ids = {member.id for member in run.batch or (run,)}
        self.blocks_executor = blocks and not isinstance(run.pool, Threads)
        self.monitor = monitor
        self._pool_waits: PoolWaits = run.pool.waits
        self._lock = native.new_lock()
        self._is_closed = self._was_deadlocked = self._has_warned = False
        self._was_stopped = run.stop is not None
        """A wait that starts after the stop is cleanup, and is not interrupted."""
        self._target_state: str | None = None
        self.stall_description: str | None = None
        self._started_at = time.monotonic()
        self._deadlock_check_at = self._started_at + MIN_DEADLOCK_CHECK_INTERVAL_SECONDS
        self._interrupt_at = math.inf

    def check(self) -> None:
        """Call after each poll that found nothing. It may read the database."""
        if self.run.finished:  # A thread or asyncio task has outlived its job.
            return self.close(is_satisfied=False)
        if self.target and self.target.job.id in self.job_ids:
            raise QueueError(f"deadlock: job {self.run.id} ({self.run.task}) waits for itself")
        if not self._register():
            return
        self._check_drain()
        if self.run.stop and not self._was_stopped:
            raise verdicts.create_stop_error(self.run)
        if self._target_state != "running" and self._pool_waits.is_exhausted:
            raise QueueError(
                f"{self._pool_waits.job_count} jobs of one pool are waiting for other jobs, which is the limit, and "
                "none is making progress; use `using(after=...)` instead of waiting inside a job"
            )
        if self.target and time.monotonic() >= self._deadlock_check_at:
            self._check_deadlock(self.target)

    def close(self, *, is_satisfied: bool) -> None:
        with self._lock:
            self._is_closed = True
            if self not in _process_waits:
                return
            _process_waits.remove(self)
            self._pool_waits.remove_wait(self, is_satisfied=is_satisfied)
        self.monitor.notify_worker()

    def _register(self) -> bool:
        """Return False if a cancelled coroutine has closed the wait while this thread was polling."""
        state = self.target.state if self.target else None
        with self._lock:
            if self._is_closed:
                return False
            if self not in _process_waits:
                _process_waits.add(self)
                self._pool_waits.add_wait(self)
            elif state == self._target_state:
                return True
        self._target_state = state
        self.monitor.notify_worker()
        return True

    def _check_drain(self) -> None:
        """A draining worker claims nothing, so only another worker could start the awaited job."""
        if self._target_state == "running" or not self.monitor.is_draining():
            self._interrupt_at = math.inf
        elif not self.run.definition.rules.once:  # With on_crash="fail", an interruption fails the job.
            self._interrupt_at = min(self._interrupt_at, time.monotonic() + DRAIN_GRACE_SECONDS)
            if time.monotonic() >= self._interrupt_at:
                self.monitor.stop_run(self.run, verdicts.INTERRUPTED)

    def _check_deadlock(self, target: WaitTarget) -> None:
        started_at = time.monotonic()
        prerequisites = deadlocks.read_prerequisites(target)
        cause = deadlocks.find_deadlock(self.job_ids, prerequisites, _group_unbounded_targets())
        if cause and self._was_deadlocked:  # The reads are not atomic, so two consecutive checks must agree.
            raise QueueError(
                f"deadlock: job {self.run.id} ({self.run.task}) waits for job {target.job.id} ({target.job.task}), "
                f"which {self._describe_cause(cause)}; use `using(after=...)` instead of waiting inside a job"
            )
        self._was_deadlocked = cause is not None
        now = time.monotonic()
        elapsed = now - self._started_at
        interval = min(0 if cause else elapsed / 2, MAX_DEADLOCK_CHECK_INTERVAL_SECONDS)
        self._deadlock_check_at = now + max(MIN_DEADLOCK_CHECK_INTERVAL_SECONDS, interval, 5 * (now - started_at))
        self._report_long_wait(target, prerequisites, elapsed)

    def _describe_cause(self, cause: Prerequisite) -> str:
        if cause.limit_name:
            return f"needs {cause.limit_name}, which only waiting jobs hold"
        return "depends on it" if cause.job_ids <= self.job_ids else "cannot finish until a cycle of waiting jobs does"

    def _report_long_wait(self, target: WaitTarget, prerequisites: list[Prerequisite], elapsed: float) -> None:
        """The waits of other processes are unknown here, so a deadlock that involves them is only reported."""
        if elapsed < LIMIT_WARNING_SECONDS:
            return
        held = [item for item in prerequisites if item.job_ids & self.job_ids and len(item.job_ids) >= item.threshold]
        cause = ""
        if held and held[0].limit_name:
            cause = f"; it needs {held[0].limit_name}, which is full and which this job holds"
        elif self.blocks_executor and self._pool_waits.is_executor_full:
            cause = f"; waits block all {EXECUTOR_THREAD_COUNT} threads of asyncio.to_thread, so use await_result()"
        message = (
            f"{self.run.id} ({self.run.task}) has waited {elapsed:.0f} s for job {target.job.id} ({target.job.task}), "
            f"which is {target.state}{cause}"
        )
        is_first_stall = bool(cause) and self.monitor.describe_stalled_wait() is None
        self.stall_description = f"job {message}" if cause else None
        if not self._has_warned and (is_first_stall or elapsed >= LONG_WAIT_WARNING_SECONDS):
            self._has_warned = True
            log.warning("Job %s", message)


def _group_unbounded_targets() -> dict[str, list[WaitTarget]]:
    """Return the targets of each job of this process whose waits all have a target and no timeout."""
    targets_by_job: dict[str, list[WaitTarget]] = {}
    bounded_ids: set[str] = set()
    for wait in list(_process_waits):
        if wait.target is None or wait.has_timeout:
            bounded_ids |= wait.job_ids
        else:
            for job_id in wait.job_ids:
                targets_by_job.setdefault(job_id, []).append(wait.target)
    return {job_id: targets for job_id, targets in targets_by_job.items() if job_id not in bounded_ids}
