"""Taking ready jobs.

A lane is the ready jobs of one queue, task and tier, in order. A worker reads the head of every lane, decides
which lanes it may take from, and merges only those. So a claim costs the same however many jobs are finished,
waiting, paused or meant for other workers.
"""

from collections.abc import Sequence
from typing import TypeVar

from msgspec import Raw, Struct

from . import payloads
from .session import Parameters, Session, encode

Position = tuple[int, int]
"""A job's `nice` and `turn`."""
END: Position = (2**31 - 1, 2**62)


class Lane(Struct, array_like=True, gc=False):
    queue: str
    task: str
    tier: int
    nice: int
    turn: int
    paused: bool
    held_until: float
    limited: bool
    """Its queue has a concurrency or rate limit."""


class Request(Struct):
    """Up to `count` jobs from these lanes, in order, and none that stands behind `edge`."""

    worker: str
    claim: int
    lanes: Sequence[Lane]
    count: int
    edge: Position = END


class Claimed(Struct, array_like=True, gc=False, order=True):
    """These sort in the order of the line."""

    nice: int
    turn: int
    seq: int
    id: str
    queue: str
    task: str
    attempts: int
    failures: int
    crashes: int
    expires_at: float | None
    linked: bool
    meta: str | None
    args: Raw
    """A JSON string, left undecoded so that a damaged one fails its own job alone."""
    claim: int = 0


class Candidate(Struct, array_like=True, gc=False):
    seq: int
    queue: str
    task: str
    slot: str | None
    rate: str | None
    gate: str | None


class Admitted(Struct, gc=False):
    seq: int
    slot: str | None
    once: int
    linked: int


class _Start(Struct, gc=False):
    queue: str
    task: str
    tier: int
    nice: int
    turn: int


C = TypeVar("C", bound=Claimed)

_EMPTY = Raw(b'""')

# The `|| ''` strips the columns' affinity, without which SQLite would seek on the first of them only.
_LANES = """
    {prepare} WITH RECURSIVE heads(seq) AS (
        SELECT (SELECT seq FROM ipq_jobs WHERE state = 'ready' ORDER BY queue, task, tier, nice, turn, seq LIMIT 1)
        UNION ALL
        SELECT (SELECT seq FROM ipq_jobs
                WHERE state = 'ready' AND (queue, task, tier) >= (last.queue || '', last.task || '', last.tier + 1)
                ORDER BY queue, task, tier, nice, turn, seq LIMIT 1)
        FROM heads CROSS JOIN ipq_jobs AS last WHERE last.seq == heads.seq)
    SELECT queue, task, tier, nice, turn, coalesce(paused, 0) AS paused, coalesce(held_until, 0) AS held_until,
           coalesce(concurrency, q.rate) IS NOT NULL AS limited
    FROM heads CROSS JOIN ipq_jobs AS j LEFT JOIN ipq_queues AS q ON q.name == j.queue WHERE j.seq == heads.seq"""

_FRONT = """
    FROM ipq_jobs
    WHERE state = 'ready' AND queue = @queue AND task = @task AND tier = @tier
    AND (nice, turn) >= (@nice, @turn) AND (nice, turn) <= (:edge_nice, :edge_turn)
    ORDER BY nice, turn, seq
    LIMIT :count {skip_locked}"""
_OPEN = "(SELECT paused FROM ipq_queues WHERE name = @queue AND (paused = 1 OR held_until > :now)) IS NULL"
_MERGED = f"""
    FROM {{rows}} CROSS JOIN ipq_jobs AS j WHERE j.seq AMONG [SELECT seq {_FRONT}] AND {_OPEN}"""
_FIRST = "ORDER BY j.nice, j.turn, j.seq LIMIT :count"
_START = """
    UPDATE ipq_jobs
    SET state = 'running', worker = :worker, claim = :claim, attempts = attempts + 1, started_at = :now"""
_CLAIMED = """
    seq, id, {names}, attempts, failures, crashes, nice, turn, expires_at, linked, meta, CAST(args AS TEXT) AS args"""
_REGISTERED = "(SELECT 1 FROM ipq_processes WHERE id = :worker) IS NOT NULL"
"""A worker that has been given up for dead may claim nothing until it has registered again."""

_TAKE_FROM_ONE = (
    f"{{prepare}} {_START} WHERE {{address}} AMONG [SELECT {{address}} {_FRONT}] AND {_OPEN} AND {_REGISTERED}"
)
_TAKE_FROM_MANY = f"{_START} WHERE seq AMONG [SELECT j.seq {_MERGED} {_FIRST}] AND {_REGISTERED} {{prepare}}"
_CANDIDATES = f"SELECT j.seq, j.queue, j.task, j.slot, j.rate, j.gate {_MERGED} AND {_REGISTERED} {_FIRST} {{prepare}}"


def lanes(session: Session) -> list[Lane]:
    return session.fetch(Lane, _LANES)


def take(session: Session, request: Request, shape: type[C]) -> list[C]:
    """Claim jobs that no limit binds, in one statement."""
    sql = _TAKE_FROM_ONE if len(request.lanes) == 1 else _TAKE_FROM_MANY
    return _claim(session, request, shape, sql, _starts(request.lanes))


def candidates(tx: Session, request: Request) -> list[Candidate]:
    """The jobs that `take` would claim."""
    return tx.fetch(Candidate, _CANDIDATES, _starts(request.lanes), **_parameters(request))


def start(tx: Session, request: Request, jobs: list[Admitted], shape: type[C]) -> list[C]:
    sql = f"""{_START}, slot = @slot, once = @once, linked = linked | @linked
              FROM {{rows}} WHERE ipq_jobs.seq == @seq {{prepare}}"""
    return _claim(tx, request, shape, sql, jobs)


def lane_length(session: Session, lanes: Sequence[Lane], most: int) -> int:
    """How many jobs stand in these lanes, counting no further than `most`."""
    sql = f"SELECT count(*) FROM (SELECT j.seq {_MERGED} {_FIRST}) AS front"
    length: int = session.value(sql, _starts(lanes), **_parameters(Request("", 0, lanes, most)))
    return length


def _claim(session: Session, request: Request, shape: type[C], update: str, rows: Sequence[Struct]) -> list[C]:
    only = request.lanes[0] if len(request.lanes) == 1 else None
    columns = _CLAIMED.format(names="'' AS queue, '' AS task" if only else "queue, task")
    if session.dialect.fetches_changed_rows:
        jobs = session.fetch(shape, f"{update} RETURNING {columns}", rows, **_parameters(request))
    elif session.execute(update, rows, **_parameters(request)):
        read_back = f"SELECT {columns} FROM ipq_jobs WHERE state = 'running' AND claim = :claim"
        jobs = session.fetch(shape, read_back, claim=request.claim)
    else:
        return []
    jobs.sort()  # Several times cheaper here than in SQLite.
    for job in jobs:
        job.claim = request.claim
        if only:
            job.queue, job.task = only.queue, only.task
    if large := [job for job in jobs if job.args == _EMPTY]:
        stored = payloads.load(session, [job.id for job in large])
        for job in large:
            job.args = Raw(encode(stored.get(job.id, "")))
    return jobs


def _parameters(request: Request) -> Parameters:
    edge = {"edge_nice": request.edge[0], "edge_turn": request.edge[1]}
    return {"worker": request.worker, "claim": request.claim, "count": request.count, **edge}


def _starts(lanes: Sequence[Lane]) -> list[_Start]:
    # Starting at the known head spares PostgreSQL a second walk over the dead entries in front of it.
    return [_Start(lane.queue, lane.task, lane.tier, lane.nice, lane.turn) for lane in lanes]
