import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from inproc_queue import JobFailed
from tests.support.waiting import wait_until


def test_no_async_form_uses_the_database_on_the_loop(jobs, monkeypatch):
    task = jobs.task(lambda n: 1 / n, retries=0)
    connection = type(jobs.database.connection())
    threads, run = set(), connection.run

    async def main():
        monkeypatch.setattr(connection, "run", lambda *args: (threads.add(threading.get_ident()), run(*args))[1])
        job = await task.aenqueue(2)
        assert await job.await_result(20) == 0.5
        async with jobs.transaction():
            broken, later = *await task.aenqueue_many([(0,)]), await task.using(delay=99).aenqueue(1)
        with pytest.raises(JobFailed, match="ZeroDivisionError"):
            await broken.await_result(20)
        with pytest.raises(TimeoutError):
            await later.await_result(0.01)
        await jobs.apause("default")
        assert await later.aset_priority(1) and await later.areschedule(delay=50) and await later.arun_now()
        assert await later.acancel() and await later.aretry() and await later.adelete()
        await jobs.aresume("default")
        assert await (await jobs.aget(job.id)).arefresh() == job
        assert await jobs.afind(state="failed") == [broken]
        assert (await jobs.acounts())["succeeded"] == 1
        assert [snapshot.state async for snapshot in job.watch()] == ["succeeded"]
        assert threads and threading.get_ident() not in threads

    with jobs.running():
        asyncio.run(main())


def test_the_loop_turns_while_aenqueue_waits_for_the_lock(local, sqlite_url):
    task = local.remote("x")
    local.counts()

    async def main(holder):
        waiting = [asyncio.create_task(task.aenqueue(n)) for n in range(20)]
        for _ in range(100):
            await asyncio.sleep(0)
        assert not any(enqueueing.done() for enqueueing in waiting)
        waiting.pop().cancel()  # As when a client hangs up.
        holder.rollback()
        return await asyncio.gather(*waiting)

    with closing(sqlite3.connect(sqlite_url)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert set(asyncio.run(main(holder))) <= set(local.find())


def test_enqueues_that_arrive_during_a_commit_share_the_next(jobs, monkeypatch):
    task = jobs.remote("x")
    commits, write, release = [], jobs.storage.committer()._write, threading.Event()

    def slow_write(drafts):
        commits.append(len(drafts))
        release.wait(60)
        write(drafts)

    monkeypatch.setattr(jobs.storage.committer(), "_write", slow_write)
    with ThreadPoolExecutor(32) as threads:
        try:
            futures = [threads.submit(task.enqueue, 0)]
            wait_until(lambda: commits)
            futures += [threads.submit(task.enqueue, n) for n in range(1, 32)]
            wait_until(lambda: len(jobs.storage.committer()._entries) == 31)
            assert not any(future.done() for future in futures)
        finally:
            release.set()
    assert commits == [1, 31]
    assert [jobs.get(future.result().id).args for future in futures] == [[n] for n in range(32)]


def test_many_threads_enqueue_beside_a_worker(jobs):
    ran = []
    task = jobs.task(lambda n: ran.append(n))
    with jobs.running(), ThreadPoolExecutor(24) as threads:
        assert all(threads.map(lambda n: jobs.get(task.enqueue(n).id), range(600)))
        wait_until(lambda: jobs.counts()["succeeded"] == 600, 60)
    assert sorted(ran) == list(range(600))
