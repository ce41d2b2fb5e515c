"""The registry of processes, and whether work is progressing."""

from collections.abc import Sequence
from dataclasses import dataclass

from .codec import PLAIN
from .errors import QueueError
from .options import queue_rank
from .queue import JobQueue
from .store import agenda, claims, processes, runs, schedules
from .store.database import Database
from .store.processes import LEASE, ProcessRow


@dataclass(frozen=True)
class Process:
    """A supervisor or one of its roles. Times are seconds since 1970 on the database's clock."""

    id: str
    role: str
    host: str
    pid: int
    mode: str
    queues: list[str]
    tasks: list[str]
    jobs: list[str]
    memory: int
    started_at: float
    progress_at: float
    state: str
    """`working`, `draining`, `stalled` (alive, but its loop fails or has not iterated for a lease) or `dead`."""
    error: str | None = None
    """Why a stalled role cannot work, if it could record that."""
    warning: str | None = None
    """Why one of its jobs cannot progress."""

    def takes(self, queue: str, task: str) -> bool:
        return self.state == "working" and task in self.tasks and queue_rank(self.queues, queue) is not None


def registry(jobs: JobQueue) -> list[Process]:
    database = jobs.database
    rows = database.read(processes.registered)
    running: dict[str, list[str]] = {}
    for job in database.read(runs.running):
        running.setdefault(job.worker, []).append(job.id)
    return [
        Process(
            id=row.id,
            role=row.role,
            host=row.host,
            pid=row.pid,
            mode=row.mode,
            queues=PLAIN.decode(row.queues),
            tasks=PLAIN.decode(row.tasks),
            jobs=running.get(row.id, []),
            memory=row.memory,
            started_at=row.started_at,
            progress_at=row.progress_at,
            state=_state(database, row),
            error=row.error,
            warning=row.warning,
        )
        for row in rows
    ]


def _state(database: Database, row: ProcessRow) -> str:
    if not processes.is_alive(row, database.get_runtime_directory(), database.now()):
        return "dead"
    if row.error or row.progress_at + LEASE < database.now():
        return "stalled"
    return "draining" if row.draining else "working"


def working(found: Sequence[Process], role: str) -> list[Process]:
    return [process for process in found if process.role == role and process.state == "working"]


def unserved(jobs: JobQueue, workers: Sequence[Process]) -> list[claims.Lane]:
    """One lane for each queue and task that has ready jobs, is not paused, and that no worker takes."""
    lanes = {(lane.queue, lane.task): lane for lane in reversed(jobs.database.read(claims.lanes)) if not lane.paused}
    return [lane for key, lane in sorted(lanes.items()) if not any(worker.takes(*key) for worker in workers)]


def problems(jobs: JobQueue, *, patience: float = 60.0) -> list[str]:
    """Why work is not progressing; empty if it is. Jobs may wait `patience` seconds for a worker that knows them."""
    try:
        found = registry(jobs)
        choked = _choked(jobs, found)
        lanes = unserved(jobs, [process for process in found if process not in choked])
        due = jobs.database.read(agenda.read).due_at
        reasons = jobs.database.find_problems() + jobs.database.read(schedules.list_errors)
    except QueueError as error:
        return [str(error)]
    now = jobs.database.now()
    reasons += [f"no {role} is running" for role in ("worker", "dispatcher") if not working(found, role)]
    reasons += [
        f"the {process.role} {process.pid} on {process.host} has made no progress for {now - process.progress_at:.0f} s"
        + (f": {process.error}" if process.error else "")
        for process in found
        if process.state == "stalled"
    ]
    reasons += [process.warning for process in working(found, "worker") if process.warning]
    if due is not None and now - due > patience:
        reasons.append(f"a job that came due {now - due:.0f} s ago has not been made ready")
    reasons += [
        f"no worker takes task {lane.task!r} from queue {lane.queue!r}, where a job has waited {waited:.0f} s"
        + ("; those that know it run only overdue jobs" if any(p.takes(lane.queue, lane.task) for p in choked) else "")
        for lane in lanes
        if (waited := now - abs(lane.turn) / 1e6) > patience
    ]
    return reasons


def _choked(jobs: JobQueue, found: Sequence[Process]) -> list[Process]:
    """The workers all of whose running jobs were told to stop, and have not."""
    overdue = {job.id for job in jobs.database.read(runs.running) if job.stop}
    return [process for process in found if process.jobs and overdue.issuperset(process.jobs)]
