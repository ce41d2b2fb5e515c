"""How soon a job runs again after `kill -9` of its process."""

import os
import random
import signal
import time
from functools import partial
from pathlib import Path

from benchmarks.harness.model import Case, Figures, Goal, Table, figure
from benchmarks.harness.processes import wait_until
from benchmarks.harness.servers import Gunicorn
from benchmarks.harness.trial import Trial
from benchmarks.systems import POSTGRES, SQLITE

WORST = "Slowest rerun, s"
KILLS = 2


def kill_and_time(trial: Trial, number: int) -> float:
    pid_file = Path(f"victim-{number}").resolve()
    trial.client.fill(range(number, number + 1), "await_kill", [str(pid_file)])
    wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the job to start")
    time.sleep(random.uniform(0.1, 0.6))  # So that the kill lands anywhere in a polling cycle.
    killed = time.monotonic()
    os.kill(int(pid_file.read_text()), signal.SIGKILL)
    trial.finish(range(number, number + 1))
    return trial.ledger.times[number] - killed


def recover(trial: Trial, mode: str, embedded: bool) -> Figures:
    if embedded:
        Gunicorn(trial, mode).wait()
    else:
        trial.start(trial.client.worker)
    return {WORST: max(kill_and_time(trial, number) for number in range(KILLS))}


CASES = [
    Case(f"{label}, {database}", system, partial(recover, mode=mode, embedded=embedded))
    for label, mode, embedded in (("gunicorn, async mode", "async", True), ("Standalone", "fork", False))
    for database, system in (("SQLite", SQLITE), ("PostgreSQL", POSTGRES))
]
TABLES = [
    Table(
        "Recovery",
        f"From `kill -9` of the process that runs a job to that job's next start; the slower of {KILLS} "
        "kills. In async mode the victim is one of two web workers; standalone, it is a forked worker.",
        CASES,
        goals=[Goal(f"Rerun: {c.label}", figure(WORST, c.label), at_most=2, unit="s") for c in CASES],
    )
]
