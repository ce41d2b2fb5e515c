"""A full disk, a file that shrinks, and the size of the WAL."""

import os
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from inproc_queue import JobQueue, StorageError
from inproc_queue.store import schema, sqlite_external, sqlite_vacuum
from inproc_queue.store.session import Session
from inproc_queue.store.wal import CHECKPOINT_AT
from tests.sqlite.support import query_value, read_job_ids
from tests.support.waiting import wait_until

MEGABYTE = 1 << 20


@pytest.fixture
def small_queue(tmp_path, mount):
    (directory := tmp_path / "disk").mkdir()
    mount("-t", "tmpfs", "-o", "size=6m", "tmpfs", directory)
    jobs = JobQueue(directory / "queue.db")
    yield jobs
    jobs.close()


def fill_disk(task, argument):
    job_count = 0
    with pytest.raises(StorageError, match="new jobs are rejected"):
        while True:
            job_count += len(task.enqueue_many([(argument,)] * 50))
    return job_count


def reclaim_space(jobs):
    while jobs.database.reclaim_space():
        pass
    return os.path.getsize(jobs.database.name)


def enqueue_and_delete(jobs, megabytes):
    jobs.remote("echo").using(queue="bulk").enqueue_many([("x" * (MEGABYTE // 4),)] * (4 * megabytes))
    jobs.database.checkpoint()
    jobs.where(queue="bulk").delete()


@pytest.mark.parametrize("argument_length", [0, 850, 5000])
def test_backlog_that_fills_the_disk_can_be_run_and_deleted(small_queue, argument_length):
    jobs = small_queue
    task = jobs.task(lambda text: None, name="discard")
    jobs.pause("default")
    job_count = fill_disk(task, "x" * argument_length)
    jobs.resume("default")
    with jobs.running():
        wait_until(lambda: jobs.counts()["succeeded"] == job_count, 60, jobs.counts)
    assert jobs.where(queue="default").delete() == job_count > 0
    assert {task.enqueue("").id} == read_job_ids(jobs.database.name)
    assert jobs.database.find_problems() == []


def test_jobs_can_be_deleted_after_their_results_fill_the_disk(small_queue, caplog):
    jobs = small_queue
    task = jobs.task(lambda: "x" * 50_000, name="expand", concurrency=1)
    task.enqueue_many([()] * 150)
    with jobs.running(threads=1):
        wait_until(lambda: "is full" in caplog.text)
        assert "new jobs are rejected" in jobs.database.find_problems()[0]
        jobs.pause("default")
        jobs.where(state="ready").delete()
        wait_until(lambda: jobs.where(state="succeeded").delete() == 0 == sum(jobs.counts().values()))
    assert jobs.database.find_problems() == []


def test_application_connection_cannot_fill_the_disk(small_queue):
    small_queue.counts()
    with closing(sqlite3.connect(small_queue.database.name, isolation_level=None)) as connection:
        job_count = fill_disk(small_queue.remote("echo").using(connection=connection), "x" * 1000)
    assert small_queue.where(queue="default").delete() == job_count > 0


@pytest.mark.parametrize("kept_megabytes", [0, 9])
def test_file_shrinks_after_jobs_are_deleted(jobs, echo, url, kept_megabytes):
    kept_jobs = echo.enqueue_many([()] + [("x" * (MEGABYTE // 4),)] * (4 * kept_megabytes))
    enqueue_and_delete(jobs, 8)
    assert os.path.getsize(url) > 8 * MEGABYTE
    assert reclaim_space(jobs) < (kept_megabytes + 1) * MEGABYTE
    assert read_job_ids(url) == {job.id for job in kept_jobs}


def test_file_shrinks_after_a_reader_that_delayed_it_ends(jobs, url):
    enqueue_and_delete(jobs, 4)
    with closing(sqlite3.connect(url)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM ipq_jobs").fetchall()
        assert reclaim_space(jobs) > 4 * MEGABYTE
    assert reclaim_space(jobs) < MEGABYTE


@pytest.mark.parametrize("is_shared", [False, True])
def test_file_without_auto_vacuum_is_rebuilt_unless_it_has_application_tables(jobs, echo, url, is_shared):
    with closing(sqlite3.connect(url)) as connection:
        connection.execute(
            "CREATE TABLE orders (id)" if is_shared else "CREATE TABLE _sqlite_migrations (migration_set)"
        )
    job = echo.enqueue()
    assert query_value(url, "PRAGMA auto_vacuum") == 0
    enqueue_and_delete(jobs, 4)
    assert (reclaim_space(jobs) > 4 * MEGABYTE) == is_shared
    assert query_value(url, "PRAGMA auto_vacuum") == (0 if is_shared else 2)
    assert read_job_ids(url) == {job.id} and jobs.database.read(schema.version) == len(schema.MIGRATIONS)


def test_periodic_load_stops_shrinking_the_file_until_it_ends(jobs, url, monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(sqlite_vacuum, "time", SimpleNamespace(monotonic=lambda: clock.seconds))

    def advance_clock(seconds):
        for _ in range(seconds // 2):
            clock.seconds += 2
            file_size = reclaim_space(jobs)
        return file_size

    has_shrunk = []
    for _ in range(5):
        jobs.remote("echo").enqueue_many([("x" * (MEGABYTE // 4),)] * 12)
        jobs.database.checkpoint()
        advance_clock(4)
        jobs.where(queue="default").delete()
        has_shrunk.append(advance_clock(20) < MEGABYTE)
    assert has_shrunk == [True, True, False, False, False]
    assert advance_clock(60) < MEGABYTE


def test_reader_that_prevents_a_wal_reset_is_reported(jobs, echo, url, monkeypatch):
    monkeypatch.setattr("inproc_queue.store.sqlite.MAX_WAL_RESERVE_BYTES", 2 * MEGABYTE)
    echo.enqueue()
    observer = JobQueue(url)
    with closing(sqlite3.connect(url)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM ipq_jobs").fetchall()
        assert observer.database.find_problems() == []
        echo.enqueue_many([("x" * (MEGABYTE // 4),)] * 12)
        (problem,) = observer.database.find_problems()
        assert f"{url}-wal" in problem and "open read transaction" in problem
    assert observer.database.find_problems() == []
    observer.close()


@pytest.mark.parametrize("has_fix", [False, True])
def test_application_connection_checkpoints_only_if_sqlite_has_the_wal_reset_fix(echo, url, monkeypatch, has_fix):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 3) if has_fix else (3, 51, 2))
    with closing(sqlite3.connect(url)) as connection, connection:
        echo.using(connection=connection).enqueue()
        assert connection.execute("PRAGMA wal_autocheckpoint").fetchone() == (1000 if has_fix else 0,)


def test_wal_is_checkpointed_when_only_the_application_connection_writes(jobs, echo, url, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 2))
    monkeypatch.setattr(sqlite_external, "WAL_CHECK_INTERVAL_SECONDS", 0.02)
    jobs.database.write(Session.execute, "CREATE TABLE orders (data)")
    with closing(sqlite3.connect(url)) as connection:
        for megabytes in range(5, 20, 5):
            with connection:
                connection.execute("INSERT INTO orders VALUES (zeroblob(?))", [5 * MEGABYTE])
                if megabytes == 5:
                    echo.using(connection=connection).enqueue()
            wait_until(lambda: os.path.getsize(url) > megabytes * MEGABYTE)  # noqa: B023
            jobs.database.checkpoint()  # Returns after the thread's checkpoint has released its locks.
    assert os.path.getsize(f"{url}-wal") < 2 * CHECKPOINT_AT
