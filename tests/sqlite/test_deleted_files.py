"""The database's files are deleted or replaced while processes use them."""

import os
import shutil
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from inproc_queue import JobQueue, StorageError
from inproc_queue.store import sqlite_connection, sqlite_identity
from tests.sqlite.support import query_value, read_job_ids
from tests.support.waiting import wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc or extended attributes")


@pytest.fixture
def url(tmp_path):
    (tmp_path / "data").mkdir()
    return str(tmp_path / "data" / "queue.db")


@pytest.fixture(params=["periodic check", "check after commit"])
def detection(request, monkeypatch):
    """Each of the two checks must be sufficient, also once the directory's timestamp is trusted."""
    monkeypatch.setattr(
        sqlite_connection, "FILE_CHECK_INTERVAL_SECONDS", 0 if request.param == "periodic check" else 3600
    )
    monkeypatch.setattr(sqlite_identity, "TIMESTAMP_RESOLUTION_SECONDS", 0.02)


def create_backup(tmp_path):
    """Return a backup's path and the id of its only job."""
    other_queue = JobQueue(backup_path := tmp_path / "backup.db")
    job_id = other_queue.remote("echo").enqueue("restored").id
    other_queue.close()
    return backup_path, job_id


def wait_for_trusted_timestamp(jobs):
    monitor = jobs.database._writers.items[0]._monitor
    wait_until(lambda: not monitor.has_changed() and monitor._is_verified)


@pytest.mark.parametrize("action", ["delete file", "delete all files", "delete directory", "rename directory"])
def test_enqueue_raises_after_the_database_is_deleted(jobs, echo, url, tmp_path, action, detection, caplog):
    echo.enqueue()
    wait_for_trusted_timestamp(jobs)
    if action == "delete directory":
        shutil.rmtree(tmp_path / "data")
    elif action == "rename directory":
        os.rename(tmp_path / "data", tmp_path / "moved")
    else:
        for suffix in ("",) if action == "delete file" else ("", "-wal", "-shm"):
            os.unlink(url + suffix)
    for _ in range(2):
        with pytest.raises(StorageError, match="was deleted while in use"):
            echo.enqueue()
    assert not os.path.exists(url)
    assert caplog.text.count("was deleted while in use") == 1
    assert "was deleted while in use" in jobs.database.find_problems()[0]


def test_renamed_database_keeps_its_jobs_and_can_be_moved_back(jobs, echo, url, tmp_path):
    job_ids = {echo.enqueue().id for _ in range(3)}
    os.rename(url, tmp_path / "moved.db")
    assert jobs.database.find_problems()
    assert read_job_ids(tmp_path / "moved.db") == job_ids
    os.rename(tmp_path / "moved.db", url)
    job_ids.add(echo.enqueue().id)
    assert jobs.database.find_problems() == []
    assert read_job_ids(url) == job_ids


def test_closed_queue_creates_a_deleted_database_again(jobs, echo, url):
    echo.enqueue()
    jobs.close()
    os.unlink(url)
    assert {echo.enqueue().id} == read_job_ids(url)


@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], ["-wal", "-shm"]])
def test_deleting_the_wal_or_shm_loses_no_job(jobs, echo, url, suffixes, detection):
    job_ids = {echo.enqueue().id for _ in range(3)}
    jobs.counts()
    wait_for_trusted_timestamp(jobs)
    for suffix in suffixes:
        os.unlink(url + suffix)
    job_ids |= {echo.enqueue().id for _ in range(3)}
    assert read_job_ids(url) == job_ids


def test_deleting_the_wal_under_concurrent_enqueues_loses_no_job(jobs, echo, url):
    job_ids = [echo.enqueue().id]

    def enqueue_jobs():
        for _ in range(40):
            with suppress(StorageError):
                job_ids.append(echo.enqueue().id)
                jobs.counts()

    with ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(enqueue_jobs) for _ in range(3)]
        wait_until(lambda: len(job_ids) > 10)
        os.unlink(f"{url}-wal")
    assert [future.exception() for future in futures] == [None] * 3
    assert len(job_ids) > 100 and read_job_ids(url) >= set(job_ids)


@pytest.mark.parametrize("suffix", ["-wal", "-shm"])
def test_new_process_waits_for_the_process_that_has_a_deleted_file_open(url, producer, suffix):
    job_ids = {producer.enqueue()}
    os.unlink(url + suffix)
    jobs = JobQueue(url, timeout=0.05)
    with pytest.raises(StorageError, match="-shm file that was deleted"):
        jobs.remote("echo").enqueue()
    job_ids |= {producer.enqueue(), jobs.remote("echo").enqueue().id}
    jobs.close()
    assert read_job_ids(url) == job_ids


@linux_only
@pytest.mark.parametrize("old_process", ["idle", "killed"])
def test_new_process_does_not_apply_the_old_wal_to_a_replacement(jobs, echo, url, tmp_path, producer, old_process):
    backup_path, job_id = create_backup(tmp_path)
    producer.enqueue()
    if not os.listxattr(f"{url}-wal"):
        pytest.skip("the filesystem has no extended attributes")
    os.replace(backup_path, url)
    if old_process == "killed":
        producer.kill()
        producer.wait()
    job_ids = {job_id, echo.enqueue().id}
    assert os.path.getsize(f"{url}-wal.stale")
    if old_process == "idle":
        assert jobs.database.find_problems() == []
        job_ids.add(producer.enqueue())
    assert read_job_ids(url) == job_ids


def test_idle_process_removes_the_old_wal_when_it_exits(url, tmp_path, producer):
    backup_path, job_id = create_backup(tmp_path)
    producer.enqueue()
    os.replace(backup_path, url)
    producer.stdin.close()
    assert producer.wait(20) == 0
    assert read_job_ids(url) == {job_id}


def test_close_removes_the_old_wal(jobs, echo, url, tmp_path):
    backup_path, job_id = create_backup(tmp_path)
    echo.enqueue()
    os.replace(backup_path, url)
    jobs.close()
    assert read_job_ids(url) == {job_id}


def test_files_copied_with_their_attributes_keep_their_wal(url, tmp_path, producer):
    job_id = producer.enqueue()
    producer.kill()
    producer.wait()
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    jobs = JobQueue(tmp_path / "copy" / "queue.db")
    assert jobs.get(job_id).state == "scheduled"
    jobs.close()


@pytest.mark.parametrize("source", ["backup", "new process"])
def test_worker_continues_with_the_file_that_is_at_the_path(jobs, echo, url, tmp_path, source, caplog):
    with jobs.running():
        echo.enqueue().wait(20)
        other_queue = JobQueue(url)
        if source == "backup":
            query_value(url, "VACUUM INTO ?", str(tmp_path / "backup.db"))
            os.replace(tmp_path / "backup.db", url)
        else:
            os.unlink(url)
        assert other_queue.remote("echo").enqueue("new").wait(20) == "new"
        other_queue.close()
    assert "while in use; the queue closes its connections" in caplog.text


def test_deleted_notification_pipe_is_created_again(jobs, monkeypatch):
    monkeypatch.setattr("inproc_queue.store.bell.RECEIVER_CHECK_INTERVAL_MILLISECONDS", 10)
    directory = jobs.database.get_runtime_directory()
    topics = []
    jobs.database.bell.subscribe(topics.append)
    try:
        wait_until(lambda: topics)
        shutil.rmtree(directory)
        wait_until(lambda: list(directory.glob("*.bell")))
    finally:
        jobs.database.bell.unsubscribe(topics.append)


@linux_only
@pytest.mark.parametrize("was_used", [False, True])
@pytest.mark.parametrize("action", ["replace", "delete", "delete wal"])
def test_enqueue_raises_on_an_application_connection_to_a_stale_file(jobs, echo, url, tmp_path, action, was_used):
    backup_path, _ = create_backup(tmp_path)
    echo.enqueue()
    with closing(sqlite3.connect(url, isolation_level=None)) as connection:
        connection.execute("CREATE TABLE orders (id)")
        if was_used:
            echo.using(connection=connection).enqueue()
        if action == "replace":
            os.replace(backup_path, url)
        else:
            Path(url if action == "delete" else f"{url}-wal").unlink()
        with pytest.raises(StorageError, match="reopen the application's connections"):
            echo.using(connection=connection).enqueue()
        if action == "replace":
            assert "reopen the application's connections" in jobs.database.find_problems()[0]
    if action != "delete":
        with closing(sqlite3.connect(url, isolation_level=None)) as connection:
            assert echo.using(connection=connection).enqueue().id in read_job_ids(url)


def test_missing_directory_is_a_storage_error_for_the_runtime_directory(jobs, echo, tmp_path):
    echo.enqueue()
    os.rename(tmp_path / "data", tmp_path / "moved")
    with pytest.raises(StorageError, match="was deleted or renamed"):
        jobs.database.run_folder()
