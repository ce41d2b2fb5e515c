"""Processor time used while there is nothing to do."""

import time
from functools import partial

from benchmarks.harness.model import Case, Figures, Goal, Table, difference, figure
from benchmarks.harness.processes import cpu_seconds
from benchmarks.harness.servers import Gunicorn, start_ours
from benchmarks.harness.trial import Trial
from benchmarks.systems import POSTGRES, SQLITE

SHARE = "% of a core"
ALONE, EMBEDDED = "gunicorn alone, two workers", "gunicorn, async mode, SQLite"


def watch_idle(trial: Trial) -> Figures:
    time.sleep(1)
    watched = trial.started()
    used, began = cpu_seconds(watched), time.monotonic()
    time.sleep(trial.duration(10))
    return {SHARE: 100 * (cpu_seconds(watched) - used) / (time.monotonic() - began)}


def idle(trial: Trial, host: str, mode: str) -> Figures:
    trial.client.enqueue(0)
    start_ours(trial, host, mode)
    trial.finish(range(1))
    return watch_idle(trial)


def alone(trial: Trial) -> Figures:
    Gunicorn(trial, BENCH_SYSTEM="").wait()
    return watch_idle(trial)


STANDALONE = [
    Case("Standalone, fork mode, SQLite", SQLITE, partial(idle, host="standalone", mode="fork")),
    Case("Standalone, fork mode, PostgreSQL", POSTGRES, partial(idle, host="standalone", mode="fork")),
]
TABLES = [
    Table(
        "Idle",
        "Processor time of every process over 10 s, not counting PostgreSQL's server.",
        [
            Case(ALONE, SQLITE, alone),
            Case(EMBEDDED, SQLITE, partial(idle, host="gunicorn", mode="async")),
            *STANDALONE,
        ],
        goals=[
            Goal("Idle: async mode adds to gunicorn", difference(SHARE, EMBEDDED, ALONE), at_most=0.3, unit="%"),
            *(Goal(f"Idle: {c.label}", figure(SHARE, c.label), at_most=0.3, unit="%") for c in STANDALONE),
        ],
        repeat=3,
    )
]
