"""Pruning finished jobs by age and by count."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from . import control, meters, outcomes, queries, stats
from .database import Database
from .queries import ON_SHELF, Shelf
from .records import BATCH, FINISHED
from .session import Session, encode


class Keep(Struct, frozen=True):
    age: float | None
    count: int | None


class Policy(Struct, frozen=True):
    done: Keep
    """For succeeded and cancelled jobs."""
    failed: Keep


class TaskPolicy(Struct, frozen=True):
    """The retention of one task's jobs, stored so that the dispatchers of other programs apply it too."""

    policy: Policy
    is_shared: bool
    """It is the queue's policy, whose counts apply to all the tasks that have it together."""
    is_inherited: bool = False
    """It is the queue's policy in a program that only enqueues the task."""


class Declaration(Struct):
    task_policy: TaskPolicy
    is_default: bool
    """The program set no `retention=`."""


class _PolicyRow(Struct, array_like=True):
    task: str
    policy: str


class _Old(Struct, array_like=True, gc=False):
    id: str
    seq: int
    needed: bool


# A dependency is needed while a dependent may yet run, which a failed one does when it is retried.
_OLDEST = f"""
    SELECT id, seq, finished_at, coalesce(dedupe_until, 0) > :now OR (linked = 1 AND (
               SELECT 1 FROM ipq_edges CROSS JOIN ipq_jobs AS d
               WHERE dependency = j.id AND d.id = dependent AND d.state NOT IN ('succeeded', 'cancelled')
               LIMIT 1) IS NOT NULL) AS needed
    FROM ipq_jobs AS j WHERE seq AMONG [
        SELECT old.seq FROM {{rows}} CROSS JOIN ipq_jobs AS old WHERE old.seq AMONG [
            SELECT seq FROM ipq_jobs WHERE {ON_SHELF}
            AND (finished_at, seq) >= (coalesce((SELECT finished_at FROM ipq_jobs WHERE seq = :kept), 0), :kept + 1)
            AND finished_at <= :until
            ORDER BY finished_at, seq LIMIT :most]
        ORDER BY old.finished_at, old.seq LIMIT :most]
    ORDER BY finished_at, seq"""


def declare_policies(database: Database, declarations: Mapping[str, Declaration]) -> dict[str, TaskPolicy]:
    """Store this program's policies. Return those of all tasks that have one, including other programs' tasks."""
    stored = database.read(_load_policies)
    if _merge_declarations(stored, declarations) == stored:
        return stored
    return database.transact_synced(_save_declarations, declarations)


def _load_policies(session: Session) -> dict[str, TaskPolicy]:
    rows = session.fetch(_PolicyRow, "SELECT task, policy FROM ipq_retention_policies")
    return {row.task: msgspec.json.decode(row.policy, type=TaskPolicy) for row in rows}


def _save_declarations(tx: Session, declarations: Mapping[str, Declaration]) -> dict[str, TaskPolicy]:
    policies = _merge_declarations(_load_policies(tx), declarations)
    tx.execute("DELETE FROM ipq_retention_policies WHERE task IN :tasks", tasks=declarations.keys())
    tx.execute(
        "INSERT INTO ipq_retention_policies (task, policy) SELECT @task, @policy FROM {rows}",
        [_PolicyRow(task, encode(policies[task]).decode()) for task in declarations.keys() & policies.keys()],
    )
    return policies


def _merge_declarations(
    stored: dict[str, TaskPolicy], declarations: Mapping[str, Declaration]
) -> dict[str, TaskPolicy]:
    selected = {task: _select_policy(stored.get(task), declaration) for task, declaration in declarations.items()}
    return {task: policy for task, policy in (stored | selected).items() if policy}


def _select_policy(stored: TaskPolicy | None, declaration: Declaration) -> TaskPolicy | None:
    """Only an explicit `retention=` shortens a stored policy. The default policy is not stored."""
    declared = declaration.task_policy
    if stored and declared.is_inherited and not stored.is_inherited:
        return stored
    if not declaration.is_default:
        return declared
    if stored is None:
        return None
    longest = Policy(
        _select_longest(stored.policy.done, declared.policy.done),
        _select_longest(stored.policy.failed, declared.policy.failed),
    )
    return None if longest == declared.policy else replace(stored, policy=longest)


def _select_longest(first: Keep, second: Keep) -> Keep:
    return Keep(
        None if first.age is None or second.age is None else max(first.age, second.age),
        None if first.count is None or second.count is None else max(first.count, second.count),
    )


def sweep(database: Database, default: Policy, by_task: Mapping[str, TaskPolicy]) -> Iterator[None]:
    """Prune everything that is due, one short transaction for each step of the iterator."""
    groups: dict[tuple[str | None, Policy, bool], list[Shelf]] = {}
    for shelf in database.read(queries.shelves):
        if shelf.state in FINISHED:
            task_policy = by_task.get(shelf.task) or TaskPolicy(default, is_shared=True)
            task = None if task_policy.is_shared else shelf.task
            groups.setdefault((task, task_policy.policy, shelf.state == "failed"), []).append(shelf)
    for (_, policy, failed), shelves in groups.items():
        keep = policy.failed if failed else policy.done
        if keep.age is not None:
            for shelf in shelves:
                yield from _prune(database, [shelf], until=database.now() - keep.age, most=2**62)
        if keep.count is not None and (excess := database.read(_excess, shelves, keep.count)) > 0:
            yield from _prune(database, shelves, until=database.now(), most=excess)
    for prune in (meters.prune, outcomes.prune, stats.prune):
        while database.transact(prune):
            yield


def _excess(session: Session, shelves: Sequence[Shelf], allowed: int) -> int:
    span = session.value("SELECT (SELECT max(seq) FROM ipq_jobs) - (SELECT min(seq) FROM ipq_jobs) + 1")
    if (span or 0) <= allowed:
        return 0
    # After the clock has stepped back, counting jobs with a future `finished_at` would prune the newest jobs instead.
    held = session.value(
        f"SELECT sum((SELECT count(*) FROM ipq_jobs WHERE {ON_SHELF} AND finished_at <= :now)) FROM {{rows}}", shelves
    )
    return int(held) - allowed


def _prune(database: Database, shelves: Sequence[Shelf], *, until: float, most: int) -> Iterator[None]:
    """Look at up to `most` of the oldest jobs that finished by `until`, and delete those not needed."""
    kept = 0  # The last job that had to stay, behind which the next batch starts.

    def oldest(session: Session, count: int) -> list[_Old]:
        return session.fetch(_Old, _OLDEST, shelves, kept=kept, until=until, most=count)

    def delete(tx: Session, count: int) -> list[_Old]:
        found = oldest(tx, count)
        control.erase(tx, [job.id for job in found if not job.needed])
        return found

    if not database.read(oldest, 1):
        return
    while most > 0:
        found = database.transact(delete, min(most, BATCH))
        yield
        if len(found) < BATCH:
            return
        most -= len(found)
        kept = next((job.seq for job in reversed(found) if job.needed), kept)
