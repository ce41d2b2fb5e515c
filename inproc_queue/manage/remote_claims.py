"""Workers in other languages: how they take `jobs.remote(...)` jobs."""

import os
from typing import Any

import msgspec
from msgspec import Struct

from .. import checks
from ..codec import encode, stored_text
from ..definition import Definition
from ..errors import ConfigError
from ..hooks import JobEvent
from ..options import queue_rank
from ..serialization.plain_json import REVEALING_READER
from ..serialization.stored_arguments import parse_arguments, split_arguments
from ..store import admission, claims, processes, runs
from ..store.claims import Claimed, Lane
from ..store.database import Database
from ..store.processes import LEASE
from ..store.records import SUSPECT
from ..store.session import Session
from .console import Console
from .remote_workers import process_id

MOST_AT_ONCE = 100


class Claim(Struct, forbid_unknown_fields=True):
    tasks: list[str]
    queues: list[str] = msgspec.field(default_factory=lambda: ["*"])
    limit: int = 1
    pid: int = 0
    memory: int = 0


class Assignment(Struct):
    id: str
    claim: int
    task: str
    queue: str
    attempt: int
    args: list[msgspec.Raw]
    kwargs: dict[str, msgspec.Raw]
    timeout: float | None
    meta: Any


class Assignments(Struct):
    jobs: list[Assignment]
    lease: float = LEASE


def claim(console: Console, worker: str, wish: Claim) -> Assignments:
    database, process = console.jobs.database, process_id(worker)
    tasks = _remote_tasks(console, wish.tasks)
    patterns = [checks.name("each of queues", pattern) for pattern in wish.queues]
    limit = checks.whole("limit", wish.limit, 1, MOST_AT_ONCE)
    row = processes.NewProcess(
        id=process,
        role="worker",
        host=worker.strip(),
        pid=checks.whole("pid", wish.pid),
        mode="remote",
        queues=encode(patterns).decode(),
        tasks=encode(list(tasks)).decode(),
        memory=checks.whole("memory", wish.memory, 0, 2**53),
        draining=0,
    )
    held = database.read(runs.held_by, [process])
    # Only a heartbeat vouches for a long run: the worker may have restarted, or never received that job.
    if all(job.started_at + LEASE > database.now() for job in held):
        database.write(processes.report, row)
    taken = _take(database, process, tasks, patterns, limit, crashes=max((job.crashes for job in held), default=0))
    for job in taken:
        console.jobs.hooks.fire("started", JobEvent("started", job.id, job.task, job.queue, job.attempt))
    return Assignments(taken)


def _remote_tasks(console: Console, names: list[str]) -> dict[str, Definition]:
    if not names:
        raise ConfigError("tasks must name at least one task")
    tasks = {name.strip(): console.definition(name) for name in names}
    for name, task in tasks.items():
        if not task.remote:
            raise ConfigError(f"{name!r} is a Python task; only those declared with jobs.remote(...) can be claimed")
    return tasks


def _take(
    database: Database, process: str, tasks: dict[str, Definition], patterns: list[str], limit: int, *, crashes: int
) -> list[Assignment]:
    """`crashes` is the most that any job of this worker has had.

    As in a Python worker, it runs one suspect at a time, and a job on its last chance gets no new neighbours.
    """
    transact = database.transact_synced if any(task.rules.once for task in tasks.values()) else database.transact
    taken: list[Assignment] = []
    full: set[tuple[str, str]] = set()
    for _ in range(limit + 20):  # A gate offers one job at a time, and a closed one offers none.
        if len(taken) == limit or crashes + 1 >= processes.FATAL_CRASHES:
            break
        lanes = [
            lane for lane in database.read(claims.lanes) if lane.task in tasks and (lane.queue, lane.task) not in full
        ]
        if crashes >= runs.CRASHES_OF_A_SUSPECT:
            lanes = [lane for lane in lanes if lane.tier != SUSPECT]
        request = _request(process, patterns, lanes, database.now(), limit - len(taken))
        if request is None:
            break
        admitted, assignments = transact(_admit, request, tasks)
        if not admitted.moved:
            break
        taken += assignments
        full.update(admitted.full)
        crashes = max([crashes, *(job.crashes for job in admitted.jobs)])
    return taken


def _request(process: str, patterns: list[str], lanes: list[Lane], now: float, count: int) -> claims.Request | None:
    """The open lanes of the first queue pattern that has any; a suspect goes alone."""
    ranked = [
        (rank, lane)
        for lane in sorted(lanes, key=lambda lane: (lane.nice, lane.turn))
        if (rank := queue_rank(patterns, lane.queue)) is not None and not lane.paused and lane.held_until <= now
    ]
    if not ranked:
        return None
    best = min(rank for rank, _ in ranked)
    peers = [lane for rank, lane in ranked if rank == best]
    token = int.from_bytes(os.urandom(6))
    if peers[0].tier == SUSPECT:
        return claims.Request(process, token, peers[:1], 1)
    edge = next(((lane.nice, lane.turn) for lane in peers if lane.tier == SUSPECT), claims.END)
    return claims.Request(process, token, [lane for lane in peers if lane.tier != SUSPECT], count, edge)


def _admit(
    tx: Session, request: claims.Request, tasks: dict[str, Definition]
) -> tuple[admission.Admission[Claimed], list[Assignment]]:
    admitted = admission.admit(tx, request, {name: task.rules for name, task in tasks.items()}, Claimed)
    assignments, unfit = [], []
    for job in admitted.jobs:
        if job.expires_at and job.expires_at < tx.now():
            unfit.append(runs.expired(job.seq, job.claim))
            continue
        try:
            assignments.append(_assignment(job, tasks[job.task]))
        except (msgspec.MsgspecError, ValueError) as error:
            unfit.append(runs.Ending(job.seq, job.claim, "failed", error=f"its arguments cannot be read: {error}"))
    if unfit:
        runs.end(tx, unfit)
    return admitted, assignments


def _assignment(job: Claimed, task: Definition) -> Assignment:
    text = stored_text(job.args) or ""
    stored = split_arguments(text)
    if stored.markers:
        stored = split_arguments(encode(parse_arguments(text).to_plain_json(REVEALING_READER)))
    return Assignment(
        id=job.id,
        claim=job.claim,
        task=job.task,
        queue=job.queue,
        attempt=job.attempts,
        args=stored.args,
        kwargs=stored.kwargs,
        timeout=task.timeout,
        meta=msgspec.json.decode(job.meta or "{}"),
    )
