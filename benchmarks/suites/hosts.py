"""Jobs per second by every way in, in both modes, on both databases."""

from functools import partial

from benchmarks.harness.model import Case, Figures, Table
from benchmarks.harness.servers import HOSTS, MODES, start_ours
from benchmarks.harness.trial import Trial
from benchmarks.systems import POSTGRES, SQLITE

JOBS = {SQLITE: 40_000, POSTGRES: 20_000}


def drain(trial: Trial, host: str, mode: str) -> Figures:
    count = trial.size(JOBS[trial.system])
    kinds = {
        "`def`": ("noop", range(1, 1 + count)),
        "`async def`": ("async_noop", range(1 + count, 1 + 2 * count)),
    }
    jobs = trial.client.jobs
    trial.client.enqueue(0)
    start_ours(trial, host, mode)
    for task, numbers in kinds.values():
        jobs.pause(task)
        trial.client.fill(numbers, task, queue=task)
    trial.finish(range(1))
    figures = {}
    for kind, (task, numbers) in kinds.items():
        jobs.resume(task)
        figures[f"{kind}, jobs/s"] = trial.rate(numbers)
    return figures


TABLES = [
    Table(
        "Every way in",
        "Jobs that do nothing, released from a paused queue. gunicorn has two sync workers; uvicorn has one "
        "worker with the middleware.",
        [
            Case(f"{database}, {host}, {mode} mode", system, partial(drain, host=host, mode=mode))
            for database, system in (("SQLite", SQLITE), ("PostgreSQL", POSTGRES))
            for host in HOSTS
            for mode in MODES
        ],
    )
]
