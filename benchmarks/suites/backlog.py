"""Whether jobs that a worker may not take slow down those that it may."""

from functools import partial
from pathlib import Path

from benchmarks.harness.model import Case, Figures, Goal, Table, ratio
from benchmarks.harness.processes import megabytes
from benchmarks.harness.trial import Trial
from benchmarks.suites.flow import WORKER
from benchmarks.systems import SQLITE

RATE, EMPTY = "Jobs/s", "An empty database"
MILLION = 1_000_000


def drain(trial: Trial) -> Figures:
    numbers = range(trial.size(80_000))
    trial.client.fill(numbers)
    trial.start(WORKER)
    return {RATE: trial.rate(numbers), "Worker memory, MB": megabytes(trial.started())}


def size_on_disk(trial: Trial) -> Figures:
    database = Path(trial.url)
    files = [file for file in database.parent.glob(f"{database.name}*") if file.is_file()]
    return {"Database, MB": sum(file.stat().st_size for file in files) / 2**20}


def finished(trial: Trial) -> Figures:
    numbers = range(trial.size(MILLION))
    trial.client.fill(numbers)
    trial.start(WORKER)
    figures = {"Jobs/s over the million": trial.rate(numbers)}
    return figures | {"Memory after the million, MB": megabytes(trial.started())} | size_on_disk(trial)


def delayed(trial: Trial) -> Figures:
    trial.client.fill(range(trial.size(MILLION)), delay=86_400)
    return size_on_disk(trial)


def held_back(trial: Trial, keys: int, per_key: int) -> Figures:
    """Each key may start one job a day. That one runs here, which leaves the others held back."""
    from benchmarks.apps.flow import once_a_day

    keys = trial.size(keys)
    numbers = range(keys * trial.size(per_key))
    for start in numbers[::10_000]:
        once_a_day.enqueue_many([(number, number % keys) for number in numbers[start : start + 10_000]])
    trial.start(WORKER)
    trial.finish(range(keys))
    return size_on_disk(trial)


FULL = [
    Case("A million finished jobs", SQLITE, drain, finished),
    Case("A million delayed jobs", SQLITE, drain, delayed),
    Case("A million held-back jobs", SQLITE, drain, partial(held_back, keys=10, per_key=100_000)),
    Case("100,000 held-back keys", SQLITE, drain, partial(held_back, keys=100_000, per_key=2)),
]
TABLES = [
    Table(
        "Beside a large backlog",
        "80,000 ordinary jobs through one worker, on a SQLite database that already holds other jobs. Past a "
        "million finished jobs the oldest are pruned, as by default. Memory is the summed PSS of fork mode.",
        [Case(EMPTY, SQLITE, drain), *FULL],
        goals=[
            Goal(f"{case.label}, against an empty database", ratio(RATE, case.label, EMPTY), at_least=0.8)
            for case in FULL
        ],
        repeat=5,
    )
]
