"""The PostgreSQL database: its connections, its clock and its errors.

Only a direct connection keeps state in its session. Behind a pooler, nothing is prepared and the settings travel
with each statement, so transaction mode works.
"""

import math
import select
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.pq import TransactionStatus

from .. import native
from ..errors import ConfigError
from . import postgres_checks, postgres_migration, run_folders, schema
from .database import Connection, Database
from .dialects import POSTGRES
from .postgres_link import Address, Link, NotifyBell
from .postgres_search_path import SchemaResolver
from .postgres_settings import READ_COMMITTED, build_set_statement, build_settings, quote_literal
from .session import PREPARE, Session, Values

R = TypeVar("R")

CLOCK_CHECK_INTERVAL = 10.0
SETTINGS_INTERVAL = 10.0
"""How soon a session follows a server that has been reloaded with a stricter `synchronous_commit`."""

# The settings in `options` that affect the queue, apart from search_path. A pooler may have ignored them.
_REAPPLIED_OPTIONS = ("role", "synchronous_commit")


class Postgres(Database):
    writer_count = 2

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        self.address = Address(url, timeout)
        self.name = self.address.name
        self.bell = NotifyBell(self.address)
        self.identity = ""
        self.schema_name: str | None = None
        """Resolved by the first connection. Every later one uses it, even if the search path then differs."""
        self._lead = time.time() - time.monotonic()
        self._clock_checked = (-CLOCK_CHECK_INTERVAL, 0.0)
        super().__init__(url, timeout, create)

    def now(self) -> float:
        """The server's clock, carried forward by the monotonic one: this host's time of day plays no part."""
        return time.monotonic() + self._lead + self.clock_offset

    def check_clock(self, connection: Connection) -> None:
        sent, wall = time.monotonic(), time.time()
        # The wall clock shows that the host has slept, which the monotonic one does not count.
        if max(sent - self._clock_checked[0], wall - self._clock_checked[1]) >= CLOCK_CHECK_INTERVAL:
            server = float(connection.run("SELECT extract(epoch FROM clock_timestamp())")[1])
            self._lead = min(max(self._lead, server - time.monotonic()), server - sent)
            self._clock_checked = (sent, wall)

    def run_folder(self) -> Path:
        if not self.identity:
            self.check()
        return run_folders.provide(self.identity)

    def get_runtime_directory(self) -> Path:
        if not self.identity:
            self.check()
        return run_folders.get_path(self.identity)

    def check_permissions(self) -> None:
        run_folders.check_permissions(None)
        run_folders.check_permissions(native.blocking(self._check_privileges))

    def find_problems(self) -> list[str]:
        def find_errors(session: Session) -> list[str | None]:
            return [
                postgres_checks.find_read_only_error(session),
                postgres_checks.find_row_security_error(session),
                postgres_checks.find_lock_wait_error(session, self.timeout),
                postgres_checks.find_replication_wait_error(session),
            ]

        return [f"{self.name}: {error}" for error in self.read(find_errors) if error]

    def connection(self) -> Connection:
        return PostgresConnection(self)

    def _check_privileges(self) -> str | None:
        """Return the database's identity, or None if it has no tables yet."""

        def check_tables(session: Session) -> str | None:
            if error := postgres_checks.find_worker_error(session):
                raise ConfigError(f"cannot use {self.name}: {error}")
            schema.is_outdated(session, self.name, create=True)  # Raises if the format is too new.
            return schema.identity(session) if schema.version(session) else None

        with closing(PostgresConnection(self, migrates=False)) as connection:
            return connection.perform(partial(check_tables, connection), locked=False, synced=None)


class PostgresConnection(Connection):
    dialect = POSTGRES

    def __init__(self, database: Postgres, *, migrates: bool = True) -> None:
        super().__init__(database.now)
        self._database = database
        self._migrates = migrates
        self._link: Link | None = None
        self._schema_name: str | None = None
        self._preamble = ""
        """The settings for a transaction, until the session has them."""
        self._prepares = False
        self._configure_at = 0.0

    def perform(self, work: Callable[[], R], *, locked: bool, synced: bool | None) -> R:
        # Every commit is synced here: a claim lost in a crash of the server would rerun a job that still runs.
        address, is_reused, is_work_started = self._database.address, self._link is not None, False
        try:
            link = self._ensure_open()
            self._database.check_clock(self)
            if time.monotonic() >= self._configure_at:
                self._configure(writes=synced is not None)
            is_work_started = True
            while True:
                try:
                    result = self.run_transaction(work) if locked else work()
                    break
                except psycopg.errors.DeadlockDetected:
                    continue
            if not (address.selects_writable_host and is_reused and synced is None and link.is_read_only):
                return result
            # After a switchover, the former primary no longer has the latest rows.
        except psycopg.Error as error:
            is_lost = self._link is not None and self._link.is_lost_after(error)
            is_closed_before_work = not is_work_started and self._link is not None and self._link.closed
            if not (is_reused and (is_closed_before_work or isinstance(error, psycopg.errors.ReadOnlySqlTransaction))):
                self.close()
                raise address.explain(error, is_outcome_unknown=is_lost) from None
        # Nothing was written, and a new connection may reach a working server. It is not reused, so this recurses once.
        self.close()
        return self.perform(work, locked=locked, synced=synced)

    def run(self, sql: str, values: Values = ()) -> tuple[int, Any]:
        assert self._link
        if self._prepares and PREPARE in sql:
            cursor = self._link.execute_prepared(sql.encode(), values)
        else:
            begins = self._link.pgconn.transaction_status == TransactionStatus.IDLE and not sql.startswith("NOTIFY")
            cursor = self._link.execute((self._preamble + sql if begins else sql).encode(), values)
            while cursor.nextset():
                pass
        row = cursor.fetchone() if cursor.rownumber is not None else None
        return cursor.rowcount, row and row[0]

    def close(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    __del__ = close

    def use_schema(self, schema_name: str | None) -> None:
        """Make `schema_name` the whole search path of the following statements. None leaves the session's own."""
        self._schema_name = schema_name
        self._preamble = self._build_preamble(writes=False)

    def _ensure_open(self) -> Link:
        if self._link and self._link.pgconn.transaction_status == TransactionStatus.IDLE:
            poller = select.poll()
            poller.register(self._link.fileno(), select.POLLIN)
            if not poller.poll(0):  # An idle connection has something to read only if the server has left.
                return self._link
        self.close()
        database = self._database
        self._link = database.address.connect()
        self._prepares, self._configure_at = False, 0.0
        try:
            self.use_schema(database.schema_name)
            if self._schema_name is None:
                self._open_schema()
        except BaseException:
            self.close()
            raise
        return self._link

    def _open_schema(self) -> None:
        database = self._database
        resolver = SchemaResolver(self, database.address)
        if self._migrates:
            schema_name = postgres_migration.migrate(self, database, resolver)
            database.identity = schema.identity(self)
            database.schema_name, database.checked = schema_name, True
        else:
            self.use_schema(resolver.resolve_schema())

    def _configure(self, *, writes: bool) -> None:
        """A connection serves either reads or writes for all its life."""
        assert self._link
        if self._link.is_direct:
            settings = self._build_settings(writes=writes) | {"default_transaction_isolation": "'read committed'"}
            statement = build_set_statement(settings, is_local=False)
            self._link.execute(f"{READ_COMMITTED}RESET synchronous_commit; {statement}".encode())
        self._preamble = "" if self._link.is_direct else self._build_preamble(writes=writes)
        self._prepares = self._link.is_direct and writes  # Only a writer's settings make a plan safe to keep.
        self._configure_at = time.monotonic() + SETTINGS_INTERVAL if self._prepares else math.inf

    def _build_settings(self, *, writes: bool) -> dict[str, str]:
        assert self._link
        return build_settings(self._database.timeout, self._schema_name, self._link.info.server_version, writes=writes)

    def _build_preamble(self, *, writes: bool) -> str:
        option_settings = self._database.address.option_settings
        options = {name: quote_literal(value) for name, value in option_settings.items() if name in _REAPPLIED_OPTIONS}
        return (
            READ_COMMITTED
            + build_set_statement(options, is_local=True)
            + build_set_statement(self._build_settings(writes=writes), is_local=True)
        )

    def run_transaction(self, work: Callable[[], R]) -> R:
        """Run `work` in a transaction that holds the queue's lock."""
        assert self._link
        try:
            self._link.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._preamble}{POSTGRES.lock}".encode())
            result = work()
            self._link.commit()
            return result
        except Exception:
            if self._link.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                self._link.rollback()
            raise
        except BaseException:
            self.close()
            raise
