"""`/metrics` for Prometheus, and `/health` for a load balancer."""

from collections import Counter
from collections.abc import Iterable, Iterator

from starlette.responses import Response

from ..health import problems, registry, unserved
from ..manage import totals
from ..manage.console import Console
from ..store import census
from .exchange import Exchange, json_response

Samples = Iterable[tuple[dict[str, str], float]]


def health(console: Console, is_trusted: bool) -> Response:
    found = problems(console.jobs)
    answer = {"status": "unhealthy" if found else "ok", **({"problems": found} if is_trusted else {})}
    return json_response(answer, 503 if found else 200)


def metrics(exchange: Exchange) -> Response:
    lines = []
    for name, meaning, samples in _gauges(exchange.console):
        lines += [f"# HELP inproc_queue_{name} {meaning}", f"# TYPE inproc_queue_{name} gauge"]
        for labels, value in samples:
            pairs = ",".join(f'{label}="{_escape(text)}"' for label, text in labels.items())
            lines.append(f"inproc_queue_{name}{{{pairs}}} {round(value, 6)}")
    return Response("\n".join([*lines, ""]), media_type="text/plain; version=0.0.4")


def _gauges(console: Console) -> Iterator[tuple[str, str, Samples]]:
    database = console.jobs.database
    queues, processes = totals.overview(console).queues, registry(console.jobs)
    yield "jobs", "Stored jobs.", [({"queue": q.name, "state": s}, n) for q in queues for s, n in q.counts.items()]
    waits = [({"queue": queue.name}, queue.oldest.seconds if queue.oldest else 0) for queue in queues]
    yield "oldest_wait_seconds", "How long the oldest ready job has waited.", waits
    yield "paused", "1 if the queue is paused.", [({"queue": queue.name}, int(queue.paused)) for queue in queues]
    lanes = Counter(lane.queue for lane in unserved(console.jobs, processes))
    orphans = [({"queue": queue.name}, lanes[queue.name]) for queue in queues]
    yield "unserved_tasks", "Tasks with ready jobs that no worker takes.", orphans

    tallies = {tally.queue: tally for tally in database.read(census.tallies, int(database.now() // 60) - 1)}
    runs = [
        ({"queue": queue.name, "outcome": outcome}, getattr(tallies.get(queue.name), outcome, 0))
        for queue in queues
        for outcome in ("succeeded", "failed", "retried")
    ]
    yield "runs_per_minute", "Runs that ended in the last whole minute.", runs

    alive = Counter({(role, "working"): 0 for role in ("worker", "dispatcher")})
    alive.update((process.role, process.state) for process in processes)
    yield "processes", "Registered roles.", [({"role": role, "state": state}, n) for (role, state), n in alive.items()]
    memory = {(process.host, str(process.pid)): process.memory for process in processes}
    sizes = [({"host": host, "pid": pid}, size) for (host, pid), size in memory.items()]
    yield "memory_bytes", "Resident memory of each process.", sizes


def _escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
