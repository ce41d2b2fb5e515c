"""Reading jobs."""

from collections.abc import Collection

from msgspec import Struct

from . import aliases, claims
from .records import JobRow, State
from .session import Session


class Count(Struct, array_like=True, gc=False):
    state: State
    queue: str
    task: str
    jobs: int


class Shelf(Struct, array_like=True, gc=False):
    """The jobs of one queue and task that are in one state other than ready and running."""

    state: State
    queue: str
    task: str


class Status(Struct, array_like=True):
    state: State
    attempts: int
    progress: str | None


class _Line(Struct):
    queue: str
    task: str
    tier: int


PLAIN_COLUMNS = """
    j.seq, j.id, j.state, j.queue, j.task, j.nice, j.created_at, j.run_at, j.expires_at, j.started_at,
    j.finished_at, j.attempts, j.crashes, j.worker, j.stop, j.pending, j.slot, j.rate, j.gate, j.error, j.meta"""
ARGS = "CAST(coalesce(nullif(j.args, ''), (SELECT args FROM ipq_payloads WHERE job = j.id), '') AS TEXT)"
COUNT_RUNNING = """
    SELECT 'running' AS state, queue, task, count(*) AS jobs FROM ipq_jobs WHERE state = 'running'
    GROUP BY queue || '', task, queue"""
_COLUMNS = f"""{PLAIN_COLUMNS},
    CAST(j.progress AS TEXT) AS progress, CAST(j.result AS TEXT) AS result, CAST(j.history AS TEXT) AS history,
    {ARGS} AS args"""
_RESTING = "state <> 'ready' AND state <> 'running'"
ON_SHELF = f"{_RESTING} AND state = @state AND queue = @queue AND task = @task"


def get(session: Session, ids: Collection[str], columns: str = _COLUMNS) -> list[JobRow]:
    return session.fetch(JobRow, f"SELECT {columns} FROM ipq_jobs AS j WHERE id IN :ids", ids=ids)


def get_by_id_or_alias(session: Session, job_id: str) -> JobRow | None:
    rows = get(session, [job_id]) or get(session, aliases.resolve_aliases(session, [job_id]).values())
    return rows[0] if rows else None


def status(session: Session, job: str) -> Status | None:
    """What a waiter polls for, without the cost of reading the arguments."""
    found = session.fetch(Status, "SELECT state, attempts, progress FROM ipq_jobs WHERE id = :id", id=job)
    return found[0] if found else None


def counts(session: Session) -> list[Count]:
    """One statement, so that a job which changes state meanwhile is counted once."""
    return session.fetch(
        Count,
        f"""SELECT state, queue, task, count(*) AS jobs FROM ipq_jobs WHERE {_RESTING} GROUP BY state, queue, task
            UNION ALL SELECT 'ready', queue, task, count(*) FROM ipq_jobs WHERE state = 'ready' GROUP BY queue, task
            UNION ALL {COUNT_RUNNING}""",
    )


def shelves(session: Session) -> list[Shelf]:
    """Found by skipping through the index, so the number of jobs does not matter."""
    return session.fetch(
        Shelf,
        f"""WITH RECURSIVE firsts(seq) AS (
                SELECT (SELECT seq FROM ipq_jobs WHERE {_RESTING} ORDER BY state, queue, task LIMIT 1)
                UNION ALL
                SELECT (SELECT seq FROM ipq_jobs WHERE {_RESTING}
                        AND (state, queue, task) >= (last.state || '', last.queue || '', last.task || ' ')
                        ORDER BY state, queue, task LIMIT 1)
                FROM firsts CROSS JOIN ipq_jobs AS last WHERE last.seq = firsts.seq)
            SELECT state, queue, task FROM firsts CROSS JOIN ipq_jobs AS j WHERE j.seq = firsts.seq""",
    )


def find(
    session: Session,
    state: State | None,
    queue: str | None,
    task: str | None,
    limit: int,
    offset: int,
    columns: str = _COLUMNS,
) -> list[JobRow]:
    """Ready jobs in the order they will run, finished ones by when they did, and otherwise the newest first."""

    def wanted(line: Shelf | claims.Lane) -> bool:
        return queue in (None, line.queue) and task in (None, line.task)

    rows: list[Struct] | None = None
    if state == "ready":
        rows = [_Line(lane.queue, lane.task, lane.tier) for lane in claims.lanes(session) if wanted(lane)]
        order = "j.nice, j.turn, j.seq"
        source = """{rows} CROSS JOIN ipq_jobs AS j WHERE j.seq AMONG [
            SELECT seq FROM ipq_jobs WHERE state = 'ready' AND queue = @queue AND task = @task AND tier = @tier
            ORDER BY nice, turn, seq LIMIT :depth]"""
    elif state not in (None, "running"):
        rows = [shelf for shelf in shelves(session) if shelf.state == state and wanted(shelf)]
        order = "j.finished_at DESC, j.seq DESC"
        source = f"""{{rows}} CROSS JOIN ipq_jobs AS j WHERE j.seq AMONG [
            SELECT seq FROM ipq_jobs WHERE {_RESTING} AND state = (SELECT @state) AND queue = @queue AND task = @task
            ORDER BY finished_at DESC, seq DESC LIMIT :depth]"""
    else:
        order = "j.seq + 0 DESC" if state else "j.seq DESC"
        source = f"""ipq_jobs AS j WHERE {"state = 'running'" if state else "true"}
            AND (:in_queue IS NULL OR queue = :in_queue) AND (:of_task IS NULL OR task = :of_task)"""
    return session.fetch(
        JobRow,
        f"""SELECT {columns} FROM ipq_jobs AS j
            WHERE j.seq AMONG [SELECT j.seq FROM {source} ORDER BY {order} LIMIT :most OFFSET :skip]
            ORDER BY {order}""",
        rows,
        in_queue=queue,
        of_task=task,
        depth=limit + offset,
        most=limit,
        skip=offset,
    )


class Match(Struct, array_like=True, gc=False):
    seq: int
    id: str


def last_seq(session: Session) -> int:
    last: int = session.value("SELECT coalesce(max(seq), 0) FROM ipq_jobs")
    return last


def matching(
    session: Session,
    state: State | None,
    queue: str | None,
    task: str | None,
    after: int,
    until: int,
    limit: int,
    newest_first: bool = False,
) -> list[Match]:
    """Return up to `limit` matching jobs whose `seq` is greater than `after` and at most `until`, ordered by `seq`."""
    return session.fetch(
        Match,
        f"""SELECT seq, id FROM ipq_jobs WHERE seq > :after AND seq <= :until AND (:state IS NULL OR +state = :state)
            AND (:queue IS NULL OR queue = :queue) AND (:task IS NULL OR task = :task)
            ORDER BY seq {"DESC" if newest_first else ""} LIMIT :most""",
        state=state,
        queue=queue,
        task=task,
        after=after,
        until=until,
        most=limit,
    )


def still_in(tx: Session, ids: Collection[str], state: State) -> list[str]:
    return tx.column("SELECT id AS item FROM ipq_jobs WHERE id IN :ids AND +state = :state", ids=ids, state=state)
