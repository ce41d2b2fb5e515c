"""Workers in other languages, on both databases."""

import pytest

from inproc_queue import Concurrency, Rate
from inproc_queue.runtime import recovery
from inproc_queue.store.processes import FATAL_CRASHES, LEASE


class Worker:
    def __init__(self, api, name):
        self.post = lambda action, body, **more: api(f"workers/{name}/{action}", body, **more)

    def claim(self, limit=1, tasks=("encode",), **more):
        return self.post("claim", {"tasks": tasks, "limit": limit, **more})["jobs"]

    def ids(self, limit=100, **more):
        return [job["id"] for job in self.claim(limit, **more)]

    def beat(self, *jobs, **more):
        return self.post("heartbeat", {"jobs": [{"id": job["id"], "claim": job["claim"], **more} for job in jobs]})

    def finish(self, job, status=200, **outcome):
        return self.post("finish", {"id": job["id"], "claim": job["claim"], **outcome}, status=status).get("state")


@pytest.fixture
def worker(api):
    return Worker(api, "one")


@pytest.fixture
def other(api):
    return Worker(api, "pod%2Ftwo")


def let_pass(jobs, seconds):
    """And do what the dispatcher would."""
    jobs.database.clock_offset += seconds
    recovery.recover(jobs, trust_leases=True)


def test_a_job_from_claim_to_result(api, jobs, shop, worker, other):
    events = []
    for name in ("started", "succeeded"):
        jobs.on(name)(lambda event: events.append((event.name, event.result)))
    job = jobs.remote("encode").enqueue("a" * 5000, 2**63, token="t")
    dependent = shop.echo.using(after=job).enqueue("x")
    [run] = worker.claim()
    assert (run["id"], run["args"], run["kwargs"], run["attempt"]) == (job.id, ["a" * 5000, 2**63], {"token": "t"}, 1)
    assert other.claim() == []
    assert worker.beat(run, progress=0.5) == {"cancelled": [], "lost": []}
    assert (job.refresh().state, job.progress) == ("running", 0.5)
    other.finish(run, status=409)
    worker.finish(run, status=400, result="x" * (jobs.max_size + 1))
    assert worker.finish(run, result={"bytes": 5}) == "succeeded"
    worker.finish(run, status=409, result="again")
    assert (job.wait(1), dependent.refresh().state) == ({"bytes": 5}, "ready")
    assert events == [("started", None), ("succeeded", {"bytes": 5})]
    assert sum(period["succeeded"] for period in api("history")) == 1


def test_failures_follow_the_tasks_retries(jobs, worker):
    encode = jobs.remote("encode", retries=1, backoff=100)
    job = encode.enqueue()
    error = {"name": "TypeError", "message": "bad\0", "traceback": "at worker.mjs:1"}
    assert worker.finish(*worker.claim(), error=error) == "scheduled"
    assert 99 < job.refresh().run_at.timestamp() - job.errors[0].finished_at < 126
    assert worker.claim() == [] and job.run_now()
    assert worker.finish(*worker.claim(), snooze=50) == "scheduled"
    assert job.run_now()
    assert worker.finish(*worker.claim(), error="worse") == "failed"
    assert [str(attempt) for attempt in job.refresh().errors] == ["TypeError: bad\\0", "Error: worse"]
    encode.enqueue()
    assert worker.finish(*worker.claim(), error="final", retry=False) == "failed"


def test_order_pause_and_expiry(jobs, worker):
    encode = jobs.remote("encode")
    expired = encode.using(expires=5).enqueue()
    plain, urgent = encode.enqueue(), encode.using(priority=1).enqueue()
    fast, paused = encode.using(queue="fast-1").enqueue(), encode.using(queue="paused").enqueue()
    jobs.pause("paused")
    jobs.database.clock_offset += 10
    assert worker.ids(queues=["slow"]) == []
    assert worker.ids(queues=["fast*", "*"]) == [fast.id, urgent.id, plain.id]
    assert (expired.refresh().state, expired.attempts, paused.refresh().state) == ("cancelled", 0, "ready")


def test_limits_hold_across_workers(jobs, worker, other):
    encode = jobs.remote("encode", concurrency=Concurrency(1, key=lambda user, **_: user))
    first, second, third = (encode.enqueue(user=user) for user in "aab")
    runs = worker.claim(10)
    assert [run["id"] for run in runs] == [first.id, third.id] and other.claim() == []
    worker.finish(runs[0])
    assert other.ids() == [second.id]

    jobs.remote("rated", rate=Rate(2, per=3600)).enqueue_many([()] * 5)
    jobs.remote("free", queue="narrow").enqueue_many([()] * 5)
    jobs.limit("narrow", concurrency=3)
    assert sorted(run["task"] for run in worker.claim(10, ["rated", "free"])) == ["free"] * 3 + ["rated"] * 2
    assert other.claim(10, ["rated", "free"]) == []


def test_a_job_outlives_its_workers_lease(jobs, worker, other):
    job = jobs.remote("encode", retries=0).enqueue()
    [run] = worker.claim()
    for _ in range(3):
        let_pass(jobs, LEASE / 2)
        assert worker.beat(run)["lost"] == []
    let_pass(jobs, LEASE + 1)
    [again] = other.claim()
    assert worker.beat(run)["lost"] == [job.id]
    worker.finish(run, status=409, result="late")
    other.finish(again, result="in time")
    assert job.wait(1) == "in time"


def test_a_job_that_its_worker_never_received_runs_again(jobs, worker):
    encode = jobs.remote("encode")
    job = encode.enqueue()
    worker.claim()
    for _ in range(3):
        let_pass(jobs, LEASE / 2 + 1)
        worker.beat()
    assert worker.ids() == [job.id]
    for _ in range(3):  # Nor does a worker keep it by claiming alone.
        assert worker.claim() == []
        let_pass(jobs, LEASE * 0.7)
    assert job.refresh().state == "ready"


def test_a_job_that_kills_workers_fails_alone(jobs, worker):
    encode = jobs.remote("encode")
    poison, bystander = encode.enqueue(), encode.enqueue()
    while not poison.refresh().finished:
        runs = worker.claim(10)
        if [run["id"] for run in runs] == [bystander.id]:
            worker.finish(*runs)
        let_pass(jobs, LEASE + 1)
    assert (poison.state, poison.attempts) == ("failed", 5)
    assert bystander.refresh().state != "failed"


def test_a_job_on_its_last_chance_gets_no_new_neighbours(jobs, worker, other):
    encode = jobs.remote("encode")
    suspect = encode.enqueue()
    for _ in range(FATAL_CRASHES - 1):
        assert worker.ids() == [suspect.id]
        let_pass(jobs, LEASE + 1)
    newcomer = encode.enqueue()
    assert worker.ids() == [suspect.id]
    assert (worker.ids(), other.ids()) == ([], [newcomer.id])


def test_cancel_timeout_and_leave(api, jobs, worker):
    encode = jobs.remote("encode", timeout=20, retries=0)
    cancelled, overdue = encode.enqueue(), encode.enqueue()
    runs = worker.claim(2)
    cancelled.cancel()
    assert worker.beat(*runs) == {"cancelled": [cancelled.id], "lost": []}
    assert worker.finish(runs[0], error="aborted") == "cancelled"
    jobs.database.clock_offset += 21
    assert worker.beat(runs[1])["lost"] == [overdue.id]
    assert (overdue.refresh().state, overdue.error) == ("failed", "TimeoutError: it ran past its timeout")

    left, once = encode.enqueue(), jobs.remote("once", on_crash="fail").enqueue()
    worker.claim(2, ["encode", "once"])
    failures = []
    jobs.on("failed")(lambda event: failures.append(event.id))
    worker.post("leave", {})
    assert failures == [once.id]
    assert (left.refresh().state, once.refresh().state, api("processes")) == ("ready", "failed", [])


@pytest.mark.parametrize("reporter", ["server", "worker"])
def test_remote_timeout_is_a_timeout_error(jobs, worker, reporter):
    events = []
    jobs.on("retrying")(events.append)
    job = jobs.remote("encode", timeout=20, retry_on=TimeoutError, backoff=600).enqueue()
    [claimed] = worker.claim(1)
    if reporter == "server":
        jobs.database.clock_offset += 21
        worker.beat(claimed)
    else:
        worker.finish(claimed, error={"name": "TimeoutError", "message": "aborted"})
    assert (job.refresh().state, [type(event.error) for event in events]) == ("scheduled", [TimeoutError])
