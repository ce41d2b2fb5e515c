"""The state of the whole queue: counts, queues and warnings."""

from collections.abc import Sequence
from functools import cache, partial

from msgspec import Struct
from msgspec.structs import replace

from ..health import Process, registry, unserved, working
from ..store import browsing, census, queries, queues
from ..store.browsing import Where
from ..store.queries import Count
from ..store.records import STATES, State
from .console import Console
from .reasons import why_unserved
from .wording import span


class Waiting(Struct):
    id: str
    queue: str
    task: str
    seconds: float


class Queue(Struct):
    name: str
    counts: dict[State, int]
    workers: int
    paused: bool = False
    concurrency: int | None = None
    rate: int | None = None
    per: float | None = None
    oldest: Waiting | None = None

    @property
    def limits(self) -> list[str]:
        """In words."""
        at_once = [f"{self.concurrency:,} at once"] if self.concurrency else []
        return at_once + ([f"{self.rate:,} per {span(self.per)}"] if self.rate and self.per else [])


class Alert(Struct):
    text: str
    queue: str | None = None
    task: str | None = None


class Overview(Struct):
    counts: dict[State, int]
    oldest: Waiting | None
    warnings: list[Alert]
    queues: list[Queue]


def counts(console: Console, where: Where) -> list[Count]:
    """Each state is shared on its own, so that a long history does not make the live counts stale."""
    read = console.jobs.database.read
    shelves = cache(partial(read, queries.shelves))

    def count(state: State) -> tuple[list[Count], int]:
        if state == "running":
            return [line for line in read(census.count_running) if where.admits(state, line.queue, line.task)], 0
        every = read(browsing.ready_lines) if state == "ready" else shelves()
        lines = [line for line in every if line.state == state and where.admits(state, line.queue, line.task)]
        found = read(census.count, lines) if lines else []
        return found, sum(line.jobs for line in found)

    return [
        line
        for state in ([where.state] if where.state else STATES)
        for line in console.shared(replace(where, state=state), partial(count, state))
    ]


def by_state(lines: Sequence[Count]) -> dict[State, int]:
    totals = dict.fromkeys(STATES, 0)
    for line in lines:
        totals[line.state] += line.jobs
    return totals


def overview(console: Console) -> Overview:
    lines, processes = counts(console, Where()), registry(console.jobs)
    found = _queues(console, lines, processes)
    oldest = max((queue.oldest for queue in found if queue.oldest), key=lambda job: job.seconds, default=None)
    return Overview(by_state(lines), oldest, _warnings(console, processes), found)


def _queues(console: Console, lines: Sequence[Count], processes: Sequence[Process]) -> list[Queue]:
    database = console.jobs.database
    settings = database.read(queues.settings)
    tasks: dict[str, set[str]] = {queue.name: set() for queue in settings}
    for definition in list(console.jobs.definitions.values()):
        tasks.setdefault(definition.plan.queue, set()).add(definition.name)
    for line in lines:
        tasks.setdefault(line.queue, set()).add(line.task)
    found = {}
    for name in sorted(tasks):
        workers = sum(any(process.takes(name, task) for task in tasks[name]) for process in processes)
        found[name] = Queue(name, counts=dict.fromkeys(STATES, 0), workers=workers)
    for line in lines:
        found[line.queue].counts[line.state] += line.jobs
    for row in settings:
        queue = found[row.name]
        queue.paused, queue.concurrency, queue.rate, queue.per = row.paused, row.concurrency, row.rate, row.per
    for job in reversed(database.read(census.oldest, database.read(browsing.ready_lines))):
        if job.queue in found:
            found[job.queue].oldest = Waiting(job.id, job.queue, job.task, max(0, database.now() - job.since))
    return list(found.values())


def _warnings(console: Console, processes: Sequence[Process]) -> list[Alert]:
    alerts = [Alert(f"The {p.role} {p.pid} on {p.host} has stalled.") for p in processes if p.state == "stalled"]
    if not working(processes, "worker"):
        return [Alert("No worker is running, so no job will start."), *alerts]
    if not working(processes, "dispatcher"):
        alerts.append(Alert("No dispatcher is running, so delayed jobs and retries will not become ready."))
    lanes = unserved(console.jobs, processes)
    return alerts + [Alert(why_unserved(lane.queue, lane.task, processes), lane.queue, lane.task) for lane in lanes]
