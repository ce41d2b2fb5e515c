"""Enqueueing across forks, signals and restarts of a worker."""

import subprocess
import sys
import textwrap
import threading
from datetime import UTC, datetime, timedelta

from inproc_queue import JobQueue
from inproc_queue.store.wal import LARGEST_KEPT
from tests.support.waiting import wait_until

PRELUDE = """
import os, signal, sys, threading
from inproc_queue import JobQueue
jobs = JobQueue(sys.argv[1])
task = jobs.remote("task")
"""


def run(url, script):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(script), url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_of_a_forked_child_enqueue_side_by_side(jobs, url):
    script = """
        task.enqueue()
        for _ in range(5):
            if (child := os.fork()) == 0:
                threads = [threading.Thread(target=lambda: [task.enqueue() for _ in range(5)]) for _ in range(8)]
                [thread.start() for thread in threads]
                [thread.join() for thread in threads]
                os._exit(0)
            os.waitpid(child, 0)
    """
    run(url, script)
    assert jobs.counts()["ready"] == 1 + 5 * 8 * 5


def test_a_child_forked_inside_a_transaction_is_not_part_of_it(jobs, url):
    script = """
        with jobs.transaction():
            task.enqueue("parent")
            if (child := os.fork()) == 0:
                task.enqueue("child")
                os._exit(0)
            os.waitpid(child, 0)
    """
    run(url, script)
    assert sorted(job.args[0] for job in jobs.find()) == ["child", "parent"]


def test_a_signal_handler_that_raises_leaves_the_queue_usable(sqlite_url):
    script = """
        import random
        random.seed(1)
        task.enqueue()
        def interrupt(number, frame):
            raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        for _ in range(1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.00001, 0.0003))
                while True:
                    task.enqueue()
            except KeyboardInterrupt:
                pass
        assert jobs.get(task.enqueue("last").id).args == ["last"]
    """
    run(sqlite_url, script)


def test_jobs_due_at_one_time_keep_their_order(jobs):
    order = []
    task = jobs.task(order.append, name="note").using(run_at=datetime.now(UTC) + timedelta(hours=1))
    last = [*task.enqueue_many([(0,), (1,), (2,)]), task.enqueue(3), task.enqueue(4)][-1]
    jobs.database.clock_offset = 3601
    with jobs.running(threads=1):
        last.wait(20)
    assert order == [0, 1, 2, 3, 4]


def test_a_new_worker_removes_the_pipe_of_a_killed_one(sqlite_url):
    script = """
        import glob, time
        jobs.task(print, name="print")
        with jobs.running():
            while not glob.glob(sys.argv[1] + "-run/*.bell"):
                time.sleep(0.01)
            os._exit(0)
    """
    subprocess.run([sys.executable, "-c", PRELUDE + textwrap.dedent(script), sqlite_url], check=True, timeout=60)
    jobs = JobQueue(sqlite_url)
    jobs.task(print, name="print")
    (abandoned,) = jobs.database.run_folder().glob("*.bell")
    with jobs.running():
        wait_until(lambda: not abandoned.exists())


def test_overlapping_readers_do_not_keep_the_log_from_starting_over(sqlite_url):
    jobs = JobQueue(sqlite_url)
    task = jobs.remote("task")
    task.enqueue_many([()] * 30_000)
    wal, done = jobs.database.path.with_name("queue.db-wal"), threading.Event()

    def read():
        while not done.is_set():
            jobs.counts()

    def generation():
        task.enqueue("x" * (LARGEST_KEPT // 32))
        with wal.open("rb") as log:
            return log.read(20)[16:]

    first = generation()
    readers = [threading.Thread(target=read) for _ in range(2)]
    [reader.start() for reader in readers]
    try:
        wait_until(lambda: generation() != first, timeout=90)
    finally:
        done.set()
        [reader.join() for reader in readers]
