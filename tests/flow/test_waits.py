"""Jobs that wait for other jobs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from inproc_queue import Concurrency, Job, JobFailed, JobQueue, current_job
from inproc_queue.health import problems
from inproc_queue.options import Pool, RunOptions
from inproc_queue.runtime import pool_waits, presence, waits
from inproc_queue.runtime.worker import Worker
from inproc_queue.store import processes
from inproc_queue.testing import isolated
from tests.support.waiting import reach, wait_until


@pytest.fixture
def url(request):
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


both_databases = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(autouse=True)
def _shorten_intervals(monkeypatch):
    monkeypatch.setattr(waits, "MIN_DEADLOCK_CHECK_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(waits, "DRAIN_GRACE_SECONDS", 0.05)


@pytest.fixture
def wait_for(jobs):
    """A task that waits for the job with the given id."""
    return jobs.task(lambda job_id: jobs.get(job_id).wait(), name="wait_for", retries=0)


def define_parent(jobs, method):
    async def echo_async(value):
        return value

    async_child, child = jobs.task(echo_async), jobs.task(lambda value: value, name="child")

    def follow_outcomes(value):
        with jobs.outcomes() as outcomes:
            job = child.enqueue(value)
            return next(job.refresh().result for outcome in outcomes if outcome.job == job.id)

    async def await_result(value):
        return await (await async_child.aenqueue(value)).await_result()

    async def watch_async(value):
        return [snapshot async for snapshot in (await async_child.aenqueue(value)).watch()][-1].result

    async def wait_in_thread(value):
        return await asyncio.to_thread(lambda: async_child.enqueue(value).wait())

    functions = {
        "wait": lambda value: child.enqueue(value).wait(),
        "watch": lambda value: list(child.enqueue(value).watch())[-1].result,
        "outcomes": follow_outcomes,
        "await_result": await_result,
        "async watch": watch_async,
        "to_thread": wait_in_thread,
    }
    return jobs.task(functions[method], name="parent", retries=0)


@pytest.mark.parametrize("method", ["wait", "watch", "outcomes", "await_result", "async watch", "to_thread"])
def test_waiting_jobs_free_their_capacity(jobs, work, method):
    count = pool_waits.EXECUTOR_THREAD_COUNT + 6
    parents = define_parent(jobs, method).enqueue_many([(index,) for index in range(count)])
    work(threads=2, coroutines=2)
    assert [parent.wait(30) for parent in parents] == list(range(count))


@pytest.mark.parametrize("method", ["wait", "await_result"])
def test_backlog_of_nested_parents_beyond_the_limit_succeeds(jobs, work, method, monkeypatch):
    monkeypatch.setattr(pool_waits, "MIN_THROTTLE_JOB_COUNT", 4)
    parent = define_parent(jobs, method)

    async def await_parent(value):
        return await (await parent.aenqueue(value)).await_result()

    function = await_parent if method == "await_result" else lambda value: parent.enqueue(value).wait()
    enqueued = jobs.task(function, name="grandparent", retries=0).enqueue_many([(index,) for index in range(30)])
    work(threads=2, coroutines=2)
    assert [job.wait(30) for job in enqueued] == list(range(30))


def test_recursion_beyond_the_limit_raises_and_the_pool_shrinks(jobs, work, monkeypatch):
    monkeypatch.setattr(pool_waits, "MIN_THROTTLE_JOB_COUNT", 2)
    monkeypatch.setattr(pool_waits, "STALL_SECONDS", 0.1)

    @jobs.task(retries=0)
    def recurse(depth):
        return recurse.enqueue(depth - 1).wait() + 1 if depth else 0

    def count_job_threads():
        return sum(thread.name.startswith("inproc-queue-job") for thread in set(threading.enumerate()) - threads_before)

    threads_before = set(threading.enumerate())
    work(threads=1)
    assert recurse.enqueue(4).wait(20) == 4
    with pytest.raises(JobFailed, match="5 jobs of one pool are waiting"):
        recurse.enqueue(5).wait(20)
    wait_until(lambda: count_job_threads() == 1)


def test_wait_for_a_job_that_was_prefetched_behind_the_waiter(jobs, work):
    @jobs.task(retries=0)
    def wait_if_selected(index):
        if index == 300:
            enqueued[index + 1].wait()

    enqueued = wait_if_selected.enqueue_many([(index,) for index in range(400)])
    work(threads=1)
    wait_until(lambda: jobs.counts()["succeeded"] == 400)


@both_databases
def test_waiting_for_itself_or_a_dependent_raises(jobs, task, work):
    targets = {}
    waiter = jobs.task(lambda: targets[current_job().id].wait(), name="waiter", retries=0)
    for_itself, for_dependent, first, second = waiter.enqueue_many([()] * 4)
    dependent = task.using(after=task.using(after=for_dependent).enqueue()).enqueue()
    targets.update({for_itself.id: for_itself, for_dependent.id: dependent, first.id: second, second.id: first})
    targets = {job_id: jobs.get(job.id) for job_id, job in targets.items()}
    work()
    for job, message in ((for_itself, "for itself"), (for_dependent, "depends on it"), (first, "cycle of waiting")):
        assert message in reach(job, "failed").error


@both_databases
@pytest.mark.parametrize("limit", ["task", "key", "queue"])
def test_waiting_for_a_limit_that_waiting_jobs_hold_raises(jobs, work, limit):
    concurrency = {"task": 2, "key": Concurrency(2, key=lambda tenant, **_: tenant), "queue": None}[limit]

    @jobs.task(retries=0, concurrency=concurrency)
    def limited(tenant, is_parent):
        if is_parent:
            barrier.wait(20)
            return limited.enqueue(tenant, False).wait()

    if limit == "queue":
        jobs.limit("default", concurrency=2)
    barrier, parents = threading.Barrier(2), limited.enqueue_many([("acme", True)] * 2)
    work()
    errors = [reach(parent, "failed", "succeeded").error for parent in parents]
    assert any("deadlock" in error and "concurrency limit (2)" in error for error in errors if error)


def test_limit_that_another_job_will_release_is_reported_without_raising(jobs, work, monkeypatch, caplog):
    monkeypatch.setattr(waits, "LIMIT_WARNING_SECONDS", 0.2)
    monkeypatch.setattr(presence, "HEARTBEAT", 0.1)

    @jobs.task(retries=0, concurrency=2)
    def limited(role):
        if role == "holder":
            work.release.wait()
        return limited.enqueue("child").wait() if role == "parent" else role

    _, parent = limited.enqueue_many([("holder",), ("parent",)])
    work()
    wait_until(lambda: "which is full and which this job holds" in caplog.text)
    wait_until(lambda: any("which is full and which this job holds" in problem for problem in problems(jobs)))
    work.release.set()
    assert parent.wait(20) == "child"
    wait_until(lambda: problems(jobs) == [])


def test_timeout_and_cancellation_interrupt_a_wait(jobs, task, wait_for, work):
    delayed = task.using(delay=3600).enqueue()
    timed_out = jobs.task(lambda: delayed.wait(), name="timed", timeout=0.05, retries=0).enqueue()
    cancelled = wait_for.enqueue(delayed.id)
    work()
    assert reach(timed_out, "failed").error.startswith("TimeoutError: it ran past")
    reach(cancelled, "running").cancel()
    reach(cancelled, "cancelled")


@pytest.mark.parametrize("method", ["wait", "await_result", "to_thread"])
def test_drain_interrupts_a_wait_for_a_job_that_is_not_running(jobs, method):
    parent = define_parent(jobs, method).using(queue="parents").enqueue(7)
    with jobs.running(queues=["parents"], shutdown_timeout=3600):
        wait_until(lambda: jobs.counts(queue="default")["ready"])
    assert (parent.refresh().state, [attempt.outcome for attempt in parent.errors]) == ("ready", ["interrupted"])
    with jobs.running():
        assert parent.wait(20) == 7


def test_drain_lets_a_wait_for_a_running_job_finish(jobs, wait_for):
    release = threading.Event()
    child = jobs.task(lambda: release.wait(), name="child").enqueue()
    parent = wait_for.enqueue(child.id)
    with jobs.running():
        reach(parent, "running")
        threading.Timer(0.3, release.set).start()
    assert parent.refresh().result is True


@pytest.mark.parametrize("is_blocked", [False, True])
def test_retiring_worker_runs_what_its_jobs_wait_for(jobs, task, is_blocked):
    dependency = jobs.task(lambda: None, name="dependency", priority=1)

    @jobs.task(retries=0)
    def parent():
        return task.using(after=dependency.enqueue() if is_blocked else None, priority=1).enqueue(7).wait()

    first, second = parent.enqueue(), parent.using(delay=3600 * is_blocked).enqueue()
    worker = Worker(jobs, RunOptions(max_jobs=1), Pool(threads=1))
    thread = threading.Thread(target=worker.run, daemon=True)
    thread.start()
    thread.join(20)
    assert (thread.is_alive(), first.refresh().result, second.refresh().attempts) == (False, 7, 0)


def test_job_on_its_final_crash_attempt_can_wait(jobs, driver, work):
    parent = define_parent(jobs, "wait").enqueue(7)
    for _ in range(processes.FATAL_CRASHES - 1):
        driver.claim()
        driver.crash()
    work()
    assert parent.wait(20) == 7


def test_isolated_queue_runs_the_awaited_job_and_returns_to_the_test_thread():
    with isolated(JobQueue()) as queue:
        parents = define_parent(queue.jobs, "wait").enqueue_many([(1,), (2,), (3,)])
        last = queue.jobs.task(lambda: threading.get_ident(), name="last").using(after=parents).enqueue()
        queue.run()
        assert [job.refresh().result for job in (*parents, last)] == [1, 2, 3, threading.get_ident()]


def test_wait_on_an_executor_thread_frees_capacity(jobs, task, work):
    @jobs.task(retries=0)
    def parent():
        with ThreadPoolExecutor(2) as executor:
            return list(executor.map(Job.wait, task.enqueue_many([(1,), (2,)])))

    work(threads=1)
    assert parent.enqueue().wait(20) == [1, 2]
