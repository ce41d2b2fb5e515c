"""Why a job is not running."""

from collections.abc import Iterator, Sequence

from ..health import Process, registry, working
from ..store import admission, browsing, flows, meters, queues
from ..store.claims import Candidate
from ..store.records import FINISHED, JobRow
from .console import Console
from .wording import counted, span

MOST_DEPENDENCIES = 500


def why_waiting(console: Console, job: JobRow) -> list[str]:
    processes = registry(console.jobs)
    reasons = [
        *_time(console, job, processes),
        *_dependencies(console, job),
        *_queue(console, job),
        *_limits(console, job),
    ]
    if not any(process.takes(job.queue, job.task) for process in processes):
        reasons.append(why_unserved(job.queue, job.task, processes))
    definition = console.jobs.definitions.get(job.task)
    if not reasons and job.state == "blocked":
        reasons.append("It waits for its turn, behind earlier jobs with the same key.")
    if not reasons and definition and definition.batch:
        size, wait = definition.batch
        reasons.append(f"It waits up to {span(wait)} for a batch of {size:,} to fill.")
    return reasons or ["Nothing holds it back: it waits in line for a worker to have a free slot."]


def why_unserved(queue: str, task: str, processes: Sequence[Process]) -> str:
    workers = working(processes, "worker")
    if not workers:
        return "No worker is running."
    if any(task in worker.tasks for worker in workers):
        return f"No worker that knows task {task} takes queue {queue}."
    return f"No running worker knows task {task}."


def _time(console: Console, job: JobRow, processes: Sequence[Process]) -> Iterator[str]:
    left = (job.run_at or 0) - console.jobs.database.now()
    if left > 0:
        yield f"Its next attempt is due in {span(left)}." if job.attempts else f"It is due in {span(left)}."
    elif job.state == "scheduled" and not working(processes, "dispatcher"):
        yield "It is due, but no dispatcher is running to make it ready."


def _dependencies(console: Console, job: JobRow) -> Iterator[str]:
    if job.pending:
        read = console.jobs.database.read
        ids = read(flows.dependencies, job.id, MOST_DEPENDENCIES)
        tasks = [other.task for other in read(browsing.briefs, ids) if other.state not in FINISHED]
        if len(ids) == MOST_DEPENDENCIES:
            yield "It depends on jobs that have not finished."
        elif tasks:
            yield f"It depends on {counted(len(tasks), 'unfinished job')} ({', '.join(sorted(set(tasks))[:3])})."


def _queue(console: Console, job: JobRow) -> Iterator[str]:
    database = console.jobs.database
    for queue in database.read(queues.settings, [job.queue]):
        if queue.paused:
            yield f"Queue {queue.name} is paused."
        if (left := queue.held_until - database.now()) > 0:
            yield f"A snoozing job holds queue {queue.name} back for another {span(left)}."


def _limits(console: Console, job: JobRow) -> Iterator[str]:
    database, definition = console.jobs.database, console.jobs.definitions.get(job.task)
    now = database.now()
    candidate = Candidate(job.seq, job.queue, job.task, job.slot, job.rate, job.gate)
    closed = database.read(admission.obstacles, candidate, definition.rules if definition else admission.Rules())
    for limit, until in closed.items():
        whose = f"Queue {job.queue}" if limit.name.startswith("queue:") else "Its key" if limit.keyed else "Its task"
        held_until = database.read(meters.load, [limit.name], database.now())[limit.name].held_until
        if held_until > now:
            yield f"{whose} is held back by a snoozing job for another {span(held_until - now)}."
        elif limit.per is None:
            yield f"{whose} is at its concurrency limit of {counted(limit.amount)}."
        else:
            rate = f"{limit.amount:,} per {span(limit.per)}"
            yield f"{whose} is at its rate limit of {rate}, for another {span(until - now)}."
