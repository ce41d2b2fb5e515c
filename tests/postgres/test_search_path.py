"""One schema holds a queue's tables and identifies its lock, whatever the search path."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import psycopg
import pytest

from inproc_queue import ConfigError, StorageError
from inproc_queue.store import transfer

QUEUE_SCHEMAS = "SELECT schemaname FROM pg_tables WHERE tablename = 'ipq_jobs' ORDER BY 1"


def add_search_path(url, search_path):
    return f"{url}?options={quote(f'-csearch_path={search_path}')}"


@pytest.mark.parametrize(("new_schema", "search_path"), [("jobs", "jobs,public"), ("queue", '"$user",PUBLIC')])
def test_queue_in_a_later_schema_keeps_its_jobs_and_its_lock(
    app, create_app, postgres_url, sql, new_schema, search_path
):
    job = app.echo.using(dedupe="key").enqueue()
    sql(f"CREATE SCHEMA {new_schema}")
    other = create_app(add_search_path(postgres_url, search_path), timeout=0.3)
    assert other.echo.using(dedupe="key").enqueue().id == job.id

    def enqueue_while_locked(tx):
        with pytest.raises(StorageError, match="held a lock"):
            other.echo.using(dedupe="second key").enqueue()

    app.jobs.database.transact(enqueue_while_locked)
    assert sql(QUEUE_SCHEMAS) == ["public"]


def test_running_process_keeps_its_schema_when_an_earlier_one_gets_a_queue(create_app, postgres_url, sql):
    app = create_app(add_search_path(postgres_url, "jobs,public"))
    app.echo.enqueue()
    sql("CREATE SCHEMA jobs")
    create_app(add_search_path(postgres_url, "jobs")).jobs.counts()
    app.echo.enqueue()
    app.jobs.close()
    app.echo.enqueue()
    assert sql("SELECT count(*) FROM public.ipq_jobs") == [3]


def test_upgrade_creates_tables_in_the_schema_of_the_queue(create_app, create_format_1, postgres_url, sql):
    create_format_1(postgres_url)
    sql("CREATE SCHEMA jobs")
    create_app(add_search_path(postgres_url, "jobs,public")).echo.enqueue()
    assert sql("SELECT DISTINCT schemaname FROM pg_tables WHERE tablename LIKE 'ipq%'") == ["public"]


def test_concurrent_first_use_with_overlapping_paths_selects_one_schema(create_app, postgres_url, sql):
    sql("CREATE SCHEMA jobs")
    apps = [create_app(add_search_path(postgres_url, path)) for path in ("jobs,public", "public,jobs") * 2]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda app: app.echo.enqueue(), apps))
    assert len(sql(QUEUE_SCHEMAS)) == 1
    assert apps[0].jobs.counts()["ready"] == 4


def test_external_connection_may_have_a_different_search_path(app, postgres_url, sql):
    sql("CREATE SCHEMA tenant")
    with psycopg.connect(add_search_path(postgres_url, "tenant,public")) as connection:
        job = app.echo.using(connection=connection, dedupe="key").enqueue(1)
    with app.jobs.running():
        assert job.wait(20) == 1
    with psycopg.connect(add_search_path(postgres_url, "tenant")) as connection:
        with pytest.raises(ConfigError, match="search_path"):
            app.echo.using(connection=connection).enqueue()
        connection.execute("SELECT 1")  # The transaction has not been aborted.


def test_copy_between_schemas(app, create_app, postgres_url, sql):
    job = app.echo.enqueue()
    sql("CREATE SCHEMA jobs")
    same_queue = create_app(add_search_path(postgres_url, "jobs,public")).jobs
    with pytest.raises(ConfigError, match="same queue"):
        transfer.copy(app.jobs.database, same_queue.database, lambda *_: None)
    transfer.copy(app.jobs.database, create_app(f"{postgres_url}?schema=jobs").jobs.database, lambda *_: None)
    assert sql("SELECT id FROM jobs.ipq_jobs") == [job.id]


def test_schema_without_usage_is_not_replaced_by_a_second_queue(create_app, create_user, postgres_url, sql):
    user, user_url = create_user()
    sql(f"CREATE SCHEMA jobs; GRANT CREATE ON SCHEMA public TO {user}")
    create_app(add_search_path(postgres_url, "jobs")).jobs.counts()
    with pytest.raises(ConfigError, match=f"schema jobs.*grant USAGE on it to {user}"):
        create_app(add_search_path(user_url, "jobs,public")).echo.enqueue()
    assert sql(QUEUE_SCHEMAS) == ["jobs"]


def test_pooled_and_direct_connections_use_the_schema_in_options(create_app, postgres_url, url_ignoring_options, sql):
    sql("CREATE SCHEMA jobs")
    job = create_app(add_search_path(url_ignoring_options, "jobs")).echo.using(dedupe="key").enqueue()
    assert create_app(add_search_path(postgres_url, "jobs")).echo.using(dedupe="key").enqueue().id == job.id
    assert sql(QUEUE_SCHEMAS) == ["jobs"]


def test_queue_created_while_options_was_ignored_is_not_abandoned(app, create_app, url_ignoring_options, sql):
    sql("CREATE SCHEMA jobs")
    with pytest.raises(ConfigError, match=r"pooler ignores `options`.*schema public contains one"):
        create_app(add_search_path(url_ignoring_options, "jobs")).echo.enqueue()
    assert sql(QUEUE_SCHEMAS) == ["public"]
    create_app(f"{url_ignoring_options}?schema=jobs").echo.enqueue()
    assert sql("SELECT count(*) FROM jobs.ipq_jobs") == [1]


def test_schema_name_with_special_characters(create_app, postgres_url, url_ignoring_options, sql):
    name = """My "jobs", 100%s \\ 'é' :now]"""
    sql('CREATE SCHEMA "{}"'.format(name.replace('"', '""')))
    for url in (url_ignoring_options, postgres_url):
        app = create_app(f"{url}?schema={quote(name)}")
        app.echo.enqueue()
        app.echo.using(dedupe="key").enqueue()
    assert app.jobs.counts()["ready"] == 3
    assert sql(QUEUE_SCHEMAS) == [name]
