"""Enqueues per second: one at a time, from many callers at once, and in bulk."""

from benchmarks.harness.model import Case, Figures, Goal, Panel, Table, ratio
from benchmarks.harness.trial import Trial
from benchmarks.systems import BARE, BULLMQ, HUEY_SQLITE, OURS, PEERS, SQLITE, System

SINGLE, CONCURRENT, IN_BULK = "One caller, jobs/s", "32 callers, jobs/s", "Bulk, jobs/s"


def enqueue(trial: Trial) -> Figures:
    client, seconds = trial.client, trial.duration(0.5)
    connecting, _ = client.time_enqueues(0.001, callers=1)  # This creates the schema, however long that takes.
    # SQLite's log grows to its working size, after which it is reused.
    warm_up, _ = client.time_enqueues(seconds * 1.5, callers=1)
    timings = {
        SINGLE: client.time_enqueues(seconds, callers=1),
        CONCURRENT: client.time_enqueues(seconds, callers=32),
    }
    if client.bulk_size:
        timings[IN_BULK] = client.time_bulk(seconds)
    sent, stored = connecting + warm_up + sum(count for count, _ in timings.values()), client.waiting()
    if stored != sent:
        raise RuntimeError(f"{sent:,} jobs were enqueued, but {stored:,} are stored")
    return {column: count / elapsed for column, (count, elapsed) in timings.items()}


def against(text: str, column: str, peer: System, times: float) -> Goal:
    return Goal(f"{text}, against {peer.label}", ratio(column, SQLITE.label, peer.label), at_least=times)


TABLES = [
    Table(
        "Enqueue",
        "From one process, with no worker running. Callers are threads, or coroutines for BullMQ and "
        "PgQueuer. A bulk call holds 1,000 jobs (200 for BullMQ, its best). SQLite and PostgreSQL sync "
        "each commit; Redis syncs once a second.",
        [Case(system.label, system, enqueue) for system in (*OURS, *PEERS, BARE)],
        goals=[
            against("Bulk enqueue", IN_BULK, BULLMQ, 5),
            against("One synced enqueue", SINGLE, HUEY_SQLITE, 1),
            against("One synced enqueue", SINGLE, BARE, 0.8),
            against("32 concurrent enqueuers", CONCURRENT, HUEY_SQLITE, 3),
        ],
        panels=[
            Panel(SINGLE, "Enqueues per second, one caller (more is better)"),
            Panel(CONCURRENT, "Enqueues per second, 32 callers (more is better)"),
        ],
        repeat=9,
    )
]
