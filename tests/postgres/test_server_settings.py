"""The queue works whatever defaults the server, database or role has, or its error names the setting."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from inproc_queue import ConfigError, StorageError
from inproc_queue.store.session import Session
from tests.support.waiting import reach, wait_until

UNUSUAL_SETTINGS = {
    "default_transaction_isolation": "serializable",
    "default_transaction_deferrable": "on",
    "extra_float_digits": "-10",
    "standard_conforming_strings": "off",
    "backslash_quote": "off",
    "bytea_output": "escape",
    "DateStyle": "German",
    "TimeZone": "Asia/Kathmandu",
    "client_encoding": "LATIN1",
    "client_min_messages": "debug5",
    "row_security": "off",
    "transform_null_equals": "on",
    "array_nulls": "off",
    "quote_all_identifiers": "on",
}
TEXT = "a\\b 'c' \\' %s \\u0041 é 日本"


@pytest.fixture(params=["direct", "pooled"])
def queue_url(request):
    return request.getfixturevalue("postgres_url" if request.param == "direct" else "url_ignoring_options")


@pytest.fixture
def set_default(cluster, postgres_url):
    def set_default(**settings):
        database_name = postgres_url.rpartition("/")[2]
        cluster.execute("; ".join(f"ALTER DATABASE {database_name} SET {k} = '{v}'" for k, v in settings.items()))

    return set_default


def test_jobs_run_with_unusual_settings(create_app, set_default, queue_url, postgres_url):
    set_default(**UNUSUAL_SETTINGS)
    app = create_app(queue_url)
    first_job = app.echo.enqueue(TEXT)
    assert first_job.created_at == app.jobs.get(first_job.id).created_at
    jobs = [first_job, *app.echo.using(dedupe=TEXT, delay=0.01).enqueue_many([(TEXT,)] * 2)]
    with psycopg.connect(postgres_url, client_encoding="UTF8") as connection:
        jobs.append(app.echo.using(connection=connection).enqueue(TEXT))
        jobs.append(app.echo.using(connection=connection, after=[first_job]).enqueue(TEXT))
    app.jobs.schedules.set("frequent", app.whoami, every=0.05, max_runs=2)
    with app.jobs.running():
        assert [job.wait(20) for job in jobs] == [TEXT] * 5
        wait_until(lambda: app.jobs.counts(task=app.whoami)["succeeded"] == 2)
    assert app.jobs.database.read(Session.value, "SELECT CAST(NULL AS int) = :missing", missing=None) is None
    assert app.jobs.database.find_problems() == []


@pytest.mark.parametrize("isolation_level", ["serializable", "repeatable read"])
def test_concurrent_writes_do_not_raise_serialization_failures(
    create_app, set_default, queue_url, postgres_url, sql, isolation_level
):
    set_default(default_transaction_isolation=isolation_level)
    app = create_app(queue_url)
    app.echo.enqueue()
    update = "UPDATE ipq_jobs SET attempts = attempts + 1"
    with ThreadPoolExecutor(1) as executor, psycopg.connect(postgres_url) as connection:
        connection.execute(update)
        future = executor.submit(app.jobs.database.write, Session.execute, update)
        wait_until(lambda: sql("SELECT pid FROM pg_locks WHERE NOT granted"))
        connection.commit()
        assert future.result() == 1
    assert sql("SELECT attempts FROM ipq_jobs") == [2]


def test_short_statement_timeout_does_not_cancel_statements(create_app, set_default, queue_url):
    set_default(statement_timeout="200ms")
    database = create_app(queue_url).jobs.database
    assert database.write(Session.value, "SELECT 1 FROM pg_sleep(0.3)") == 1


def test_idle_session_timeout_does_not_close_connections(create_app, set_default, postgres_url, sql):
    set_default(idle_session_timeout="200ms")
    database = create_app(postgres_url).jobs.database
    backend_pid = database.read(Session.value, "SELECT pg_backend_pid()")
    sql("SELECT pg_sleep(0.3)")
    assert database.read(Session.value, "SELECT pg_backend_pid()") == backend_pid


def test_transaction_timeout_does_not_end_transactions(create_app, set_default, queue_url, sql):
    if int(sql("SHOW server_version_num")[0]) < 170000:
        pytest.skip("transaction_timeout exists from PostgreSQL 17")
    set_default(transaction_timeout="200ms")
    assert create_app(queue_url).jobs.database.transact(Session.value, "SELECT 1 FROM pg_sleep(0.3)") == 1


def test_read_only_default_is_named_and_allows_reads(app, create_app, set_default, queue_url):
    job = app.echo.enqueue()
    set_default(default_transaction_read_only="on")
    read_only_app = create_app(queue_url)
    reach(read_only_app.jobs.get(job.id), "ready")
    with pytest.raises(StorageError, match="default_transaction_read_only"):
        read_only_app.echo.enqueue()
    with pytest.raises(ConfigError, match="default_transaction_read_only"):
        read_only_app.jobs.database.check_permissions()
    [problem] = read_only_app.jobs.database.find_problems()
    assert "default_transaction_read_only" in problem


def test_options_that_the_pooler_ignores_are_applied(create_app, create_user, url_ignoring_options, sql):
    user, _ = create_user()
    sql(f"CREATE SCHEMA AUTHORIZATION {user}")
    url = f"{url_ignoring_options}?options=-c%20role%3D{user}%20--synchronous-commit%3Dremote_apply"
    database = create_app(url).jobs.database
    assert database.write(Session.value, "SHOW synchronous_commit") == "remote_apply"
    assert sql("SELECT DISTINCT schemaname || tableowner FROM pg_tables WHERE tablename LIKE 'ipq%'") == [user * 2]
