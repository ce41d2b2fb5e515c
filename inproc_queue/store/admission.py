"""Claiming jobs that limits bind. This is the only place where a limit is enforced.

Running counts come from the jobs' own rows, so no crash can leak a slot. A job that a keyed limit refuses goes
back behind its gate. A limit without a key binds a whole lane, whose jobs simply stay where they are.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Generic

from msgspec import Struct

from . import claims, meters, queues, waiting
from .claims import C, Candidate, Request
from .records import is_keyed
from .session import Session


class Limit(Struct, frozen=True):
    name: str
    """The same for every key; a job's own `slot` or `rate` adds the key to it."""
    amount: int
    per: float | None = None
    """The window of a rate limit; None for a concurrency limit."""
    keyed: bool = False


class Rules(Struct, frozen=True):
    """What a task's declaration demands of a claim."""

    concurrency: Limit | None = None
    rate: Limit | None = None
    once: bool = False


class Admission(Struct, Generic[C]):
    jobs: list[C]
    full: dict[tuple[str, str], float]
    """Until when each queue and task can start nothing more; infinite if until some run ends."""
    moved: bool
    """Whether the ready line has changed, so that asking again may find more."""


class _Load(Struct, array_like=True):
    name: str
    jobs: int


def admit(tx: Session, request: Request, rules: Mapping[str, Rules], shape: type[C]) -> Admission[C]:
    found = claims.candidates(tx, request)
    if not found:
        return Admission([], {}, moved=False)
    queue_limits = _queue_limits(tx, {lane.queue for lane in request.lanes if lane.limited})
    limits = {job.seq: [*queue_limits.get(job.queue, ()), *_task_limits(job, rules[job.task])] for job in found}
    ledger = _Ledger(tx, {limit for bound in limits.values() for limit in bound})

    admitted = [job for job in found if ledger.take(limits[job.seq])]
    if len(found) < request.count and request.edge == claims.END:
        # Nobody else is in line, so the jobs behind these need not come through it one by one.
        heads = {job.gate: job for job in admitted if job.gate and not ledger.closed(limits[job.seq])}
        admitted += [
            job
            for job in waiting.behind(tx, heads.keys(), request.count - len(admitted))
            if job.gate and ledger.take(limits[heads[job.gate].seq])
        ]

    parked, full = {}, {}
    for job in found:
        for limit, until in ledger.closed(limits[job.seq]).items():
            if not limit.keyed:
                full[job.queue, job.task] = until
            elif job.gate:
                timed = until < math.inf
                parked[job.gate] = waiting.Parked(job.gate, None if timed else limit.name, until if timed else None)

    jobs = claims.start(tx, request, [_admitted(job, rules[job.task]) for job in admitted], shape)
    waiting.leave_line(tx, {job.seq for job in admitted if job.gate} | {job.seq for job in found if job.gate in parked})
    meters.save(tx, ledger.meters.values())
    waiting.park(tx, list(parked.values()), ledger.now)
    waiting.offer(tx, {job.gate for job in admitted if job.gate} - parked.keys())
    return Admission(jobs, full, moved=True)


def obstacles(session: Session, job: Candidate, rules: Rules) -> dict[Limit, float]:
    """The limits that would refuse a job now, each with the time at which it will have room."""
    limits = [*_queue_limits(session, {job.queue}).get(job.queue, ()), *_task_limits(job, rules)]
    return _Ledger(session, set(limits)).closed(limits)


def _admitted(job: Candidate, rules: Rules) -> claims.Admitted:
    slot = _bind(rules.concurrency, job.slot, job).name if rules.concurrency else job.slot
    frees_a_gate = bool(slot and is_keyed(slot))
    return claims.Admitted(job.seq, slot, int(rules.once), linked=int(frees_a_gate))


def _bind(limit: Limit, keyed_name: str | None, job: Candidate) -> Limit:
    """A job that was enqueued without a key, before the limit was declared, shares one with all such jobs."""
    if limit.keyed and keyed_name and job.gate:
        return Limit(keyed_name, limit.amount, limit.per, keyed=True)
    return Limit(limit.name, limit.amount, limit.per)


def _task_limits(job: Candidate, rules: Rules) -> list[Limit]:
    pairs = ((rules.concurrency, job.slot), (rules.rate, job.rate))
    return [_bind(limit, keyed_name, job) for limit, keyed_name in pairs if limit]


def _queue_limits(tx: Session, names: set[str]) -> dict[str, list[Limit]]:
    limits: dict[str, list[Limit]] = {}
    for queue in queues.settings(tx, names) if names else ():
        bound = limits[queue.name] = []
        if queue.concurrency is not None:
            bound.append(Limit(f"queue:{queue.name}", queue.concurrency))
        if queue.rate is not None:
            bound.append(Limit(f"queue:{queue.name}", queue.rate, queue.per))
    return limits


class _Ledger:
    """How much of each limit is in use, as this claim adds to it."""

    def __init__(self, tx: Session, limits: set[Limit]) -> None:
        self.now = tx.now()
        self.meters = meters.load(tx, {limit.name for limit in limits}, self.now)
        slots = {limit.name for limit in limits if limit.per is None}
        loads = []
        if slots:  # With a plain `state = 'running'`, the planner may read all the running jobs instead.
            loads += tx.fetch(
                _Load,
                """SELECT slot AS name, count(*) AS jobs FROM ipq_jobs
                   WHERE slot IN :slots AND state IN ('running', '') AND finished_at = 0 GROUP BY slot {prepare}""",
                slots=slots,
            )
        if any(name.startswith("queue:") for name in slots):
            loads += tx.fetch(
                _Load,
                """SELECT 'queue:' || queue AS name, count(*) AS jobs FROM ipq_jobs
                   WHERE state = 'running' GROUP BY 1""",
            )
        self._running = Counter({load.name: load.jobs for load in loads})

    def closed(self, limits: list[Limit]) -> dict[Limit, float]:
        """The limits that have no room, each with the time at which it will."""
        times = {limit: self._free_at(limit) for limit in limits}
        return {limit: until for limit, until in times.items() if until > self.now}

    def take(self, limits: list[Limit]) -> bool:
        """Count one more job against these limits, if all have room."""
        if self.closed(limits):
            return False
        for limit in limits:
            if limit.per is None:
                self._running[limit.name] += 1
            else:
                self.meters[limit.name].count(self.now, limit.per)
        return True

    def _free_at(self, limit: Limit) -> float:
        meter = self.meters[limit.name]
        if limit.per is not None:
            return max(meter.held_until, meter.free_at(limit.amount, limit.per))
        return math.inf if self._running[limit.name] >= limit.amount else meter.held_until
