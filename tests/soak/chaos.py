"""One soak: a server in one mode, load and faults in step, a drain, a shutdown and the audit."""

import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from inproc_queue import JobQueue, StorageError
from inproc_queue.health import registry
from tests.soak.audit import audit
from tests.soak.faults import Faults
from tests.soak.ledger import Reader
from tests.soak.load import Load
from tests.soak.server import Server
from tests.support.strays import kill_survivors, survivors
from tests.support.waiting import wait_until

PACE = 0.6
"""The least time between two faults."""
SLOT = 0.25
SHUTDOWN = 30
UNFINISHED = ("scheduled", "blocked", "ready", "running")


class OutOfTime(Exception):
    pass


@dataclass
class Report:
    figures: dict
    faults: Counter
    violations: dict

    @property
    def problems(self):
        return {name: cases[:10] for name, cases in self.violations.items() if cases}


def soak(folder, *, mode, jobs, faults, seed, seconds, cluster=None):
    """With a `cluster`, which it will restart, it runs on PostgreSQL. It gives up after `seconds`."""
    started = time.monotonic()
    url = cluster.new_database() if cluster else str(folder / "queue.db")
    with ExitStack() as stack:
        queue, ledger, server = JobQueue(url), Reader(folder), Server(folder, url, mode)
        stack.callback(queue.close)
        slots = schedule(queue, faults * PACE)
        load, chaos = Load(server.port, seed), Faults(server, ledger, mode, seed, cluster)
        stack.callback(load.stop)
        stack.callback(server.close)
        stack.callback(kill_survivors, folder)

        def carry_on_until(condition):
            while not condition():
                if time.monotonic() > started + seconds:
                    raise OutOfTime
                server.tend()
                chaos.thaw()
                time.sleep(0.02)

        late = []
        try:
            server.tend()
            for number in range(faults):
                begun = time.monotonic()

                def is_time(number=number, begun=begun):
                    load.allowance = jobs * (number + min(1, (time.monotonic() - begun) / PACE)) / faults
                    # A little short of the allowance, so that the fault meets requests and jobs in flight.
                    return time.monotonic() > begun + PACE and len(load.acknowledged) >= jobs * (number + 0.5) / faults

                carry_on_until(is_time)
                carry_on_until(chaos.strike)
            load.allowance = jobs
            carry_on_until(lambda: len(load.acknowledged) >= jobs)
            chaos.thaw(everything=True)
            carry_on_until(load.is_idle)
            carry_on_until(lambda: is_settled(queue))
        except OutOfTime:
            late = [f"after {seconds:g} s: {queue.counts()}"]
        chaos.thaw(everything=True)
        server.master.terminate()
        with suppress(AssertionError):
            wait_until(lambda: not survivors(folder), SHUTDOWN)
        figures, violations = audit(ledger.catch_up().entries, load.acknowledged, slots)
        violations["processes left"] = [process.pid for process in survivors(folder)]
        violations["registry rows left"] = [process.id for process in registry(queue)]
        violations["jobs failed"] = [f"{job.task}: {job.error}" for job in queue.find(state="failed")]
        violations["out of time"] = late
        if not cluster:
            verdict = queue.database.read(lambda session: session.run("PRAGMA integrity_check")[1])
            violations["damage to the database"] = [verdict] * (verdict != "ok")
    figures = {"seconds": round(time.monotonic() - started), "faults landed": chaos.landed.total()} | figures
    return Report(figures | {"requests unanswered or refused": load.unanswered}, chaos.landed, violations)


def schedule(queue, seconds):
    """Set a schedule that lasts about that long, and return the number of its slots."""
    queue.counts()  # Creates the database, which must not use up the time before the first slot.
    slots, start = int(seconds / SLOT), datetime.now(UTC) + timedelta(seconds=2)
    end = start + timedelta(seconds=(slots - 0.5) * SLOT)
    tick = queue.remote("tests.soak.app.tick")
    first = queue.schedules.set("tick", tick, every=SLOT, missed="all", start=start, end=end).next_at
    return slots - round((first - start).total_seconds() / SLOT)


def is_settled(queue):
    """Whether all work is done, and every process that is dead or leaving has been struck from the registry."""
    with suppress(StorageError):  # This process's own connection may have been cut.
        if queue.schedules.get("tick").next_at is None:
            counts, states = queue.counts(), {process.state for process in registry(queue)}
            return states == {"working"} and not any(counts[state] for state in UNFINISHED)
    return False
