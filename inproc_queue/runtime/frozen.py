"""What a supervisor records for a forked worker that cannot run its own code, because a job holds its GIL."""

from collections.abc import Iterable

from ..queue import JobQueue
from ..store import processes, runs
from . import recovery
from .presence import process_name


def mark_draining(jobs: JobQueue, pids: Iterable[int]) -> None:
    """Without this, the end of these processes would count as a crash of their jobs."""
    jobs.database.write(processes.mark_draining, _roles_of(jobs, pids))


def is_overrun(jobs: JobQueue, pid: int) -> bool:
    """Whether the worker holds a job that has been cancelled, or has run past its timeout."""
    held = jobs.database.read(runs.held_by, _roles_of(jobs, [pid]))
    return any(job.stop or _has_timed_out(jobs, job) for job in held)


def write_off(jobs: JobQueue, pid: int, threads: int) -> None:
    """The worker is about to be killed: its overdue jobs have timed out, and the others are interrupted."""
    held = jobs.database.read(runs.held_by, _roles_of(jobs, [pid]))
    for job in held:
        perhaps_unstarted = job.attempts == 1 and len(held) > threads  # Only a first attempt is claimed ahead.
        if _has_timed_out(jobs, job) and not perhaps_unstarted:
            delay = jobs.definitions[job.task].retry_delay(job.failures + 1, TimeoutError(processes.TIMED_OUT))
            retry_at = None if delay is None else jobs.database.now() + delay
            jobs.database.write(runs.mark_overdue, job.seq, job.claim, retry_at)
    mark_draining(jobs, [pid])


def _has_timed_out(jobs: JobQueue, job: runs.Held) -> bool:
    task = jobs.definitions.get(job.task)
    return task is not None and task.timeout is not None and job.started_at + task.timeout < jobs.database.now()


def _roles_of(jobs: JobQueue, pids: Iterable[int]) -> list[str]:
    names = tuple(f"{process_name(pid)}:" for pid in pids)
    return [role for role in recovery.recover(jobs, trust_leases=False) if role.startswith(names)]
