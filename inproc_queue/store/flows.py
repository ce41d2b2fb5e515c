"""The edges between jobs. `endings` acts on them when a job finishes.

An edge's `open` is 1 while its dependency is unfinished, and then 0. It is -1 once a dependency that succeeded
has been erased, which sets that apart from one that was deleted before it could succeed.
"""

from collections.abc import Collection, Sequence

from msgspec import Struct

from ..errors import ConfigError, JobNotFound
from . import aliases, endings
from .records import Draft
from .session import Session

ADDED = 2**40
"""Added jobs have this place plus their `seq`: behind the dependencies that were given, oldest first."""
DUPLICATE_OF = "Duplicate of job "
"""With an id, the error of a job that was cancelled in favour of that one."""


class Edge(Struct, array_like=True, gc=False):
    dependent: str
    dependency: str
    place: int


class _Addition(Struct, array_like=True):
    job: str
    added: str
    seq: int


class _Duplicate(Struct, array_like=True):
    id: str
    original: str


def link(tx: Session, drafts: Sequence[Draft]) -> list[str]:
    """Record what new jobs wait for; return the ids of those that wait."""
    edges = [
        Edge(draft.id, dependency if isinstance(dependency, str) else dependency.id, place)
        for draft in drafts
        for place, dependency in enumerate(draft.after)
    ]
    _insert(tx, edges)
    return list(dict.fromkeys(edge.dependent for edge in edges))


def extend(tx: Session, job: str, added: Collection[str]) -> None:
    """Make whatever waits for `job`, now or later, wait for the `added` jobs too."""
    added = set(_originals(tx, added).values())
    _refuse_cycle(tx, job, added)
    _mark_awaited(tx, added)
    additions = tx.fetch(
        _Addition, "SELECT :job AS job, id AS added, seq FROM ipq_jobs WHERE id IN :ids", job=job, ids=added
    )
    tx.execute(
        "INSERT INTO ipq_additions (job, added) SELECT @job, @added FROM {rows} WHERE true ON CONFLICT DO NOTHING",
        additions,
    )
    waiting = tx.column("SELECT dependent AS item FROM ipq_edges WHERE dependency = :job", job=job)
    if edges := _insert(tx, [Edge(other, new.added, ADDED + new.seq) for other in waiting for new in additions]):
        endings.fail_dependents(tx, {edge.dependency for edge in edges})  # They may have ended already.


def close_duplicate(tx: Session, duplicate: str, original: str) -> None:
    """Cancel a job. Whatever waits for it, now or later, waits for the original instead."""
    edges = tx.fetch(Edge, "SELECT * FROM ipq_edges WHERE dependency = :job", job=duplicate)
    tx.execute("DELETE FROM ipq_edges WHERE dependency = :job", job=duplicate)
    endings.close(tx, [duplicate], "cancelled", DUPLICATE_OF + original)
    _insert(tx, [edge for edge in edges if edge.dependent != original])
    endings.review(tx, {edge.dependent for edge in edges})


def dependencies(session: Session, job: str, limit: int) -> list[str]:
    return session.column(
        "SELECT dependency AS item FROM ipq_edges WHERE dependent = :job ORDER BY place, dependency LIMIT :most",
        job=job,
        most=limit,
    )


def dependents(session: Session, job: str, limit: int) -> list[str]:
    return session.column(
        "SELECT dependent AS item FROM ipq_edges WHERE dependency = :job LIMIT :most", job=job, most=limit
    )


def _refuse_cycle(tx: Session, job: str, added: Collection[str]) -> None:
    # Upwards from the added jobs, which are usually new; what lies below the running one may be a whole flow.
    if job in added:
        raise ConfigError("a job cannot be added to itself")
    if tx.value(
        """WITH RECURSIVE above(id) AS (
               SELECT id FROM ipq_jobs WHERE id IN :added
               UNION SELECT next.id FROM above CROSS JOIN ipq_jobs AS next WHERE next.id AMONG [
                   SELECT dependency FROM ipq_edges WHERE dependent = above.id
                   UNION ALL SELECT added FROM ipq_additions WHERE job = above.id])
           SELECT count(*) FROM above WHERE id = :job""",
        job=job,
        added=added,
    ):
        raise ConfigError(f"a job that waits for the running job {job} cannot be added to it: that makes a cycle")


def _insert(tx: Session, edges: list[Edge]) -> list[Edge]:
    """Store these edges, and those that they imply; return them all."""
    if not edges:
        return []
    edges = _aim(tx, edges)
    if implied := _edges_to_additions(tx, edges):
        edges += _aim(tx, implied)
    tx.execute(
        """INSERT INTO ipq_edges (dependent, dependency, place, open)
           SELECT @dependent, @dependency, @place,
                  (SELECT count(*) FROM ipq_jobs WHERE id = @dependency AND finished_at + 0 = 0)
           FROM {rows} WHERE true ON CONFLICT DO NOTHING""",
        edges,
    )
    return edges


def _aim(tx: Session, edges: list[Edge]) -> list[Edge]:
    """Point edges at the jobs that they are really to wait for, and mark those."""
    originals = _originals(tx, {edge.dependency for edge in edges})
    _mark_awaited(tx, set(originals.values()))
    return [Edge(edge.dependent, originals[edge.dependency], edge.place) for edge in edges]


def _originals(tx: Session, ids: Collection[str]) -> dict[str, str]:
    """The job that stands for each of these: itself, unless it is an alias or was cancelled as a duplicate."""
    duplicates = tx.fetch(
        _Duplicate,
        """SELECT id, substr(error, length(:prefix) + 1) AS original FROM ipq_jobs AS j
           WHERE id IN :ids AND +state = 'cancelled' AND substr(error, 1, length(:prefix)) = :prefix
           AND (SELECT 1 FROM ipq_jobs WHERE id = substr(j.error, length(:prefix) + 1)) IS NOT NULL""",
        ids=ids,
        prefix=DUPLICATE_OF,
    )
    targets = aliases.resolve_aliases(tx, ids) | {job.id: job.original for job in duplicates}
    further = _originals(tx, set(targets.values())) if targets else {}
    return {job: job for job in ids} | {job: further[target] for job, target in targets.items()}


def _mark_awaited(tx: Session, ids: Collection[str]) -> None:
    """From here on these jobs can end only in a transaction, which will see their edges."""
    if tx.execute("UPDATE ipq_jobs SET linked = 1 WHERE id IN :ids", ids=ids) < len(ids):
        missing = set(ids) - set(tx.column("SELECT id AS item FROM ipq_jobs WHERE id IN :ids", ids=ids))
        raise JobNotFound(f"cannot wait for job {min(missing)}: it is deleted, pruned or not yet committed")


def _edges_to_additions(tx: Session, edges: list[Edge]) -> list[Edge]:
    found = tx.fetch(
        _Addition,
        """WITH RECURSIVE grown(job, added) AS (
               SELECT job, added FROM ipq_additions WHERE job IN :jobs
               UNION SELECT grown.job, more.added FROM grown JOIN ipq_additions AS more ON more.job = grown.added)
           SELECT job, added, seq FROM grown CROSS JOIN ipq_jobs WHERE id = added""",
        jobs={edge.dependency for edge in edges},
    )
    by_job: dict[str, list[_Addition]] = {}
    for addition in found:
        by_job.setdefault(addition.job, []).append(addition)
    return [
        Edge(edge.dependent, addition.added, ADDED + addition.seq)
        for edge in edges
        for addition in by_job.get(edge.dependency, ())
    ]
