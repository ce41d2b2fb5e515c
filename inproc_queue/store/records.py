"""The shapes in which jobs enter and leave the store."""

import os
import time
from typing import Literal

from msgspec import Raw, Struct
from msgspec.structs import replace

from .. import checks

State = Literal["scheduled", "blocked", "ready", "running", "succeeded", "failed", "cancelled"]
STATES: tuple[State, ...] = ("scheduled", "blocked", "ready", "running", "succeeded", "failed", "cancelled")
FINISHED: tuple[State, ...] = ("succeeded", "failed", "cancelled")

# A job's tier is part of the ready index, so that a worker can choose how to claim without reading any job.
FRESH = 0
"""May be claimed before a slot is free."""
CAREFUL = 1
"""Claimed only for a free slot."""
GATED = 2
"""Has limit keys, which are checked in a transaction."""
SUSPECT = 3
"""Was running in two processes that crashed; a process runs one such job at a time."""

BATCH = 500
"""How many rows one step of upkeep or management touches, so that none holds the lock for long."""


CLOCK_TOLERANCE_SECONDS = 1.0
"""A stored timestamp further in the future than this was written before the clock stepped back."""


def is_keyed(limit: str) -> bool:
    """Whether a job's `slot` or `rate` has a key, which follows the limit's name on a line of its own."""
    return "\n" in limit


def new_id() -> str:
    """The time in milliseconds, which keeps the index on ids cheap to extend, then 80 random bits."""
    return ((time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10)).hex()


def new_ids(count: int) -> list[str]:
    prefix = new_id()[:12]
    return [prefix + tail for tail in sorted(os.urandom(10 * count).hex(" ", 10).split())]


class DedupeRule(Struct, frozen=True):
    key: str
    mode: str
    window: float


class Plan(Struct, frozen=True):
    """What all the jobs of one `task.using(...)` share."""

    task: str
    queue: str
    priority: int = 0
    delay: float = 0.0
    run_at: float | None = None
    expires: float | None = None
    lifo: bool = False
    dedupe: DedupeRule | None = None
    lenient: bool = False
    discard_over: int | None = None


class Draft(Struct, gc=False):
    """A job that is not stored yet. Deduplication may replace its id with that of an existing job."""

    id: str
    plan: Plan
    args: str
    slot: str | None = None
    rate: str | None = None
    gate: str | None = None
    meta: str | None = None
    after: "tuple[Draft | str, ...]" = ()
    duplicate: bool = False
    created_at: float = 0.0
    state: State = "ready"
    is_deferred: bool = False
    """The caller has `id` before the job is stored, so a duplicate must keep that id as an alias."""


class Attempt(Struct, frozen=True):
    """A line of a job's history."""

    number: int
    outcome: Literal["failed", "crashed", "interrupted", "cancelled"]
    worker: str | None
    started_at: float | None
    finished_at: float
    error_class: str
    message: str
    traceback: str = ""

    def __str__(self) -> str:
        name = self.error_class.rpartition(".")[2]
        return f"{name}: {self.message}" if self.message else name

    def storable(self) -> "Attempt":
        return replace(
            self,
            error_class=checks.storable(self.error_class, 300),
            message=checks.storable(self.message, 1000),
            traceback=checks.storable(self.traceback, 16_000),
        )


class JobRow(Struct, array_like=True, gc=False):
    """A snapshot. The raw fields are JSON strings, left undecoded so that a damaged one harms no other job."""

    seq: int
    id: str
    state: State
    queue: str
    task: str
    nice: int
    created_at: float
    run_at: float | None
    expires_at: float | None
    started_at: float | None
    finished_at: float
    attempts: int
    crashes: int
    worker: str | None
    stop: str | None
    pending: bool
    slot: str | None
    rate: str | None
    gate: str | None
    error: str | None
    meta: str | None
    progress: Raw
    args: Raw
    result: Raw
    history: Raw
