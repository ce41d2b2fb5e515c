"""What holds on both databases, whatever the driver."""

import asyncio
import signal
import sqlite3
import subprocess
import sys
import threading

import psycopg
import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from inproc_queue import ConfigError, JobNotFound
from inproc_queue.store import enqueue
from tests.postgres.app import App
from tests.support.waiting import wait_until
from tests.transactional.connections import lend

KILLED = """
import os, sys
from tests.postgres.app import App
from tests.transactional.connections import lend

app = App(sys.argv[1])
with lend(sys.argv[2], sys.argv[1]) as lent:
    lent.enqueue(app.dependencies, after=lent.enqueue(app.echo, "committed"))
    lent.commit()
    lent.enqueue(app.echo, "open")
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def kind(url):
    return "postgres plain sync" if "://" in url else "sqlite sqlite3 default"


def async_engine(url):
    return create_async_engine(url.replace("://", "+asyncpg://") if "://" in url else f"sqlite+aiosqlite:///{url}")


def test_a_process_killed_after_its_commit_leaves_those_jobs_and_no_others(app, url, kind, pytestconfig):
    done = subprocess.run([sys.executable, "-c", KILLED, url, kind], cwd=pytestconfig.rootpath)
    assert done.returncode == -signal.SIGKILL
    with app.jobs.running():
        assert [job.wait(30) for job in app.jobs.find()] == [["committed"], "committed"]


def test_a_running_worker_starts_the_job_only_after_the_commit(app, url, kind):
    with app.jobs.running(), lend(kind, url) as lent:
        app.echo.enqueue().wait(30)
        job = lent.enqueue(app.echo, 1)
        with pytest.raises(JobNotFound):
            job.refresh()
        lent.commit()
        assert job.wait(30) == 1


def test_a_rollback_to_a_savepoint_undoes_only_what_followed_it(app, url, kind):
    with lend(kind, url) as lent:
        kept = lent.enqueue(app.echo, 1)
        lent.execute("SAVEPOINT partway")
        lent.enqueue(app.echo, 2, dedupe="key")
        lent.execute("ROLLBACK TO partway")
        again = lent.enqueue(app.echo, 3, dedupe="key")
        lent.commit()
    with app.jobs.running():
        assert [kept.wait(30), again.wait(30)] == [1, 3]
    assert len(app.jobs.find()) == 2


def test_many_async_transactions_at_once(app, url):
    async def request(engine, number):
        async with engine.begin() as connection:
            first = await app.echo.using(connection=connection).aenqueue(number)
            return await app.dependencies.using(connection=connection, after=first).aenqueue()

    async def serve():
        engine = async_engine(url)
        jobs = await asyncio.gather(*(request(engine, number) for number in range(12)))
        await engine.dispose()
        return jobs

    with app.jobs.running():
        assert [job.wait(30) for job in asyncio.run(serve())] == [[number] for number in range(12)]


def test_a_cancelled_request_leaves_no_job_and_no_thread(app, url):
    async def serve():
        engine = async_engine(url)
        under_way = asyncio.Event()

        async def request():
            async with engine.begin() as connection:
                while True:
                    await app.echo.using(connection=connection, after=parent).aenqueue()
                    under_way.set()

        task = asyncio.create_task(request())
        await under_way.wait()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        await engine.dispose()

    parent = app.echo.enqueue()
    asyncio.run(serve())
    wait_until(lambda: not any(thread.name.startswith("inproc-queue-guest") for thread in threading.enumerate()))
    assert app.jobs.find() == [parent]


def test_a_timeout_that_the_app_catches_leaves_no_half_of_a_job(app, url, monkeypatch):
    async def serve():
        engine = async_engine(url)
        loop, request, insert = asyncio.get_running_loop(), asyncio.current_task(), enqueue.insert

        def insert_then_cancel(*args, **kwargs):
            insert(*args, **kwargs)
            loop.call_soon_threadsafe(request.cancel)

        async with engine.begin() as connection:
            with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
                patch.setattr(enqueue, "insert", insert_then_cancel)
                await app.dependencies.using(connection=connection, after=parent).aenqueue()
        await engine.dispose()

    parent = app.echo.enqueue(1)
    asyncio.run(serve())
    with app.jobs.running():
        assert [job.wait(30) for job in app.jobs.find()] == [[1], 1]


def test_a_deferred_sqlite_transaction_waits_for_the_write_lock(sqlite_url):
    app = App(sqlite_url)
    app.jobs.database.check()
    holder = sqlite3.connect(sqlite_url, check_same_thread=False)
    holder.execute("BEGIN IMMEDIATE")
    threading.Timer(0.3, holder.close).start()
    with lend("sqlite sqlite3 explicit", sqlite_url) as lent:
        job = lent.enqueue(app.echo)
        lent.commit()
    assert job.refresh().state == "ready"
    app.jobs.close()


def test_what_is_not_a_connection_is_refused(app, url):
    with pytest.raises(ConfigError, match=r"takes a sqlite3 or psycopg connection.*not builtins\.str"):
        app.echo.using(connection=url).enqueue()
    with pytest.raises(ConfigError, match="AsyncEngine"):
        asyncio.run(app.echo.using(connection=async_engine(url)).aenqueue())
    with pytest.raises(ConfigError, match="aenqueue"):
        app.echo.using(connection=async_engine(url).connect()).enqueue()


def test_another_schemas_queue_is_refused(postgres_url):
    app = App(postgres_url)
    with psycopg.connect(postgres_url, options="-csearch_path=other") as connection:
        connection.execute("CREATE SCHEMA other")
        with pytest.raises(ConfigError, match="not to the queue's database"):
            app.echo.using(connection=connection).enqueue()
    app.jobs.close()
