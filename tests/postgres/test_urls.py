"""The URL that an application already has is translated, or the error names the parameter."""

import traceback

import pydantic
import pytest
import sqlalchemy

from inproc_queue import ConfigError, JobQueue
from inproc_queue.store.postgres_url import parse_options, parse_url

PASSWORD = "hunter2"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("ssl=verify-full", {"sslmode": "verify-full"}),
        ("ssl=true", {"sslmode": "require"}),
        ("ssl=False", {"sslmode": "disable"}),
        ("sslmode=verify-full&ssl=true", {"sslmode": "verify-full"}),
        ("ssl=require&sslmode=disable", {"sslmode": "require"}),
        ("prepared_statement_cache_size=0&statement_cache_size=0&command_timeout=60", {}),
        ("pgbouncer=true&connection_limit=1&pool_timeout=0&schema=public", {}),
        ("timeout=30&database=shop", {"connect_timeout": "30", "dbname": "shop"}),
        ("host=a:5432&host=b:5433&host=c", {"host": "a,b,c", "port": "5432,5433,"}),
        ("host=a,b&port=1,2", {"host": "a,b", "port": "1,2"}),
        ("host=::1", {"host": "::1"}),
        ("host=/cloudsql/a:b:c", {"host": "/cloudsql/a:b:c"}),
        ("unix_sock=/cloudsql/a:b:c/.s.PGSQL.5433", {"host": "/cloudsql/a:b:c", "port": "5433"}),
        ("options=-c+search_path%3Da+-c+timezone%3DGMT+5", {"options": "-c search_path=a -c timezone=GMT+5"}),
        ("options=-c search_path=a", {"options": "-c search_path=a"}),
        ("password=a+b%26c%25&", {"password": "a+b&c%"}),
    ],
)
def test_parameters_are_translated(query, expected):
    assert parse_url(f"postgresql://?{query}").libpq_parameters == expected


def test_question_mark_in_the_password_does_not_start_the_query():
    parameters = parse_url("postgresql://user:a?b=c@host/shop?ssl=require").libpq_parameters
    assert (parameters["password"], parameters["sslmode"]) == ("a?b=c", "require")


def test_options_are_parsed_like_the_server_does():
    assert parse_options(r"-c Search_Path=a,\ b -crole=x --synchronous-commit=on -O") == {
        "search_path": "a, b",
        "role": "x",
        "synchronous_commit": "on",
    }


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        (f"user:{PASSWORD}@127.0.0.1/shop?pool_size=5", "'pool_size' is not supported"),
        (f"user:{PASSWORD}@127.0.0.1/shop?sslaccept=strict", "'sslaccept' is not supported; configure TLS"),
        ("127.0.0.1/shop?direct_tls=true", "'direct_tls' is not supported; configure TLS"),
        (f"127.0.0.1/shop?ssl={PASSWORD}", "'ssl' must be"),
        (f"127.0.0.1/shop?unix_sock={PASSWORD}", "'unix_sock' must"),
        ("127.0.0.1/shop?schema=a&search_path=b", "both 'schema' and 'search_path'"),
        (f"127.0.0.1/shop?password=a&{PASSWORD}=b", "parameter 2"),
        (f"127.0.0.1/shop?password=a&{PASSWORD}", "malformed"),
        (f"127.0.0.1/shop?password={PASSWORD}%ff", "malformed"),
        (f"127.0.0.1/shop?password={PASSWORD}%00", "malformed"),
        (f"user:1/a?{PASSWORD}=1&b@127.0.0.1/shop", "malformed"),
    ],
)
def test_error_names_the_parameter_and_never_the_password(suffix, expected):
    with pytest.raises(ConfigError, match=expected) as caught:
        _ = JobQueue(f"postgresql+asyncpg://{suffix}").database
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_tls_requirement_reaches_the_connection(postgres_url):
    with pytest.raises(ConfigError, match="does not support SSL"):
        JobQueue(f"{postgres_url}?ssl=require").counts()


def test_url_objects(create_app, create_user, sql):
    user, user_url = create_user()
    password = "a b+c@d/e?f%"
    sql(f"ALTER USER {user} PASSWORD '{password}'; CREATE SCHEMA jobs AUTHORIZATION {user}")
    query = {"options": "-c search_path=jobs", "ssl": "disable", "prepared_statement_cache_size": "0"}
    url = sqlalchemy.make_url(user_url).set(drivername="postgresql+asyncpg", password=password, query=query)
    url_text = url.render_as_string(hide_password=False)
    for url_form in (url, url_text, pydantic.PostgresDsn(url_text)):
        create_app(url_form).echo.enqueue()
    assert sql("SELECT count(*) FROM jobs.ipq_jobs") == [3]
    with pytest.raises(ConfigError, match="pass the URL object itself"):
        create_app(str(url)).echo.enqueue()


def test_sqlite_url_with_driver_parameters(create_app, tmp_path):
    path = tmp_path / "my é queue.db"
    url_object = sqlalchemy.URL.create("sqlite+aiosqlite", database=str(path), query={"timeout": "30"})
    for url in (f"sqlite+aiosqlite:///{path}?timeout=30&check_same_thread=False", url_object):
        create_app(url).echo.enqueue()
    assert create_app(path).jobs.counts()["ready"] == 2
