"""One, two and four worker processes."""

from functools import partial

from benchmarks.harness.model import Case, Figures, Table
from benchmarks.harness.trial import Trial
from benchmarks.systems import POSTGRES, SQLITE

JOBS = {SQLITE: 60_000, POSTGRES: 30_000}


def drain(trial: Trial, processes: int) -> Figures:
    empty = range(trial.size(JOBS[trial.system]))
    busy = range(empty.stop, empty.stop + trial.size(600))
    trial.client.fill(empty)
    trial.start([*trial.client.worker, f"--processes={processes}"])
    figures = {"Empty jobs/s": trial.rate(empty)}
    trial.client.fill(busy, "spin", [0.001])
    return figures | {"Jobs/s at 1 ms of CPU each": trial.rate(busy)}


TABLES = [
    Table(
        "Worker processes",
        "Standalone, in fork mode. More processes than cores cannot help.",
        [
            Case(f"{database}, `--processes {count}`", system, partial(drain, processes=count))
            for database, system in (("SQLite", SQLITE), ("PostgreSQL", POSTGRES))
            for count in (1, 2, 4)
        ],
    )
]
