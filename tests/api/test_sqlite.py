import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from inproc_queue import ConfigError, JobQueue, StorageError, current_job
from inproc_queue.store import schema
from inproc_queue.store.session import Session
from inproc_queue.store.wal import LARGEST_KEPT
from tests.support.waiting import wait_until


def audit(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return dict(connection.execute("SELECT state, count(*) FROM ipq_jobs GROUP BY state"))


def test_a_forked_child_keeps_its_commits_when_the_parent_closes(script, sqlite_url):
    script("""
        import os
        from inproc_queue import JobQueue
        jobs = JobQueue("queue.db")
        task = jobs.remote("x")
        task.enqueue(), jobs.counts()
        opened, closed = os.pipe(), os.pipe()
        if os.fork() == 0:
            task.enqueue()
            os.write(opened[1], b".")
            os.read(closed[0], 1)
            for _ in range(10):
                task.enqueue()
            os._exit(0)
        os.close(opened[1])
        os.read(opened[0], 1)
        task.enqueue()
        jobs.close()
        os.write(closed[1], b".")
        assert os.wait()[1] == 0
        """)
    assert audit(sqlite_url) == {"ready": 13}


def test_forks_while_other_threads_enqueue(script, sqlite_url):
    done = script("""
        import os, threading
        from inproc_queue import JobQueue
        task = JobQueue("queue.db").remote("x")
        made, stop = [task.enqueue()], threading.Event()

        def busy():
            while not stop.is_set():
                made.append(task.enqueue())

        threads = [threading.Thread(target=busy, daemon=True) for _ in range(4)]
        for thread in threads:
            thread.start()
        for _ in range(15):
            if os.fork() == 0:
                task.enqueue()
                os._exit(0)
            assert os.wait()[1] == 0
        stop.set()
        for thread in threads:
            thread.join()
        print(len(made) + 15)
        """)
    assert audit(sqlite_url) == {"ready": int(done.stdout)}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_job_may_use_multiprocessing(script, sqlite_url, method):
    script(f"""
        import multiprocessing
        from inproc_queue import JobQueue
        jobs = JobQueue("queue.db")

        @jobs.task
        def square(n):
            return n * n

        def delegate(n):
            return square.enqueue(n).id

        @jobs.task(retries=0)
        def spread():
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                return pool.map(delegate, range(10))

        if __name__ == "__main__":
            with jobs.running():
                assert [jobs.get(job).wait(60) for job in spread.enqueue().wait(60)] == [n * n for n in range(10)]
        """)
    assert audit(sqlite_url) == {"succeeded": 11}


def test_a_child_that_a_job_forks_can_exit(script, sqlite_url):
    done = script("""
        import os, signal, sys
        from inproc_queue import JobQueue
        jobs = JobQueue("queue.db")

        @jobs.task(retries=0)
        def spawn(how):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                raise {"exit": SystemExit(7), "error": KeyError("in the child")}[how]
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        with jobs.running():
            print(spawn.enqueue("exit").wait(60), spawn.enqueue("error").wait(60))
        """)
    assert done.stdout == "7 1\n"
    assert "in the child" in done.stderr and "failed on attempt" not in done.stderr


def test_a_child_that_inherits_the_apps_connection_refuses_to_write(script, sqlite_url):
    done = script("""
        import os, sqlite3
        from inproc_queue import ConfigError, JobQueue
        task = JobQueue("queue.db").remote("x")

        def enqueue_in_child():
            if os.fork() == 0:
                try:
                    print(task.enqueue().state, flush=True)
                except ConfigError as error:
                    print(error, flush=True)
                os._exit(0)
            os.wait()

        task.enqueue()
        own = sqlite3.connect("queue.db")
        own.execute("CREATE TABLE orders (id)")
        enqueue_in_child()
        own.close()
        enqueue_in_child()
        """)
    refusal, state = done.stdout.splitlines()
    assert "close the connection before the fork" in refusal and state == "ready"
    assert audit(sqlite_url) == {"ready": 2}


def test_processes_that_open_a_new_file_at_once_lose_nothing(script, sqlite_url):
    script("""
        import multiprocessing, time
        import sqlite_utils
        from inproc_queue import JobQueue
        jobs = JobQueue("queue.db", timeout=60)
        task = jobs.task(lambda: None)

        def serve(meeting):
            meeting.wait()
            with jobs.running(threads=2):
                for job in [task.enqueue() for _ in range(100)]:
                    job.wait(90)

        context = multiprocessing.get_context("fork")
        meeting = context.Barrier(8)
        processes = [context.Process(target=serve, args=(meeting,)) for _ in range(8)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        assert {process.exitcode for process in processes} == {0}
        """)
    assert audit(sqlite_url) == {"succeeded": 800}


@pytest.mark.parametrize(("count", "size"), [(1200, 4000), (50, 500_000)])
def test_the_log_stays_small_in_a_process_that_only_enqueues(local, sqlite_url, count, size):
    task, largest = local.remote("x"), 0
    for _ in range(count):
        task.enqueue("x" * size)
        largest = max(largest, os.path.getsize(f"{sqlite_url}-wal"))
    assert largest < LARGEST_KEPT
    assert local.counts()["ready"] == count


def test_a_frozen_lock_holder_gives_a_clear_error_and_work_resumes(sqlite_url):
    jobs = JobQueue(sqlite_url, timeout=0.3)
    task = jobs.task(lambda: "done")
    before = task.enqueue()
    hold = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('BEGIN IMMEDIATE'); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", hold, sqlite_url], stdin=-1, stdout=-1) as holder:
        try:
            holder.stdout.readline()
            holder.send_signal(signal.SIGSTOP)
            with ThreadPoolExecutor(8) as threads:
                errors = [future.exception(60) for future in [threads.submit(task.enqueue) for _ in range(8)]]
            assert all(isinstance(error, StorageError) and "frozen process" in str(error) for error in errors)
            assert jobs.counts()["ready"] == 1
            with jobs.running():
                with pytest.raises(StorageError, match="frozen process"):
                    task.enqueue()
                holder.kill()
                assert before.wait(20) == "done"
        finally:
            holder.kill()
    jobs.close()


def test_a_full_disk_gives_a_clear_error_and_work_resumes(local):
    task = local.remote("x")
    local.database.write(lambda db: db.value("PRAGMA max_page_count = 1"))
    with pytest.raises(StorageError, match="is full"):
        task.enqueue_many([("x" * 1000,)] * 200)
    local.database.write(lambda db: db.value("PRAGMA max_page_count = 100000"))
    assert [task.enqueue()] == local.find()


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS syncs through fcntl")
def test_what_must_survive_a_power_cut_is_synced_before_the_call_returns(local, sqlite_url, monkeypatch):
    fdatasync, synced = os.fdatasync, []

    def log():
        with open(f"{sqlite_url}-wal", "rb") as file:
            return file.read()

    def spy(descriptor):
        assert os.path.samestat(os.fstat(descriptor), os.stat(f"{sqlite_url}-wal"))
        synced.append(log())
        fdatasync(descriptor)

    def in_transaction():
        with local.transaction():
            task.enqueue()

    @local.task
    def task(text=""):
        current_job().step("charge", lambda: "the step's result")
        return b"the step's result" in synced[-1]

    job = task.enqueue()
    monkeypatch.setattr(os, "fdatasync", spy)
    calls = {
        "enqueue": task.enqueue,
        "large": lambda: task.enqueue("x" * 100_000),
        "many": lambda: task.enqueue_many([(), ()]),
        "async": lambda: asyncio.run(task.aenqueue()),
        "async many": lambda: asyncio.run(task.aenqueue_many([(), ()])),
        "dedupe": task.using(dedupe="key").enqueue,
        "transaction": in_transaction,
        "cancel": job.cancel,
        "retry": job.retry,
        "pause": lambda: local.pause("default"),
        "resume": lambda: local.resume("default"),
        "set schedule": lambda: local.schedules.set("nightly", task, every=86400),
        "remove schedule": lambda: local.schedules.remove("nightly"),
    }
    for name, call in calls.items():
        before = log()
        call()
        assert synced[-1] == log() != before, name
    with local.running(threads=1):
        assert job.wait(20) is True


@pytest.mark.parametrize("compatible", [True, False])
def test_a_newer_schema_is_used_only_if_it_says_that_it_can_be(jobs, url, compatible):
    known = len(schema.MIGRATIONS)

    def upgrade(db):
        db.execute("ALTER TABLE ipq_jobs ADD COLUMN colour TEXT")
        db.execute("UPDATE ipq_schema SET version = :new, usable_since = :since", new=known + 1, since=since)

    since = known if compatible else known + 1
    jobs.database.transact(upgrade)
    older = JobQueue(url)
    task = older.task(lambda: "done")
    if compatible:
        with older.running():
            assert task.enqueue().wait(20) == "done"
    else:
        with pytest.raises(ConfigError, match="newer inproc-queue"):
            task.enqueue()
    assert jobs.database.read(schema.version) == known + 1
    older.close()


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS syncs through fcntl")
def test_a_stream_of_batches_syncs_its_log_ahead_and_logs_a_failure(local, monkeypatch, caplog):
    local.remote("x").enqueue_many([("x" * 1000,)] * 500)
    relied_on, descriptors = local.database._writers.items[0]._wal._descriptor, []

    def fail(descriptor):
        descriptors.append(descriptor)
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "fdatasync", fail)
    for _ in range(12):  # Each adds a megabyte to the log, which is enough for one checkpoint.
        assert local.database.write(Session.execute, "UPDATE ipq_jobs SET nice = nice + 1") == 500
    wait_until(lambda: "Input/output error" in caplog.text)
    assert len(descriptors) == 1
    assert relied_on not in descriptors
