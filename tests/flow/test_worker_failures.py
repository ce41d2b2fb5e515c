"""A worker whose lifespan fails, or whose database does not respond."""

import asyncio
import threading

import pytest

from inproc_queue import JobFailed, JobQueue, current_job, health
from inproc_queue.options import Pool, RunOptions
from inproc_queue.runtime import watchdog
from inproc_queue.runtime.worker import Worker
from tests.support.waiting import wait_until


@pytest.fixture
def local(sqlite_url):
    jobs = JobQueue(sqlite_url)
    yield jobs
    jobs.close()


@pytest.mark.parametrize("method", ["retire", "drain"])
def test_worker_with_a_failing_lifespan_stops_and_closes_its_loop(local, method):
    loops = []

    async def fail_to_connect():
        loops.append(asyncio.get_running_loop())
        if len(loops) == 2:
            getattr(worker, method)()
        raise ConnectionError
        yield

    local.configure(lifespan=fail_to_connect)
    worker = Worker(local, RunOptions(), Pool())
    threading.Thread(target=worker.run, daemon=True).start()
    wait_until(lambda: loops and loops[0].is_closed())
    assert len(loops) == 2


def test_health_names_a_failing_lifespan_until_it_succeeds(jobs, task, work):
    def connect():
        if not work.release.is_set():
            raise ConnectionError("cannot reach redis://app:s3c/ret@cache with password='hun ter'\nsecond line")
        yield

    jobs.configure(lifespan=connect)
    work()
    [problem] = wait_until(lambda: [problem for problem in health.problems(jobs) if "lifespan" in problem])
    assert problem.endswith("ConnectionError: cannot reach redis://app:********@cache with password=********")
    assert health.working(health.registry(jobs), "worker") == []
    work.release.set()
    task.enqueue().wait(20)
    wait_until(lambda: not health.problems(jobs))


def test_health_names_a_failing_step_until_it_succeeds(local, monkeypatch):
    task = local.task(lambda: None, name="noop")
    with local.running():
        with monkeypatch.context() as patch:
            patch.setattr(Worker, "step", lambda *args: 1 / 0)
            task.enqueue()
            wait_until(lambda: any("its loop raised ZeroDivisionError" in line for line in health.problems(local)))
        wait_until(lambda: not health.problems(local))


def test_timeouts_are_enforced_while_the_database_hangs(jobs, work, monkeypatch, caplog):
    monkeypatch.setattr(watchdog, "GRACE", 0.05)
    started, stopped = [], []

    @jobs.task(timeout=0.5, retries=0)
    async def sleep_forever():
        started.append("async")
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append("async")

    @jobs.task(timeout=0.7, retries=0)
    def ignore_timeout():
        started.append("sync")
        wait_until(lambda: current_job().cancelled)
        stopped.append("sync")
        work.release.wait()

    def block_database_call(*args):
        work.release.wait()
        return lend_connection(*args)

    enqueued = [sleep_forever.enqueue(), ignore_timeout.enqueue()]
    work()
    wait_until(lambda: len(started) == 2)
    lend_connection = jobs.database._lend
    monkeypatch.setattr(jobs.database, "_lend", block_database_call)
    wait_until(lambda: len(stopped) == 2 and "is overdue" in caplog.text)
    work.release.set()
    for job in enqueued:
        with pytest.raises(JobFailed, match="TimeoutError"):
            job.wait(20)
