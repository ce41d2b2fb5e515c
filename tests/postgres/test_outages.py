"""PostgreSQL restarts, freezes, and drops its connections."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import psycopg
import pytest

from inproc_queue import StorageError
from inproc_queue.health import problems
from tests.postgres.app import App
from tests.postgres.hosts import LEASE
from tests.support.postgres import Cluster
from tests.support.waiting import reach, wait_until


@pytest.fixture(scope="module")
def cluster(postgres_binaries):
    with Cluster() as cluster:
        yield cluster


@contextmanager
def stopped(cluster, mode):
    cluster.stop(mode)
    try:
        yield
    finally:
        cluster.start()


@contextmanager
def frozen(cluster):
    server = psutil.Process(int((cluster.data / "postmaster.pid").read_text().split()[0]))
    server.suspend()
    processes = [server, *server.children()]

    def tell(number):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    try:
        tell(signal.SIGSTOP)
        yield
    finally:
        tell(signal.SIGCONT)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_restart_longer_than_the_lease_reruns_nothing_and_drops_nothing(app, start, cluster, new_mark, mode):
    marks = succeeding, failing, *lasting = [new_mark() for _ in range(4)]
    start("a", "--threads", "2", LEASE=LEASE)
    start("b", "--threads", "2", mode="fork", LEASE=LEASE)
    jobs = [app.hold.enqueue(mark.path, fail=mark is failing) for mark in marks]
    wait_until(lambda: all(mark.pids for mark in marks))

    with stopped(cluster, mode):
        back = time.monotonic() + 1.2 * LEASE
        for mark in (succeeding, failing):
            mark.release()
            wait_until(lambda mark=mark: mark.has("ended"))
        with pytest.raises(StorageError, match="cannot use postgresql://"):
            app.echo.enqueue()
        assert problems(app.jobs)
        wait_until(lambda: time.monotonic() > back)

    assert jobs[0].wait(30) == 1
    assert reach(jobs[1], "failed").error == "ValueError: as asked"
    app.echo.using(delay=1.2 * LEASE).enqueue().wait(30)
    for mark in lasting:
        mark.release()
    assert [job.wait(30) for job in jobs[2:]] == [1, 1]
    assert [len(mark.pids) for mark in marks] == [1] * 4
    assert [line.message for line in jobs[0].logs()] == ["attempt 1"]
    assert problems(app.jobs) == []


def test_a_server_that_boots_during_an_outage_starts_work_after_it(app, start, cluster):
    job = app.echo.enqueue(1)
    with stopped(cluster, "fast"):
        server = start("a", mode="fork", wait=False)
        wait_until(lambda: "waiting for its database" in server.log, 60, lambda: server.log)
    assert job.wait(30) == 1


def test_a_server_stops_cleanly_during_an_outage(app, start, cluster):
    servers = [start("a", mode=mode) for mode in ("fork", "async")]
    with stopped(cluster, "fast"):
        for server in servers:
            server.stop()
            assert "Traceback" not in server.log


def test_connections_cut_again_and_again_lose_and_repeat_nothing(app, start, sql, new_mark):
    start("a", "--threads", "4")
    start("b", "--threads", "4")
    marks = [new_mark() for _ in range(150)]
    for mark in marks:
        mark.release()
    app.hold.enqueue_many([(mark.path,) for mark in marks])

    def cut():
        sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'inproc-queue'")

    for done in (10, 40, 70):
        wait_until(lambda done=done: sql("SELECT count(*) FROM ipq_jobs WHERE state = 'succeeded'")[0] >= done)
        cut()
    wait_until(lambda: sql("SELECT DISTINCT state FROM ipq_jobs") == ["succeeded"], 60)
    assert [len(mark.pids) for mark in marks] == [1] * 150


@pytest.mark.parametrize("statement", [b"SET state = 'running'", b"SET state = 'succeeded'"])
def test_a_write_whose_answer_is_lost_neither_strands_nor_repeats_the_job(
    app, start, network, postgres_url, mark, statement
):
    start("a", url=network.url(postgres_url))
    network.lose_answer_to = statement
    mark.release()
    assert app.hold.enqueue(mark.path).wait(30) == 1
    assert app.echo.enqueue(2).wait(30) == 2
    assert network.lose_answer_to is None
    assert len(mark.pids) == 1


def test_a_frozen_server_gives_every_caller_an_error(postgres_url, cluster):
    app = App(postgres_url, timeout=0.5)
    app.echo.enqueue()
    with frozen(cluster), ThreadPoolExecutor(8) as threads:
        for call in [threads.submit(app.echo.enqueue) for _ in range(8)]:
            assert isinstance(call.exception(30), StorageError)
    assert app.echo.enqueue().refresh().state == "ready"
    app.jobs.close()


def test_a_stranger_that_locks_the_table_gives_enqueue_an_error(postgres_url):
    app = App(postgres_url, timeout=1)
    app.echo.enqueue()
    with psycopg.connect(postgres_url) as stranger:
        stranger.execute("LOCK TABLE ipq_jobs")
        with pytest.raises(StorageError, match="held a lock on the queue for 1 s"):
            app.echo.enqueue()
    app.echo.enqueue()
    assert app.jobs.counts()["ready"] == 2
    app.jobs.close()


def test_the_queues_lock_is_taken_from_a_holder_that_has_frozen(app, postgres_url):
    holder = App(postgres_url, timeout=1).jobs

    def freeze(tx):
        assert app.echo.using(dedupe="key").enqueue().refresh().state == "ready"
        tx.execute("DELETE FROM ipq_jobs")

    with pytest.raises(StorageError):
        holder.database.transact(freeze)
    assert holder.counts()["ready"] == 1
    holder.close()
