"""The kinds of connection that an app may lend, each reduced to a function that sends one statement."""

import sqlite3
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Any

from ..errors import ConfigError

Result = tuple[int, Any]
Send = Callable[[str, Any], Result]
AsyncSend = Callable[[str, Any], Awaitable[Result]]


def is_async(connection: object) -> bool:
    return _is(connection, "psycopg", "AsyncConnection") or _is(
        connection, "sqlalchemy.ext.asyncio", "AsyncConnection", "AsyncSession", "async_scoped_session"
    )


def adapt(connection: Any) -> tuple[str, Send]:
    """The kind of database, as SQLAlchemy names it, and the way to it."""
    if isinstance(connection, sqlite3.Connection):
        return "sqlite", partial(_on_sqlite, connection)
    if _is(connection, "psycopg", "Connection"):
        return "postgresql", partial(_on_psycopg, connection)
    if _is(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        return adapt(connection.connection())
    if _is(connection, "sqlalchemy.engine", "Connection"):
        return connection.dialect.name, partial(_on_sqlalchemy, connection)
    if is_async(connection):
        raise ConfigError("an async connection needs `await task.using(connection=...).aenqueue(...)`")
    raise ConfigError(
        "connection= takes a sqlite3 or psycopg connection, or a SQLAlchemy connection or session, "
        f"not {type(connection).__module__}.{type(connection).__name__}"
    )


async def adapt_async(connection: Any) -> tuple[str, AsyncSend]:
    if _is(connection, "psycopg", "AsyncConnection"):
        return "postgresql", partial(_on_async_psycopg, connection)
    if not _is(connection, "sqlalchemy.ext.asyncio", "AsyncConnection"):
        connection = await connection.connection()
    return connection.dialect.name, partial(connection.run_sync, _on_sqlalchemy)


def _is(value: object, module: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the app does not use."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


def _on_sqlite(connection: sqlite3.Connection, sql: str, values: Any) -> Result:
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        row = cursor.execute(sql, values).fetchone()
        return cursor.rowcount, row and row[0]


def _on_psycopg(connection: Any, sql: str, values: None) -> Result:
    with connection.cursor(row_factory=sys.modules["psycopg.rows"].scalar_row) as cursor:
        cursor.execute(sql, prepare=False)
        return cursor.rowcount, cursor.fetchone() if _selects(sql) else None


async def _on_async_psycopg(connection: Any, sql: str, values: None) -> Result:
    async with connection.cursor(row_factory=sys.modules["psycopg.rows"].scalar_row) as cursor:
        await cursor.execute(sql, prepare=False)
        return cursor.rowcount, await cursor.fetchone() if _selects(sql) else None


def _selects(sql: str) -> bool:
    """In pipeline mode a cursor cannot tell before it is fetched from. Every WITH of ours ends in a SELECT."""
    return sql.lstrip().startswith(("SELECT", "WITH"))


def _on_sqlalchemy(connection: Any, sql: str, values: Any) -> Result:
    result = connection.exec_driver_sql(sql, values, execution_options={"no_parameters": values is None})
    return result.rowcount, result.scalar() if result.returns_rows else None
