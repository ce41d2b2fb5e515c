"""The registry of supervisors and roles, and the recovery of jobs from those that have died."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from . import locks, runs
from .process_identity import compute_fingerprint
from .records import Attempt
from .session import Session

LEASE = 30.0
FATAL_CRASHES = 5
TIMED_OUT = "it ran past its timeout"


class NewProcess(Struct, array_like=True):
    id: str
    role: str
    host: str
    pid: int
    mode: str
    queues: str
    tasks: str
    memory: int
    draining: int


class ProcessRow(NewProcess):
    fingerprint: str | None
    error: str | None
    warning: str | None
    started_at: float
    seen_at: float
    progress_at: float


class Lease(Struct, array_like=True, gc=False):
    id: str
    pid: int
    fingerprint: str | None
    seen_at: float | None
    """None for a worker that holds jobs but is not registered: a database server may commit its last claim late."""


@lru_cache(maxsize=256)
def lock_path(folder: Path, process: str) -> Path:
    return folder / f"{process.rpartition(':')[2]}.alive"


def get_local_liveness(process: ProcessRow | Lease, runtime_directory: Path) -> bool | None:
    """Return whether `process` is alive, or None if this host cannot tell and only its lease can.

    The lock file decides. If that was deleted, a matching fingerprint shows that the process is alive. A mismatch
    proves nothing, because the process may be on another host.
    """
    is_alive = locks.is_held(lock_path(runtime_directory, process.id))
    if is_alive is None and process.fingerprint:
        return compute_fingerprint(process.pid, runtime_directory) == process.fingerprint or None
    return is_alive


def is_alive(process: ProcessRow, runtime_directory: Path, now: float) -> bool:
    liveness = get_local_liveness(process, runtime_directory)
    return process.seen_at + LEASE >= now if liveness is None else liveness


def report(
    session: Session,
    process: NewProcess,
    progressing: bool = True,
    fingerprint: str | None = None,
    error: str | None = None,
    warning: str | None = None,
) -> None:
    """Register a process, or renew its lease."""
    session.execute(
        """INSERT INTO ipq_processes (id, role, host, pid, mode, queues, tasks, started_at, seen_at, progress_at,
                                      memory, draining, fingerprint, error, warning)
           SELECT @id, @role, @host, @pid, @mode, @queues, @tasks, :now, :now, :now, @memory, @draining,
                  :fingerprint, :error, :warning
           FROM {rows} WHERE true
           ON CONFLICT (id) DO UPDATE SET seen_at = :now, memory = excluded.memory, tasks = excluded.tasks,
               error = excluded.error, warning = excluded.warning,
               progress_at = CASE WHEN :progressing = 1 THEN :now ELSE ipq_processes.progress_at END,
               draining = CASE WHEN excluded.draining = 1 THEN 1 ELSE ipq_processes.draining END""",
        [process],
        progressing=int(progressing),
        fingerprint=fingerprint,
        error=error,
        warning=warning,
    )


def vouch_for(session: Session, ids: Collection[str]) -> None:
    """Renew the leases of processes that are known to be alive, though a job may be holding their GIL."""
    session.execute("UPDATE ipq_processes SET seen_at = :now WHERE id IN :ids", ids=ids)


def mark_draining(session: Session, ids: Collection[str]) -> None:
    session.execute("UPDATE ipq_processes SET draining = 1 WHERE id IN :ids", ids=ids)


def registered(session: Session) -> list[ProcessRow]:
    return session.fetch(ProcessRow, "SELECT * FROM ipq_processes ORDER BY host, pid, started_at")


def leases(session: Session) -> list[Lease]:
    return session.fetch(
        Lease,
        """SELECT id, pid, fingerprint, seen_at FROM ipq_processes
           UNION ALL
           SELECT DISTINCT worker, 0, CAST(NULL AS TEXT), CAST(NULL AS DOUBLE PRECISION) FROM ipq_jobs
           WHERE state = 'running' AND (SELECT 1 FROM ipq_processes WHERE id = worker) IS NULL""",
    )


def remove(tx: Session, process: str, *, lease_ended: bool = False) -> list[tuple[runs.Held, runs.Ending]]:
    """Forget a process that has gone, and take back its jobs."""
    found = tx.fetch(ProcessRow, "SELECT * FROM ipq_processes WHERE id = :id {for_update}", id=process)
    if lease_ended and found and found[0].seen_at + LEASE > tx.now():
        return []
    tx.execute("DELETE FROM ipq_processes WHERE id = :id", id=process)
    draining = bool(found and found[0].draining)
    taken = [(job, _ending(job, draining, tx.now())) for job in runs.held_by(tx, [process])]
    runs.end(tx, [ending for _, ending in taken])
    return taken


def _ending(job: runs.Held, draining: bool, now: float) -> runs.Ending:
    ending = runs.Ending(job.seq, job.claim, "failed" if job.once else "again", job.started_at, now)
    facts = (job.worker, job.started_at, now)
    if job.stop in (runs.TIMEOUT, runs.LAST_TIMEOUT):
        ending.counts_as = "failure"
        ending.attempt = Attempt(job.attempts, "failed", *facts, "builtins.TimeoutError", TIMED_OUT)
        if job.stop == runs.LAST_TIMEOUT:
            ending.state = "failed"
    elif draining:
        ending.attempt = Attempt(job.attempts, "interrupted", *facts, "Interrupted", "its process was stopped")
    else:
        ending.counts_as = "crash"
        message = "its process died"
        if job.crashes + 1 >= FATAL_CRASHES:
            ending.state, message = "failed", f"its process died {FATAL_CRASHES} times while running it"
        ending.attempt = Attempt(job.attempts, "crashed", *facts, "ProcessCrashed", message)
    return ending
