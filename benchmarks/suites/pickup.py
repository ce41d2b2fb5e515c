"""How soon an idle worker starts a job that another process enqueues."""

import random
import statistics

from benchmarks.harness.model import Case, Figures, Goal, Panel, Table, ratio
from benchmarks.harness.trial import Trial
from benchmarks.systems import HUEY_REDIS, HUEY_SQLITE, OURS, PEERS, SQLITE

DELAY = "Pickup, ms"
SAMPLES, POLLED_SAMPLES = 7, 20  # A poller's delays scatter far more.


def pickup(trial: Trial) -> Figures:
    trial.client.enqueue(0)
    trial.start(trial.client.patient_worker)
    trial.finish(range(1))
    # One pause from each slice of the range, so that a few of them still cover a poller's whole cycle.
    count = trial.size(POLLED_SAMPLES if trial.system is HUEY_SQLITE else SAMPLES)
    pauses = [0.2 + 0.2 * (index + random.random()) / count for index in range(count)]
    sent = trial.client.enqueue_after([0, *pauses], first=1)[1:]
    trial.finish(range(2, 2 + count))
    delays = [trial.ledger.times[number] - began for number, began in enumerate(sent, 2)]
    return {DELAY: statistics.median(delays) * 1000}


TABLES = [
    Table(
        "Pickup",
        "From the call to enqueue in one process to the job's start in another, after 200 to 400 ms of "
        f"idleness. Each run gives the median of {SAMPLES} jobs, or of {POLLED_SAMPLES} for huey on SQLite, "
        "whose eight threads poll at their default interval.",
        [Case(system.label, system, pickup) for system in (*OURS, *PEERS)],
        goals=[
            Goal("Pickup time, against huey, Redis", ratio(DELAY, SQLITE.label, HUEY_REDIS.label), at_most=1.5),
            Goal("Pickup, times sooner than huey, SQLite", ratio(DELAY, HUEY_SQLITE.label, SQLITE.label), 25),
        ],
        panels=[Panel(DELAY, "Milliseconds from enqueue to start (less is better)")],
        repeat=3,
    )
]
