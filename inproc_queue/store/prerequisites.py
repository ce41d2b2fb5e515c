"""Reading which running jobs keep another job from finishing."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from . import queues, runs
from .admission import Limit
from .records import is_keyed
from .session import Session


class Prerequisite(NamedTuple):
    """A job cannot finish while at least `threshold` of `job_ids` are running."""

    job_ids: set[str]
    threshold: int
    limit_name: str | None = None
    """Describes the concurrency limit that `job_ids` hold. None for the job itself, or a dependency."""


class _RequiredJob(Struct, array_like=True):
    running_id: str | None
    queue: str
    task: str
    slot: str | None


def find_prerequisites(session: Session, job_id: str, get_limit: Callable[[str], Limit | None]) -> list[Prerequisite]:
    """Covers the job and its unfinished transitive dependencies. `get_limit` returns a task's concurrency limit."""
    required = session.fetch(
        _RequiredJob,
        """WITH RECURSIVE required(id) AS (
               SELECT id FROM ipq_jobs WHERE id = :job_id
               UNION SELECT dependency FROM required CROSS JOIN ipq_edges WHERE dependent = required.id AND open = 1)
           SELECT DISTINCT CASE WHEN state = 'running' THEN j.id END AS running_id, queue, task, slot
           FROM required CROSS JOIN ipq_jobs AS j WHERE j.id = required.id AND finished_at + 0 = 0""",
        job_id=job_id,
    )
    prerequisites = [Prerequisite({job.running_id}, 1) for job in required if job.running_id]
    unstarted = [job for job in required if not job.running_id]
    key_limits = {
        job.slot if limit.keyed and job.slot and is_keyed(job.slot) else limit.name: (limit.amount, job.task)
        for job in unstarted
        if (limit := get_limit(job.task))
    }
    settings = queues.settings(session, {job.queue for job in unstarted}) if unstarted else []
    queue_limits = {queue.name: queue.concurrency for queue in settings if queue.concurrency}
    if not key_limits and not queue_limits:
        return prerequisites
    running = runs.running(session)
    for key in key_limits.keys() & {job.slot for job in running if job.slot}:
        amount, task = key_limits[key]
        holder_ids = {job.id for job in running if job.slot == key}
        prerequisites.append(Prerequisite(holder_ids, amount, f"the concurrency limit ({amount}) of task {task}"))
    for queue, amount in queue_limits.items():
        holder_ids = {job.id for job in running if job.queue == queue}
        prerequisites.append(Prerequisite(holder_ids, amount, f"the concurrency limit ({amount}) of queue {queue}"))
    return prerequisites
