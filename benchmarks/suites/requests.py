"""Enqueueing from HTTP requests, under load from another process."""

from functools import partial

from benchmarks.harness import load
from benchmarks.harness.model import Case, Figures, Table
from benchmarks.harness.servers import MODES, Gunicorn
from benchmarks.harness.trial import Trial
from benchmarks.systems import HUEY_SQLITE, POSTGRES, SQLITE

WARM_UP = range(100)


def enqueue_over_http(trial: Trial, mode: str = "", workers: int = 8, spinning: bool = False) -> Figures:
    trial.client.enqueue(0)
    if not mode:
        trial.start(trial.client.patient_worker)
    server = Gunicorn(trial, mode, workers).wait()
    load.paced(server.port, lambda number: f"POST /jobs/{number}/0", len(WARM_UP), per_second=5000)
    trial.finish(WARM_UP)
    first, seconds = len(WARM_UP) + 1, trial.duration(2)
    if spinning:
        trial.client.fill(range(first - 1, first), "spin", [seconds + 0.5])
        trial.ledger.wait_for(range(first - 1, first))
    latencies = load.flat_out(server.port, lambda n: f"POST /jobs/{first + n}/0", seconds, workers)
    trial.ledger.wait_for(range(first, first + len(latencies)))
    return {"Requests/s": len(latencies) / seconds, **load.percentiles(latencies)}


def ours(label: str, mode: str, **options: int) -> Case:
    return Case(f"{label}, {mode} mode", SQLITE, partial(enqueue_over_http, mode=mode, **options))


TABLES = [
    Table(
        "Enqueue from HTTP requests",
        "Every request enqueues a job, which runs meanwhile. Each of gunicorn's sync workers always has a "
        "request in hand. SQLite, unless the row says otherwise.",
        [
            *(ours("Eight web workers", mode) for mode in MODES),
            Case("Eight web workers, PostgreSQL", POSTGRES, partial(enqueue_over_http, mode="async")),
            Case("Eight web workers, huey", HUEY_SQLITE, enqueue_over_http),
            ours("Two web workers", "async", workers=2),
            *(ours("Two web workers and a CPU-bound job", mode, workers=2, spinning=True) for mode in MODES),
        ],
    )
]
