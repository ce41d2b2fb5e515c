"""What running jobs inside the web server costs its requests."""

from functools import partial

from benchmarks.harness import load
from benchmarks.harness.model import Case, Figures, Goal, Table, ratio
from benchmarks.harness.servers import MODES, Gunicorn
from benchmarks.harness.trial import Trial
from benchmarks.systems import HUEY_SQLITE, SQLITE

HUEY = "A separate huey consumer, SQLite"
REQUESTS_PER_SECOND, REQUESTS_PER_JOB = 800, 4
WARM_UP_JOBS = 60


def request(first_job: int, number: int) -> str:
    job, remainder = divmod(number, REQUESTS_PER_JOB)
    return "GET /" if remainder else f"POST /jobs/{first_job + job}/20"


def serve(trial: Trial, mode: str = "") -> Figures:
    trial.client.enqueue(0)
    if not mode:
        trial.start(trial.client.patient_worker)
    server = Gunicorn(trial, mode).wait()
    trial.finish(range(1))

    def send(jobs: range) -> list[float]:
        count = len(jobs) * REQUESTS_PER_JOB
        return load.paced(server.port, partial(request, jobs.start), count, REQUESTS_PER_SECOND)

    jobs = range(1, 1 + WARM_UP_JOBS + trial.size(600))
    send(jobs[:WARM_UP_JOBS])
    latencies = send(jobs[WARM_UP_JOBS:])
    trial.finish(jobs)
    return load.percentiles(latencies)


TABLES = [
    Table(
        "Web requests beside 200 jobs a second",
        f"Two gunicorn workers get {REQUESTS_PER_SECOND} requests a second for 3 s. Every fourth enqueues a "
        "job that waits for 20 ms, and eight threads run those. Latency is over all the requests.",
        [
            *(Case(f"{mode.title()} mode", SQLITE, partial(serve, mode=mode)) for mode in MODES),
            Case(HUEY, HUEY_SQLITE, serve),
        ],
        goals=[
            Goal(
                f"Web p99 in {mode} mode, against a separate huey consumer",
                ratio("p99, ms", f"{mode.title()} mode", HUEY),
                at_most=1.1,
            )
            for mode in MODES
        ],
        repeat=5,
    )
]
