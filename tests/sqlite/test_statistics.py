"""An application's ANALYZE does not change the plans of the queue's statements."""

import sqlite3
from contextlib import closing
from uuid import uuid4

import pytest

from inproc_queue import JobQueue
from inproc_queue.store import sqlite_connection
from tests.sqlite.support import query_value

QUERY = "EXPLAIN QUERY PLAN SELECT * FROM ipq_jobs JOIN ipq_schema ON seq = one"


def is_default_plan(connection):
    """Statistics show that ipq_schema is the smaller table, which moves it to the outer loop.

    Python caches statements by their text, and SQLite does not prepare a cached EXPLAIN again.
    """
    connection.execute("SELECT count(*) FROM ipq_schema").fetchall()
    return "ipq_jobs" in connection.execute(f"{QUERY} -- {uuid4()}").fetchone()[-1]


@pytest.fixture
def application(echo, url):
    """The application's connection, after it has analyzed a small queue."""
    echo.enqueue_many([()] * 30)
    with closing(sqlite3.connect(url, isolation_level=None)) as connection:
        assert is_default_plan(connection)
        connection.executescript("CREATE TABLE orders (id); INSERT INTO orders VALUES (1); ANALYZE")
        assert not is_default_plan(connection)
        yield connection


@pytest.mark.parametrize("is_open", [False, True])
def test_statistics_of_the_queue_tables_are_discarded_by_every_connection(request, jobs, url, monkeypatch, is_open):
    monkeypatch.setattr(sqlite_connection, "FILE_CHECK_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(sqlite_connection, "MAINTENANCE_INTERVAL_SECONDS", 0)
    jobs.counts()
    application = request.getfixturevalue("application")
    if not is_open:
        jobs.close()
    for run in (jobs.database.read, jobs.database.write):
        assert run(lambda session: is_default_plan(session._connection))
    assert is_default_plan(application)
    assert query_value(url, "SELECT group_concat(tbl) FROM sqlite_stat1") == "orders"


def test_enqueue_on_the_application_connection_discards_them(echo, application):
    echo.using(connection=application, dedupe="key").enqueue()
    assert is_default_plan(application)


def test_read_succeeds_while_the_statistics_are_locked(url, application):
    application.execute("BEGIN IMMEDIATE")
    jobs = JobQueue(url, timeout=3600)
    assert jobs.counts()["ready"] == 30
    jobs.close()
