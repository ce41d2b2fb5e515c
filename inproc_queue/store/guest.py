"""Enqueueing on the app's own connection, inside its transaction."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..errors import ConfigError
from . import enqueue, guest_drivers, postgres_external, schema, sqlite_statistics
from .database import Database
from .dialects import POSTGRES, SQLITE
from .durable_enqueue import ROW_OVERHEAD_BYTES
from .guest_drivers import Result, Send
from .records import Draft
from .session import Session, Values
from .sqlite import SQLite
from .sqlite_external import get_guard

# A row that the app's transaction locked would hold up workers until it ends.
_POSTGRES_WITHOUT_LOCKS = dataclasses.replace(POSTGRES, for_update="")


class _Guest(Session):
    def __init__(self, database: Database, send: Send) -> None:
        super().__init__(database.now)
        self.dialect = SQLITE if isinstance(database, SQLite) else _POSTGRES_WITHOUT_LOCKS
        self._send = send

    def run(self, sql: str, values: Values = ()) -> Result:
        if self.dialect is SQLITE:
            return self._send(sql, values)
        from psycopg.sql import quote

        # Bound here, so that the app's driver and its placeholders do not matter.
        return self._send(sql % tuple(map(quote, values)), None)


def store(database: Database, connection: Any, drafts: Sequence[Draft]) -> None:
    _store(database, *guest_drivers.adapt(connection), drafts)


async def astore(database: Database, connection: Any, drafts: Sequence[Draft]) -> None:
    if not guest_drivers.is_async(connection):
        return store(database, connection, drafts)  # It may be tied to this thread.
    from .guest_relay import relay  # It imports asyncio, which a WSGI app never pays for.

    kind, execute = await guest_drivers.adapt_async(connection)
    await relay(lambda send: _store(database, kind, send, drafts), execute)


def _store(database: Database, kind: str, send: Send, drafts: Sequence[Draft]) -> None:
    guest = _Guest(database, send)
    if isinstance(database, SQLite) and kind == "sqlite":
        _store_in_sqlite(database, guest, drafts)
    elif not isinstance(database, SQLite) and kind == "postgresql":
        postgres_external.store_jobs(database, guest, drafts)
    else:
        raise _elsewhere(database)


def _store_in_sqlite(database: SQLite, guest: Session, drafts: Sequence[Draft]) -> None:
    # Before any read: a transaction that has read cannot wait for the write lock, and fails at once if it is taken.
    # This also makes sqlite3 begin its implicit transaction, which SAVEPOINT does not.
    try:
        guest.execute(SQLITE.lock)
    except Exception as error:  # Of whichever driver.
        if "no such table" not in str(error):
            raise
    path = guest.value("SELECT file FROM pragma_database_list WHERE name = 'main'")
    if path != database.name and not (path and _is_same_file(path, database.name)):
        raise _elsewhere(database)
    get_guard(database).prepare_enqueue(database, guest, sum(len(draft.args) + ROW_OVERHEAD_BYTES for draft in drafts))
    # Our own connection could not create the tables while the app's transaction holds the write lock.
    if not database.checked and schema.is_outdated(guest, database.name, create=True):
        with _savepoint(guest):  # In autocommit mode, each statement of a migration would commit alone.
            # Take the write lock before `migrate` reads the version. `ipq_schema` may not exist yet.
            guest.execute("CREATE VIEW ipq_migration_lock AS SELECT 1")
            guest.execute("DROP VIEW ipq_migration_lock")
            schema.migrate(guest)
        guest.execute(SQLITE.lock)
    if enqueue.is_one_statement(drafts, SQLITE):
        enqueue.insert(guest, drafts)
    else:
        with _savepoint(guest):
            guest.execute(SQLITE.lock)  # In autocommit mode the transaction has begun only now.
            if sqlite_statistics.has_statistics(guest):
                sqlite_statistics.delete_statistics(guest)
            enqueue.store(guest, drafts)
    database.bell.ring_after_commit(guest)


def _is_same_file(first_path: str, second_path: str) -> bool:
    return os.path.exists(first_path) and os.path.exists(second_path) and os.path.samefile(first_path, second_path)


@contextmanager
def _savepoint(session: Session) -> Iterator[None]:
    session.execute("SAVEPOINT ipq_enqueue")
    try:
        yield
    except Exception:
        session.execute("ROLLBACK TO ipq_enqueue")
        session.execute("RELEASE ipq_enqueue")
        raise
    session.execute("RELEASE ipq_enqueue")


def _elsewhere(database: Database) -> ConfigError:
    return ConfigError(f"the connection is not to the queue's database, {database.name}")
