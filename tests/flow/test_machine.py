"""Every feature at once, with crashes: no limit is exceeded, and no job is stuck or lost."""

import os
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from inproc_queue import Concurrency, ConfigError, Dedupe, Rate, Retention
from inproc_queue.store import journal, meters, open_database
from tests.flow.driver import Driver

WINDOW = 100
EFFORT = int(os.environ.get("MACHINE_EFFORT", "1"))
"""Multiplies the number of examples, for a longer search."""
DEDUPES = {
    "unfinished": Dedupe("unfinished"),
    "throttle": Dedupe("throttle", throttle=WINDOW),
    "debounce": Dedupe("debounce", debounce=30),
    "keep_latest": Dedupe("keep_latest", keep_latest=True),
}


def by_key(key, **_):
    return key


TASKS = {
    "keyed": {"concurrency": Concurrency(1, key=by_key, group="g")},
    "both": {"concurrency": Concurrency(1, key=by_key, group="g"), "rate": Rate(2, WINDOW, key=by_key)},
    "plain": {},
    "whole": {"concurrency": Concurrency(2), "rate": Rate(3, WINDOW)},
    "discarding": {"concurrency": Concurrency(2, key=by_key, excess="discard"), "on_crash": "fail"},
}
QUEUE_CONCURRENCY, QUEUE_RATE = 2, 4

picks = st.integers(0, 40)
keys = st.sampled_from("ab")
workers = st.sampled_from(["w1", "w2"])
task_names = st.sampled_from(list(TASKS))
queues = st.sampled_from(["default", "narrow"])
options = st.fixed_dictionaries(
    {"queue": queues},
    optional={"priority": st.just(1), "delay": st.just(40), "expires": st.just(70), "lifo": st.just(True)},
)


def bounds(job, kind):
    """The limits of one kind that bind a job, by name; worked out here, not read from the store."""
    found = {"narrow": QUEUE_RATE if kind == "rate" else QUEUE_CONCURRENCY} if job.queue == "narrow" else {}
    if limit := TASKS[job.task].get(kind):
        found[limit.group or job.task, job.args[0] if limit.key else None] = limit.limit
    return found


class Machine(RuleBasedStateMachine):
    def __init__(self, jobs, tasks):
        super().__init__()
        self.jobs, self.tasks, self.database = jobs, tasks, jobs.database
        self.driver = Driver(jobs)
        self.known = {}
        """The latest snapshot of each job that should exist."""
        self.modes, self.needs, self.lenient = {}, defaultdict(set), set()
        self.starts, self.held_until, self.paused = defaultdict(list), {}, set()
        self.succeeded, self.serial = set(), count()

    @initialize(calls=st.lists(st.tuples(task_names, keys, options), min_size=2, max_size=6))
    def begin(self, calls):
        self.database.clock_offset = 0
        self.database.transact(wipe)
        self.jobs.limit("narrow", concurrency=QUEUE_CONCURRENCY, rate=Rate(QUEUE_RATE, WINDOW))
        for name, key, using in calls:
            self.enqueue(name, key, using, 2)
        self.look()
        self.claim("w1", 3)

    def pick(self, n, among=None):
        among = list(self.known if among is None else among)
        return among[-1 - n % len(among)] if among else None

    def note(self, job):
        self.known.setdefault(job.id, job)
        return job.id

    @rule(name=task_names, key=keys, using=options, many=st.integers(1, 3))
    def enqueue(self, name, key, using, many):
        for job in self.tasks[name].using(**using).enqueue_many([(key,)] * many):
            self.note(job)

    @rule(name=st.sampled_from(["keyed", "plain"]), key=keys, mode=st.sampled_from(list(DEDUPES)), queue=queues)
    def enqueue_deduped(self, name, key, mode, queue):
        serial = next(self.serial)
        job = self.tasks[name].using(dedupe=DEDUPES[mode], queue=queue).enqueue(key, serial)
        self.modes[self.note(job)] = (name, mode)
        if mode in ("debounce", "keep_latest"):
            assert job.refresh().args == [key, serial]

    @rule(
        name=task_names,
        key=keys,
        after=st.lists(picks, min_size=1, max_size=3),
        lenient=st.booleans(),
        unique=st.booleans(),
    )
    def enqueue_dependent(self, name, key, after, lenient, unique):
        needs = [self.pick(n) for n in after if self.known]
        dedupe = DEDUPES["unfinished"] if unique else None
        job = self.tasks[name].using(after=needs, on_failure="run" if lenient else "fail", dedupe=dedupe).enqueue(key)
        if job.id not in self.known:
            self.needs[self.note(job)] = set(needs)
            self.lenient |= {job.id} if lenient else set()
            if unique:
                self.modes[job.id] = (name, "unfinished")

    @rule(name=task_names, overlap=st.booleans())
    def schedule(self, name, overlap):
        self.jobs.schedules.set("s", self.tasks[name], every=60, args=("a",), overlap=overlap, max_runs=3)

    @rule(worker=workers, most=st.integers(1, 6))
    def claim(self, worker, most):
        now = self.database.now()
        for job in map(self.known.get, self.driver.claim(most, worker)):
            assert job.state in ("ready", "blocked") and job.queue not in self.paused
            assert job.id not in self.succeeded
            for name, limit in bounds(job, "rate").items():
                self.starts[name].append(now)
                assert sum(at > now - WINDOW for at in self.starts[name]) <= limit
                assert self.held_until.get(name, 0) <= now
            for need in self.needs[job.id]:
                assert need in self.succeeded or job.id in self.lenient

    @rule(n=picks, how=st.sampled_from(["succeed", "succeed", "fail", "retry", "hand_back", "hold"]))
    def end(self, n, how):
        if (job := self.pick(n, self.driver.held)) is None:
            return
        if how == "hold" and self.known[job].task == "both":
            self.database.transact(meters.hold_key, self.known[job].row.seq, "rate:both", 150)
            self.held_until["both", self.known[job].args[0]] = self.database.now() + 150
        if how in ("retry", "hold"):
            self.driver.fail(job, retry_in=20)
        else:
            getattr(self.driver, how)(job)

    @rule(n=picks, other=picks)
    def add(self, n, other):
        if (job := self.pick(n, self.driver.held)) is not None:
            with suppress(ConfigError):
                self.database.transact(journal.add_to_flow, [self.driver.held[job][1]], [self.pick(other)])
                for dependent in self.known.values():
                    if job in self.needs[dependent.id]:
                        self.needs[dependent.id].add(self.pick(other))

    @rule(worker=workers)
    def crash(self, worker):
        self.driver.crash(worker)

    @rule(seconds=st.sampled_from([10, 45, WINDOW]))
    def wait(self, seconds):
        self.driver.advance(seconds)
        for job in self.driver.fire():
            self.note(self.jobs.get(job))

    @rule(n=picks, action=st.sampled_from(["cancel", "retry", "delete", "run_now", "reschedule", "set_priority"]))
    def manage(self, n, action):
        among = [job.id for job in self.known.values() if job.state in ("failed", "cancelled") or action != "retry"]
        if (job := self.known.get(self.pick(n, among))) is None:
            return
        arguments = {"reschedule": {"delay": 30}, "set_priority": {"priority": n % 3 - 1}}.get(action, {})
        if getattr(job, action)(**arguments) and action == "delete":
            del self.known[job.id]

    @rule(queue=queues)
    def pause_or_resume(self, queue):
        (self.jobs.resume if queue in self.paused else self.jobs.pause)(queue)
        self.paused ^= {queue}

    @rule()
    def prune(self):
        self.driver.prune()
        left = {job.id for job in self.jobs.find(limit=10_000)}
        for job in self.known.keys() - left:
            assert self.known.pop(job).state in ("succeeded", "cancelled")
            assert all(other.finished for other in self.known.values() if job in self.needs[other.id])

    def look(self):
        found = {job.id: job for job in self.jobs.find(limit=10_000)}
        assert found.keys() == self.known.keys()
        self.known = {job: found[job] for job in self.known}
        assert all(found[job].state == "succeeded" for job in self.succeeded & found.keys())
        self.succeeded |= {job.id for job in found.values() if job.state == "succeeded"}

    @invariant()
    def nothing_is_lost_and_no_limit_is_exceeded(self):
        self.look()
        running = [job for job in self.known.values() if job.state == "running"]
        assert {job.id for job in running} == self.driver.held.keys()
        for (_, limit), load in Counter(
            bound for job in running for bound in bounds(job, "concurrency").items()
        ).items():
            assert load <= limit
        holders = defaultdict(list)
        for job in self.known.values():
            if job.id in self.modes and not job.finished:
                holders[self.modes[job.id]].append(job)
        for (_, mode), same in holders.items():
            assert len(same) <= {"unfinished": 1, "keep_latest": 2}.get(mode, len(same))
            assert mode != "keep_latest" or sum(job.state == "running" for job in same) <= 1

    def teardown(self):
        """Left alone, everything finishes; and when every failure is retried, that finishes too."""
        if sys.exception() or not self.known:
            return
        self.look()
        self.jobs.schedules.remove("s")
        for queue in list(self.paused):
            self.pause_or_resume(queue)
        self.drain()
        self.jobs.where().retry()
        self.drain()

    def drain(self):
        idle = 0
        while self.look() or not all(job.finished for job in self.known.values()):
            self.claim("w1", 100)
            idle = 0 if self.driver.held else idle + 1
            assert idle < 4, f"stuck: {[job for job in self.known.values() if not job.finished]}"
            self.nothing_is_lost_and_no_limit_is_exceeded()
            if self.driver.held:
                self.driver.succeed(*self.driver.held)
            self.wait(WINDOW)


def wipe(tx):
    for table in tx.column(tx.dialect.tables):
        if table != "ipq_schema":
            tx.execute(f"DELETE FROM {table}")


def test_no_limit_is_exceeded_and_no_job_is_stuck_or_lost(url, jobs, monkeypatch):
    # Time passes only when a rule says so, so that a failure can be replayed.
    kind = type(open_database(url, timeout=1))
    monkeypatch.setattr(kind, "now", lambda database: 2e9 + database.clock_offset)
    jobs.retention = Retention(age=WINDOW)
    tasks = {name: jobs.task(lambda key, serial=0: None, name=name, **options) for name, options in TASKS.items()}
    run_state_machine_as_test(
        lambda: Machine(jobs, tasks),
        settings=settings(
            max_examples=EFFORT * (12 if url.startswith("postgresql:") else 60),
            stateful_step_count=50,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
