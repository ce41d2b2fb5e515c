"""Whether the rate on PostgreSQL holds over a million jobs, while dead rows pile up."""

from benchmarks.harness.model import Case, Figures, Goal, Medians, Table
from benchmarks.harness.processes import megabytes
from benchmarks.harness.trial import Trial
from benchmarks.systems import POSTGRES

FIRST, LAST, SLOWEST = "First tenth, jobs/s", "Last tenth, jobs/s", "Slowest tenth, jobs/s"


def sustain(trial: Trial) -> Figures:
    import psycopg

    numbers = range(trial.size(1_000_000))
    trial.client.fill(numbers)
    trial.start(trial.client.worker)
    overall = trial.rate(numbers)
    starts, tenth = sorted(trial.ledger.times[: len(numbers)]), len(numbers) // 10
    rates = [tenth / (starts[first + tenth - 1] - starts[first]) for first in numbers[::tenth]]
    with psycopg.connect(trial.url) as connection:
        [(size,)] = connection.execute("SELECT pg_database_size(current_database())")
    return {
        "Jobs/s": overall,
        FIRST: rates[0],
        LAST: rates[-1],
        SLOWEST: min(rates),
        "Worker memory, MB": megabytes(trial.started()),
        "Database, MB": size / 2**20,
    }


def kept(medians: Medians) -> float:
    return medians[POSTGRES.label][LAST] / medians[POSTGRES.label][FIRST]


TABLES = [
    Table(
        "A million jobs on PostgreSQL",
        "Enqueued beforehand and run by one worker process, with the server's default autovacuum. Memory "
        "and size are taken at the end.",
        [Case(POSTGRES.label, POSTGRES, sustain)],
        goals=[Goal("PostgreSQL: last tenth of a million jobs, against the first", kept, at_least=0.8)],
        repeat=3,
    )
]
