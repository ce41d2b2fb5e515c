import os
from contextlib import ExitStack

import psycopg
import pytest

from tests.postgres.app import App
from tests.postgres.middlemen import PGBOUNCER, Pooler
from tests.support.waiting import reach, wait_until


@pytest.fixture
def pooled_url(cluster, postgres_url):
    if PGBOUNCER is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is not installed")
    with Pooler(cluster) as pooler:
        yield pooler.url(postgres_url)


@pytest.fixture
def app(pooled_url):
    app = App(pooled_url)
    yield app
    app.jobs.close()


def test_two_hosts_work_through_the_pooler(app, start, pooled_url, tmp_path, mark):
    servers = [start("a", url=pooled_url), start("b", url=pooled_url, mode="fork")]
    plain = app.echo.enqueue_many([(number,) for number in range(200)])
    limited = app.alone.enqueue_many([(number % 3, str(tmp_path)) for number in range(30)])
    mark.release()
    stepped = app.hold_then_step.using(delay=0.1).enqueue(mark.path)
    with psycopg.connect(pooled_url, prepare_threshold=None) as connection:
        last = app.dependencies.using(after=[plain[7], stepped, *limited], connection=connection).enqueue()
    assert last.wait(60)[:2] == [7, 1]
    assert [reach(job, "succeeded").attempts for job in plain] == [1] * 200
    for server in servers:
        server.stop()
        assert "ERROR" not in server.log


def test_the_poolers_sessions_are_left_as_they_were_found(app, start, pooled_url):
    server = start("a", url=pooled_url)
    app.echo.using(dedupe="key").enqueue().wait(20)
    server.stop()
    with ExitStack() as stack:
        for _ in range(3):  # Each open transaction keeps one of the pool's sessions.
            connection = stack.enter_context(psycopg.connect(pooled_url))
            leftovers = connection.execute(
                """SELECT pg_listening_channels()
                   UNION ALL SELECT name FROM pg_prepared_statements
                   UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
                   UNION ALL SELECT name FROM pg_settings
                             WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')"""
            )
            assert leftovers.fetchall() == []


def test_work_resumes_when_the_poolers_own_connections_are_cut(app, start, pooled_url, sql, mark):
    start("a", url=pooled_url)
    job = app.hold.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    sql(
        """SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity
           WHERE datname = current_database() AND pid <> pg_backend_pid()"""
    )
    mark.release()
    wait_until(lambda: sql("SELECT state FROM ipq_jobs") == ["succeeded"])
    assert job.refresh().attempts == 1
