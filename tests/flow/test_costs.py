"""What a statement costs must not depend on the jobs, keys and schedules that it does not concern.

Cost is counted in steps of SQLite's virtual machine, which no load on this host can change.
"""

from collections import Counter

import pytest

from inproc_queue import Concurrency, Dedupe, JobQueue, Rate
from inproc_queue.store import agenda, control, flows, journal, meters, outcomes, schedules
from inproc_queue.store.sqlite_connection import SQLiteConnection
from tests.flow.driver import Driver

HOUR = 3600
CROWD = 1500


def by_key(key):
    return key


def declare(jobs):
    options = {
        "plain": {},
        "keyed": {"concurrency": Concurrency(1, key=by_key), "rate": Rate(2, 1000 * HOUR, key=by_key)},
        "discarding": {"concurrency": Concurrency(1, key=by_key, excess="discard")},
    }
    return [jobs.task(lambda key: None, name=name, **chosen) for name, chosen in options.items()]


def crowd(jobs, driver, size):
    """Finished, failed, delayed, dependent and held-back jobs, with parked keys and idle schedules."""
    plain, keyed, _ = declare(jobs)
    many = [(f"crowd{n}",) for n in range(size)]
    for _ in range(2):
        keyed.enqueue_many(many)
        driver.succeed(*driver.claim(size))
    keyed.enqueue_many(many + [many[0]] * size)
    later = plain.using(delay=1000 * HOUR, expires=HOUR).enqueue_many(many)
    doomed = plain.enqueue("")
    with jobs.transaction():
        for job in later:
            plain.using(after=job, dedupe=Dedupe(job.id, throttle=1000 * HOUR)).enqueue("")
            plain.using(after=doomed).enqueue("")
    doomed.cancel()
    first = jobs.schedules.set("crowd", plain, every=1000 * HOUR, args=("",))
    copies = [schedules.Definition.of(name, first.timing, plain.draft(("",), {})) for (name,) in many]
    jobs.database.transact(lambda tx: [schedules.put(tx, copy) for copy in copies])


def use_everything(jobs, driver):
    database = jobs.database
    plain, keyed, discarding = map(jobs.remote, ("plain", "keyed", "discarding"))
    jobs.limit("default", concurrency=50, rate=Rate(1000))
    with jobs.outcomes() as ends:
        first, second, third = keyed.enqueue_many([("mine",)] * 3)
        keyed.enqueue("crowd0")
        discarding.enqueue_many([("",)] * 2)
        for dedupe in ("u", Dedupe("t", throttle=1), Dedupe("d", debounce=1), Dedupe("l", keep_latest=True)):
            for _ in range(2):
                keyed.using(dedupe=dedupe).enqueue("deduped")
        child = plain.using(after=first, dedupe="child").enqueue("")
        plain.using(after=child, expires=2 * HOUR).enqueue("")
        driver.claim()
        _, run = driver.held[first.id]
        database.transact(journal.add_to_flow, [run], [plain.enqueue("").id])
        database.transact(journal.save_step, run, "step", "1")
        database.write(journal.save_progress, [journal.Progress(run.seq, run.claim, "1")])
        database.write(journal.save_logs, [journal.NewLogLine(1, 0.0, "INFO", "", run.seq, run.claim)])
        database.transact(meters.hold_key, run.seq, "rate:keyed", 1)
        database.read(flows.dependencies, child.id, 10)
        driver.fail(first)
        first.retry()
        second.set_priority(1)
        second.reschedule(delay=1)
        third.delete()
        driver.crash()
        jobs.schedules.set("mine", plain, every=HOUR, args=("",), overlap=False)
        driver.advance(3 * HOUR)
        driver.fire()
        driver.succeed(*driver.claim())
        for upkeep in (agenda.read, control.expire, meters.prune, outcomes.prune):
            database.transact(upkeep)
        next(iter(ends))


@pytest.fixture
def steps(monkeypatch):
    """The steps taken so far, by statement."""
    taken, run = Counter(), SQLiteConnection.run

    def counting(connection, sql, parameters=()):
        connection._connection.set_progress_handler(lambda: taken.update({sql: 10}), 10)
        return run(connection, sql, parameters)

    monkeypatch.setattr(SQLiteConnection, "run", counting)
    return taken


def test_a_crowd_makes_no_statement_dearer(tmp_path, steps):
    costs = []
    for size in (2, CROWD):
        driver = Driver(jobs := JobQueue(tmp_path / f"{size}.db"))
        crowd(jobs, driver, size)
        steps.clear()
        use_everything(jobs, driver)
        costs.append(steps.copy())
        jobs.close()
    assert {sql: cost for sql, cost in (costs[1] - costs[0]).items() if cost > CROWD} == {}


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("shape", ["fan-in", "growing fan-in", "growing chain"])
def test_a_flow_costs_in_proportion_to_its_size(jobs, driver, task, steps, shape):
    def cost(size):
        steps.clear()
        if shape == "growing chain":
            with jobs.transaction():
                job = task.enqueue()
                for _ in range(size):
                    job = task.using(after=job).enqueue()
        else:
            task.using(after=task.enqueue_many([()] * size)).enqueue()
        while claimed := driver.claim(1):
            if shape != "fan-in" and jobs.get(claimed[0]).args == []:
                jobs.database.transact(journal.add_to_flow, [driver.held[claimed[0]][1]], [task.enqueue(1).id])
            driver.succeed(*claimed)
        return steps.total()

    assert cost(120) < 4.3 * cost(30)
