"""Searching jobs a bounded stretch at a time, newest first."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from . import claims, queries
from .queries import ARGS
from .records import JobRow, State
from .session import Session

# Long arguments are cut short, unless there is an error or progress, which may quote the secrets among them.
BRIEF = f"""{queries.PLAIN_COLUMNS},
    CAST(j.progress AS TEXT) AS progress, CAST(NULL AS TEXT) AS result, CAST(NULL AS TEXT) AS history,
    CASE WHEN coalesce(j.error, j.progress) IS NULL THEN substr({ARGS}, 1, 8192) ELSE {ARGS} END AS args"""


class Where(Struct, frozen=True):
    state: State | None = None
    queue: str | None = None
    task: str | None = None

    def admits(self, state: State, queue: str, task: str) -> bool:
        return self.state in (None, state) and self.queue in (None, queue) and self.task in (None, task)


class Hit(Struct, array_like=True, gc=False):
    seq: int
    id: str
    task: str
    created_at: float
    error: str | None
    args: str | None


def condition(state: State) -> str:
    """Selects the jobs of one line, in the words that let a state's own index serve."""
    if state in ("ready", "running"):
        return f"state = '{state}' AND queue = @queue AND task = @task"
    return queries.ON_SHELF


def briefs(session: Session, ids: Collection[str]) -> list[JobRow]:
    return sorted(queries.get(session, ids, BRIEF), key=lambda row: -row.seq)


def ready_lines(session: Session) -> list[queries.Shelf]:
    pairs = dict.fromkeys((lane.queue, lane.task) for lane in claims.lanes(session))
    return [queries.Shelf("ready", queue, task) for queue, task in pairs]


def lines(session: Session) -> list[queries.Shelf]:
    """Every state, queue and task that has jobs."""
    running = session.fetch(queries.Shelf, "SELECT DISTINCT state, queue, task FROM ipq_jobs WHERE state = 'running'")
    return [*running, *ready_lines(session), *queries.shelves(session)]


def few(session: Session, where: Where, most: int) -> list[int] | None:
    """The `seq` of every matching job, from the indexes alone; or None if there are more than `most`."""
    found: list[int] = []
    for line in lines(session):
        if where.admits(line.state, line.queue, line.task):
            sql = f"SELECT seq AS item FROM ipq_jobs WHERE {condition(line.state)} LIMIT :most"
            found += session.column(sql, [line], most=most + 1 - len(found))
            if len(found) > most:
                return None
    return sorted(set(found))


def next_below(session: Session, seq: int) -> int | None:
    found: int | None = session.value("SELECT max(seq) FROM ipq_jobs WHERE seq < :seq", seq=seq)
    return found


def hits(session: Session, where: Where, like: str | None, stretch: Sequence[int], most: int) -> list[Hit]:
    """The newest matches in a stretch of `seq`. `like` is a lower-case pattern for the id, arguments or error."""
    among = "" if isinstance(stretch, range) else "AND seq IN :seqs"
    text = f"AND (lower({ARGS}) LIKE :like OR lower(error) LIKE :like OR id LIKE :like)" if like else ""
    return session.fetch(
        Hit,
        f"""SELECT seq, id, task, created_at, error, {ARGS if like else "NULL"} AS args FROM ipq_jobs AS j
            WHERE seq >= :first AND seq <= :last {among} AND (:state IS NULL OR +state = :state)
            AND (:queue IS NULL OR queue || '' = :queue) AND (:task IS NULL OR task || '' = :task) {text}
            ORDER BY seq DESC LIMIT :most""",
        first=stretch[0],
        last=stretch[-1],
        seqs=list(stretch) if among else None,
        state=where.state,
        queue=where.queue,
        task=where.task,
        like=like,
        most=most,
    )
