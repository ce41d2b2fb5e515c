"""Jobs per second through one worker process."""

from functools import partial

from benchmarks.harness.model import Case, Figures, Goal, Panel, Table, ratio
from benchmarks.harness.trial import Trial
from benchmarks.systems import BULLMQ, CELERY, HUEY_REDIS, HUEY_SQLITE, PGQUEUER, POSTGRES, SQLITE, System

RATE = "Jobs/s"
KINDS = {"`def`": "noop", "`async def`": "async_noop"}
# A second or two of work for each. PgQueuer is at its best with a backlog this small.
JOBS = {
    SQLITE: 150_000,
    POSTGRES: 60_000,
    BULLMQ: 40_000,
    PGQUEUER: 25_000,
    HUEY_SQLITE: 4_000,
    HUEY_REDIS: 5_000,
    CELERY: 1_500,
}


def drain(trial: Trial, **which: str) -> Figures:
    numbers = range(trial.size(JOBS[trial.system]))
    trial.client.fill(numbers, **which)
    trial.start(trial.client.worker)
    return {RATE: trial.rate(numbers)}


def against(ours: System, kind: str, peer: System, times: float) -> Goal:
    label = f"{ours.label}, {kind}"
    return Goal(f"Jobs/s: {label}, against {peer.label}", ratio(RATE, label, peer.label), at_least=times)


TABLES = [
    Table(
        "Throughput",
        "Jobs that do nothing, enqueued beforehand, through one worker process. Timed from the start of the "
        "first job until the queue has recorded the end of the last.",
        [
            *(
                Case(f"{system.label}, {kind}", system, partial(drain, task=task))
                for system in (SQLITE, POSTGRES)
                for kind, task in KINDS.items()
            ),
            *(Case(system.label, system, drain) for system in JOBS if not system.is_ours),
        ],
        goals=[
            against(ours, kind, peer, times)
            for ours, peer, times in ((SQLITE, BULLMQ, 4), (SQLITE, HUEY_SQLITE, 20), (POSTGRES, PGQUEUER, 2))
            for kind in KINDS
        ],
        panels=[Panel(RATE, "Jobs per second, one worker process (more is better)")],
        repeat=7,
    )
]
