"""Detecting a wait that cannot end, from the database and the waits of this process."""

from collections.abc import Mapping, Sequence, Set

from ..polling import WaitTarget
from ..store.admission import Limit
from ..store.prerequisites import Prerequisite, find_prerequisites


def read_prerequisites(target: WaitTarget) -> list[Prerequisite]:
    def get_limit(task: str) -> Limit | None:
        definition = target.jobs.definitions.get(task)
        return definition.rules.concurrency if definition else None

    return target.jobs.database.read(find_prerequisites, target.job.id, get_limit)


def find_deadlock(
    waiter_ids: Set[str], prerequisites: Sequence[Prerequisite], targets_by_job: Mapping[str, Sequence[WaitTarget]]
) -> Prerequisite | None:
    """Return one of `prerequisites` that cannot be met before the jobs `waiter_ids` finish.

    `targets_by_job` has what the other jobs of this process are waiting for without a timeout.
    """
    waiting_ids = waiter_ids | targets_by_job.keys()
    prerequisites_by_job: dict[str, list[list[Prerequisite]]] = {}
    unvisited = list(prerequisites)
    while unvisited:
        if _is_blocked(prerequisite := unvisited.pop(), waiting_ids):
            for job_id in (prerequisite.job_ids & targets_by_job.keys()) - waiter_ids - prerequisites_by_job.keys():
                prerequisites_by_job[job_id] = [read_prerequisites(target) for target in targets_by_job[job_id]]
                unvisited += [item for items in prerequisites_by_job[job_id] for item in items]

    # Remove each job with a wait that can end. What remains waits only for itself and `waiter_ids`.
    blocked_ids = {*waiter_ids, *prerequisites_by_job}
    while unblocked_ids := {
        job_id
        for job_id in blocked_ids - waiter_ids
        if not all(any(_is_blocked(item, blocked_ids) for item in items) for items in prerequisites_by_job[job_id])
    }:
        blocked_ids -= unblocked_ids
    return next((item for item in prerequisites if _is_blocked(item, blocked_ids)), None)


def _is_blocked(prerequisite: Prerequisite, blocked_ids: Set[str]) -> bool:
    return len(prerequisite.job_ids & blocked_ids) >= prerequisite.threshold
