"""What the queue adds to a two-worker gunicorn that serves a 100 MB app."""

import signal
import time
from collections.abc import Sequence
from functools import partial

from benchmarks.harness import load
from benchmarks.harness.model import Case, Figures, Goal, Medians, Table, difference
from benchmarks.harness.processes import megabytes, wait_until
from benchmarks.harness.servers import MODES, Gunicorn
from benchmarks.harness.trial import Trial
from benchmarks.systems import CELERY, HUEY_SQLITE, SQLITE

TOTAL, OVERLAP = "Total, MB", "Peak during HUP, MB"
ALONE, THREE = "The server alone", "Fork mode, three workers"
AGES = ("new", "existing")
JOBS = 40
HUEY_WORKER = ("huey_consumer", "benchmarks.apps.huey_consumer.huey", "--quiet", "--workers=8")
CELERY_WORKER = (
    *("celery", "--quiet", "--app=benchmarks.systems.celery", "worker", "--concurrency=2", "--beat"),
    "--include=benchmarks.apps.flask_app",
)


def measure(
    trial: Trial, mode: str = "", beside: Sequence[str] = (), reload: bool = False, **variables: str
) -> Figures:
    # This process leaves `trial.client` alone: libraries that it shared would lower the server's PSS.
    server = Gunicorn(trial, mode, BENCH_HEAVY="1", **variables)
    if beside:
        trial.start(beside, BENCH_HEAVY="1")
    server.wait()
    load.paced(server.port, lambda number: f"POST /jobs/{number}/0", JOBS, per_second=1000)
    if mode or beside:
        trial.ledger.wait_for(range(JOBS))
    time.sleep(0.5)
    total = megabytes(trial.started())
    return {TOTAL: total, OVERLAP: peak_in_reload(trial, server, mode)} if reload else {TOTAL: total}


def peak_in_reload(trial: Trial, server: Gunicorn, mode: str) -> float:
    """A long job keeps the old release alive while the new one boots."""
    load.paced(server.port, lambda _: f"POST /jobs/{JOBS}/60000", count=1, per_second=1)
    if mode:
        trial.ledger.wait_for(range(JOBS, JOBS + 1))
    samples = []

    def sample_until(done: bool) -> bool:
        samples.append(megabytes(trial.started()))
        return done

    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: sample_until(server.booted() >= 4), "the new web workers", pause=0.03)
    if mode:
        load.paced(server.port, lambda _: f"POST /jobs/{JOBS + 1}/0", count=1, per_second=1)
        wait_until(lambda: sample_until(trial.ledger.times[JOBS + 1] > 0), "the new release's job", 40, 0.03)
    time.sleep(0.5)
    return max(*samples, megabytes(trial.started()))


def create_database(trial: Trial) -> Figures:
    trial.client.enqueue(JOBS + 2)
    return {}


def row(mode: str, age: str) -> str:
    return f"{mode.title()} mode, {age} database"


def added(mode: str, age: str, medians: Medians) -> float:
    return difference(TOTAL, row(mode, age), ALONE)(medians)


def saving(age: str, medians: Medians) -> float:
    return 100 * (1 - added("async", age, medians) / added("fork", age, medians))


def per_worker(medians: Medians) -> float:
    return difference(TOTAL, THREE, row("fork", "existing"))(medians) / 2


def ours(mode: str) -> list[Case]:
    return [
        Case(row(mode, "new"), SQLITE, partial(measure, mode=mode)),
        Case(row(mode, "existing"), SQLITE, partial(measure, mode=mode, reload=True), create_database),
    ]


def goals(age: str) -> list[Goal]:
    text = f"Memory, {age} database: async mode adds"
    return [
        Goal(text, partial(added, "async", age), at_most=15, unit="MB"),
        Goal(f"{text} less than fork mode by", partial(saving, age), at_least=60, unit="%"),
    ]


TABLES = [
    Table(
        "Memory",
        "Summed PSS of every process, for a Flask app that imports pandas, SQLAlchemy and boto3 under two "
        f"gunicorn workers, after {JOBS} jobs. During HUP a long job keeps the old release running beside "
        "the new one. Redis is not counted.",
        [
            Case(ALONE, SQLITE, partial(measure, reload=True, BENCH_SYSTEM="")),
            *(case for mode in MODES for case in ours(mode)),
            Case(THREE, SQLITE, partial(measure, mode="fork", INPROC_QUEUE_PROCESSES="3"), create_database),
            Case("With a huey consumer", HUEY_SQLITE, partial(measure, beside=HUEY_WORKER)),
            Case("With a two-process Celery worker and beat", CELERY, partial(measure, beside=CELERY_WORKER)),
        ],
        goals=[
            *(goal for age in AGES for goal in goals(age)),
            Goal("Memory: each further idle worker in fork mode adds", per_worker, at_most=10, unit="MB"),
        ],
    )
]
