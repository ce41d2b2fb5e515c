"""The jobs of one pool that are waiting for other jobs, and their effect on its capacity and claims."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from .. import native

if TYPE_CHECKING:
    from .waits import JobWait

MIN_THROTTLE_JOB_COUNT = 64
STALL_SECONDS = 5.0
"""A pool is stalled when none of its waits has been satisfied for this long since throttling began."""
EXECUTOR_THREAD_COUNT = min(32, (getattr(os, "process_cpu_count", os.cpu_count)() or 1) + 4)
"""The size of an event loop's default executor, which `asyncio.to_thread` uses."""


class PoolWaits:
    """Job threads add and remove waits. The worker's thread reads them."""

    def __init__(self, pool_size: int) -> None:
        self._pool_size = pool_size
        self._throttle_count = max(MIN_THROTTLE_JOB_COUNT, pool_size)
        self.max_freed_count = 2 * self._throttle_count
        """Further waiting jobs keep their capacity."""
        self._lock = native.new_lock()
        self._waits_by_job: dict[int, set[JobWait]] = {}
        self._progress_at = 0.0

    @property
    def job_count(self) -> int:
        return len(self._waits_by_job)

    @property
    def freed_count(self) -> int:
        return min(len(self._waits_by_job), self.max_freed_count)

    @property
    def is_exhausted(self) -> bool:
        """Whether waiting jobs use all the capacity, and none of them is making progress."""
        return self.job_count >= self._pool_size + self.max_freed_count and self._is_stalled

    @property
    def is_executor_full(self) -> bool:
        return sum(wait.blocks_executor for wait in self.list_waits()) >= EXECUTOR_THREAD_COUNT

    @property
    def _is_stalled(self) -> bool:
        return time.monotonic() - self._progress_at > STALL_SECONDS

    def add_wait(self, wait: JobWait) -> None:
        with self._lock:
            if self.job_count < self._throttle_count:
                self._progress_at = time.monotonic()
            self._waits_by_job.setdefault(wait.run.seq, set()).add(wait)

    def remove_wait(self, wait: JobWait, *, is_satisfied: bool) -> None:
        with self._lock:
            waits = self._waits_by_job[wait.run.seq]
            waits.remove(wait)
            if not waits:
                del self._waits_by_job[wait.run.seq]
            if is_satisfied:
                self._progress_at = time.monotonic()

    def list_waits(self) -> list[JobWait]:
        with self._lock:
            return [wait for waits in self._waits_by_job.values() for wait in waits]

    def find_throttled_tasks(self) -> set[str]:
        """Return the tasks not to claim, because their jobs would use the capacity that awaited jobs need."""
        # A job that is queued for an executor thread keeps its capacity, and is not counted as waiting.
        is_executor_full = self.is_executor_full
        if self.job_count < self._throttle_count and not is_executor_full:
            return set()
        waits = self.list_waits()
        targets = [wait.target for wait in waits if wait.target]
        waiting_ids = {wait.run.id for wait in waits}
        has_running_target = any(target.state == "running" and target.job.id not in waiting_ids for target in targets)
        if self._is_stalled and not has_running_target and not is_executor_full:
            return set()  # Otherwise the throttled jobs would stay ready indefinitely, with no error.
        waiting_tasks = {wait.run.task for wait in waits}
        ready_tasks = {target.job.task for target in targets if target.state == "ready"}
        # A task that both waits and is awaited is claimed only when no other awaited job is ready.
        return waiting_tasks if ready_tasks - waiting_tasks else waiting_tasks - ready_tasks
