import itertools
import os
from contextlib import closing

import psycopg
import pytest

from inproc_queue.store import open_database, schema
from tests.postgres.app import App, Mark
from tests.postgres.hosts import Server
from tests.postgres.middlemen import PGBOUNCER, Network, Pooler


@pytest.fixture
def app(postgres_url):
    app = App(postgres_url)
    app.jobs.database.check()
    yield app
    app.jobs.close()


@pytest.fixture
def start(app, postgres_url, tmp_path):
    """Start a server on the named host. Keywords in capitals go to its environment."""
    servers = []

    def start(host, *flags, mode="async", url=postgres_url, wait=True, **environment):
        variables = {name: str(value) for name, value in environment.items()}
        servers.append(Server(tmp_path / host, url, ["--mode", mode, *flags], variables))
        if wait:
            servers[-1].wait_until_working(app.jobs)
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
        print(server.log)


@pytest.fixture
def new_mark(tmp_path):
    numbers = itertools.count()
    return lambda: Mark(tmp_path / f"mark-{next(numbers)}")


@pytest.fixture
def mark(new_mark):
    return new_mark()


@pytest.fixture
def network(cluster):
    with Network(cluster) as network:
        yield network


@pytest.fixture
def sql(postgres_url):
    """Run a statement on a connection of its own, and return the first column."""

    def sql(statement):
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return [row[0] for row in cursor] if cursor.description else None

    return sql


@pytest.fixture
def create_app():
    apps = []

    def create_app(url, **options):
        apps.append(App(url, **options))
        return apps[-1]

    yield create_app
    for app in apps:
        app.jobs.close()


@pytest.fixture
def url_ignoring_options(cluster, postgres_url):
    """A URL of a PgBouncer that accepts `options` and does not pass it to the server."""
    if PGBOUNCER is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is not installed")
    with Pooler(cluster, "ignore_startup_parameters = options") as pooler:
        yield pooler.url(postgres_url)


@pytest.fixture
def create_user(cluster, postgres_url, sql):
    """Return the name and URL of a new user who has no privileges on the tables and cannot create any."""
    sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC")

    def create_user(prefix="user"):
        name = f"{prefix}_{postgres_url.rpartition('/')[2]}"
        sql(f"CREATE USER {name} PASSWORD 'hunter2'")
        return name, postgres_url.replace("queue@", f"{name}:hunter2@")

    return create_user


@pytest.fixture
def create_format_1(monkeypatch):
    def create_format_1(url):
        with monkeypatch.context() as patch:
            patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
            with closing(open_database(url, timeout=10)) as database:
                database.check()
        schema.get_table_names.cache_clear()

    return create_format_1
