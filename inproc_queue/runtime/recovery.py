"""Finding the processes that have died, and taking their jobs back."""

import logging
import time
from contextlib import suppress

from ..hooks import JobEvent
from ..queue import JobQueue
from ..store import locks, processes, runs
from .pending_timeouts import persist_timeout_file
from .presence import using_lock_files

STALE_FILE_AGE = 3600.0

log = logging.getLogger("inproc_queue")


@using_lock_files()
def recover(jobs: JobQueue, *, trust_leases: bool) -> list[str]:
    """On this host the lock file alone decides; elsewhere, the lease. Return who is alive on this host."""
    database = jobs.database
    leases = database.write(processes.leases)  # A writer always walks the index of running jobs.
    folder = database.run_folder()
    alive = []
    for lease in leases:
        if lease.seen_at is None:
            take_back(jobs, lease.id, lease_ended=True)
            continue
        held = processes.get_local_liveness(lease, folder)
        if held:
            alive.append(lease.id)
        elif held is not None:
            persist_timeout_file(database, lease.id)
            take_back(jobs, lease.id)
            locks.remove_if_free(processes.lock_path(folder, lease.id))
        elif trust_leases and lease.seen_at + processes.LEASE < database.now():
            take_back(jobs, lease.id, lease_ended=True)
    return alive


def take_back(jobs: JobQueue, process: str, *, lease_ended: bool = False) -> None:
    taken = jobs.database.transact(processes.remove, process, lease_ended=lease_ended)
    failed = [(job, ending) for job, ending in taken if ending.state == "failed" and job.stop != runs.CANCEL]
    if len(taken) > len(failed):
        log.warning("Process %s has gone; %d of its jobs will run again", process, len(taken) - len(failed))
    for job, ending in failed:
        log.error("Job %s (%s) failed: %s", job.id, job.task, ending.attempt)
        has_timed_out = ending.counts_as == "failure"
        error = TimeoutError(processes.TIMED_OUT) if has_timed_out else ChildProcessError(str(ending.attempt))
        jobs.hooks.fire("failed", JobEvent("failed", job.id, job.task, job.queue, job.attempts, error=error))


def tidy(jobs: JobQueue) -> None:
    """Remove the files that the odd crash leaves without a holder."""
    for path in jobs.database.run_folder().iterdir():
        with suppress(OSError):
            if path.is_file() and path.stat().st_mtime < time.time() - STALE_FILE_AGE:
                locks.remove_if_free(path)
