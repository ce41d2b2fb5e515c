"""A wrong URL, password or privilege names its cause, and never shows the password."""

import os
import socket
import subprocess
import sys
import traceback

import pytest

from inproc_queue import ConfigError, JobQueue, StorageError
from tests.postgres.app import App

SECRET = "hunter2"


@pytest.fixture
def login(cluster, postgres_url):
    """A URL for a new user, who may connect but create nothing."""
    database = postgres_url.rpartition("/")[2]
    cluster.execute(f"CREATE USER user_of_{database} PASSWORD '{SECRET}'")
    cluster.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC", database)
    return postgres_url.replace("queue@", f"user_of_{database}:{SECRET}@")


def refusal(url, kind=ConfigError):
    with pytest.raises(kind) as caught:
        JobQueue(url).counts()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize(
    "password", [f"p@{SECRET}", f"p/{SECRET}", f"1/{SECRET}", f"{SECRET}%zz", f"p@/{SECRET}", f"p@h/d?{SECRET}=1"]
)
def test_a_password_that_breaks_the_url(login, password):
    assert "percent-encode" in refusal(login.replace(SECRET, password))


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        (SECRET, f"{SECRET}x", "password authentication failed"),
        (f":{SECRET}", "", "no password supplied"),
        ("user_of_", "nobody_of_", "password authentication failed"),
        ("/test_", "/absent_", "does not exist"),
        ("127.0.0.1:", "127.0.0.1:x", "malformed"),
        ("postgresql:", "mysql:", "unknown kind of database"),
        ("postgresql://", "postgresql:/", "postgresql://"),
    ],
)
def test_a_wrong_part(login, right, wrong, cause):
    assert cause in refusal(login.replace(right, wrong))


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("colour=red", "parameter 'colour' is not supported"),
        ("sslmode=always", "invalid sslmode"),
        ("sslmode=require", "does not support SSL"),
        ("port=99999", "invalid port number"),
        ("service=absent", "not found"),
        ("connect_timeout=soon", "connect_timeout"),
        ("options=-csearch_path%3Dabsent", "no schema has been selected"),
        ("options=-cnonsense%3D1", "unrecognized configuration parameter"),
    ],
)
def test_a_wrong_parameter(login, query, cause):
    assert cause in refusal(f"{login}?{query}")


def test_a_password_as_a_parameter_is_not_shown(login):
    assert "authentication failed" in refusal(login.replace(f":{SECRET}", "") + f"?password={SECRET}x")


def test_a_server_that_is_not_there_is_an_outage(cluster, login):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "refused" in refusal(login.replace(str(cluster.port), str(closed.getsockname()[1])), StorageError)


def test_a_database_that_cannot_hold_all_text_is_refused(cluster):
    cluster.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    assert "encoded in LATIN1" in refusal(cluster.url("latin"))
    cluster.drop_database(cluster.url("latin"))


def test_the_privileges_that_a_user_needs(login, postgres_url, sql):
    assert "permission denied for schema public" in refusal(login)
    owner = JobQueue(postgres_url)
    owner.counts()
    owner.close()
    assert "permission denied for table" in refusal(login)

    user = login.split("//")[1].partition(":")[0]
    sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {user}")
    app = App(login.replace("postgresql:", "postgresql+psycopg:"))
    with app.jobs.running():
        assert app.echo.using(dedupe="key").enqueue(1).wait(20) == 1
    assert SECRET not in app.jobs.database.name + repr(app.jobs)
    app.jobs.close()


@pytest.mark.parametrize("command", ["run", "check", "status", "health"])
def test_commands_end_with_the_cause(login, command, pytestconfig):
    done = subprocess.run(
        [sys.executable, "-m", "inproc_queue", command, "tests.postgres.app:create()"],
        cwd=pytestconfig.rootpath,
        env={**os.environ, "INPROC_QUEUE_URL": login.replace(SECRET, f"{SECRET}x")},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 1
    assert "password authentication failed" in done.stdout
    assert SECRET not in done.stdout and "Traceback" not in done.stdout


def test_without_psycopg_the_error_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "inproc_queue.store.postgres", raising=False)
    assert "pip install 'psycopg[binary]>=3.2.1'" in refusal(f"postgresql://user:{SECRET}@127.0.0.1/app")
