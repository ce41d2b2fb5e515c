"""Import time, and the time from launching a worker to its first job."""

import subprocess
import sys
import time
from functools import partial

from benchmarks.harness.model import Case, Figures, Table
from benchmarks.harness.servers import HOSTS, MODES, start_ours
from benchmarks.harness.trial import Trial
from benchmarks.systems import CELERY, HUEY_REDIS, PGQUEUER, SQLITE

IMPORTS = {
    SQLITE: "from inproc_queue import JobQueue",
    HUEY_REDIS: "from huey import RedisHuey",
    CELERY: "from celery import Celery",
    PGQUEUER: "from pgqueuer import QueueManager",
}


def import_time(trial: Trial) -> Figures:
    statement = IMPORTS[trial.system]
    program = f"from time import monotonic as now; began = now(); {statement}; print(now() - began)"
    runs = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(3)]
    return {"Import, ms": min(runs) * 1000}


def first_job(trial: Trial, host: str = "", mode: str = "") -> Figures:
    trial.client.enqueue(0)
    began = time.monotonic()
    if host:
        start_ours(trial, host, mode)
    else:
        trial.start(trial.client.worker)
    trial.finish(range(1))
    return {"To the first job, ms": (trial.ledger.times[0] - began) * 1000}


TABLES = [
    Table(
        "Import",
        "In a new interpreter; the best of three.",
        [Case(f"`{statement}`", system, import_time) for system, statement in IMPORTS.items()],
    ),
    Table(
        "Boot",
        "From launching the command to the start of a job that was waiting, the interpreter's and the web "
        "server's own boot included.",
        [
            *(
                Case(f"{SQLITE.label}, {host}, {mode} mode", SQLITE, partial(first_job, host=host, mode=mode))
                for host in HOSTS
                for mode in MODES
            ),
            *(Case(system.label, system, first_job) for system in (HUEY_REDIS, CELERY)),
        ],
    ),
]
