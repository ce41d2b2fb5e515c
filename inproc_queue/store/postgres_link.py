"""Reaching a PostgreSQL server: its address, calls that end in bounded time, and LISTEN/NOTIFY."""

import math
import os
import re
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from .. import native
from ..errors import ConfigError, ConnectionLost, DuplicateKey, QueueError, StorageError
from .bell import Bell, Receiver
from .postgres_settings import READ_COMMITTED
from .postgres_url import parse_options, parse_url
from .session import Session, Values

# libpq reports a refused login as text alone, without a SQLSTATE.
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|does not exist|no pg_hba\.conf entry|permission denied"
    r"|not permitted to log in|no such (database|user)|invalid (\w+ )*value|does not support SSL"
    r"|bad value for|unrecognized configuration parameter|unsupported startup parameter"
    r"|invalid port number|definition of service|service file .* not found|channel binding required"
)
_WRONG_SETUP = (psycopg.errors.InsufficientPrivilege, psycopg.errors.InvalidSchemaName)


class Link(psycopg.Connection[tuple[Any, ...]]):
    """A connection that gives up on a server which is connected but never answers."""

    patience = math.inf
    is_direct = False
    """No pooler stands in between, so the session is this connection's alone."""

    def execute_prepared(self, sql: bytes, values: Values) -> psycopg.Cursor[tuple[Any, ...]]:
        self.prepare_threshold = 0  # Only meanwhile, or psycopg would keep the text of the last hundred statements.
        try:
            return psycopg.Cursor(self).execute(sql, values)
        finally:
            self.prepare_threshold = None

    @property
    def is_read_only(self) -> bool:
        """As of the last response. PostgreSQL reports this setting from version 14."""
        return self.pgconn.parameter_status(b"default_transaction_read_only") == b"on"

    def is_lost_after(self, error: psycopg.Error) -> bool:
        """Return whether `error` is a disconnection or a response timeout, as opposed to a rejected statement."""
        has_no_response = self.pgconn.transaction_status in (TransactionStatus.ACTIVE, TransactionStatus.UNKNOWN)
        return has_no_response or error.diag.severity_nonlocalized in ("FATAL", "PANIC")

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._bounded(gen), *args, **kwargs)

    def _bounded(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        deadline = time.monotonic() + self.patience
        try:
            wanted = next(steps)
            while (ready := (yield wanted)) or time.monotonic() < deadline:
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value
        raise psycopg.OperationalError(f"the server did not answer within {self.patience:g} s")


class Address:
    def __init__(self, url: str, timeout: float) -> None:
        self._timeout = timeout
        parsed_url = parse_url(url)
        given: dict[str, Any] = parsed_url.libpq_parameters
        self.url_search_path = parsed_url.search_path
        self.option_settings = parse_options(given.get("options", os.environ.get("PGOPTIONS", "")))
        """The server settings in `options`, which a pooler may ignore."""
        user, port = given.get("user"), given.get("port")
        self.name = "postgresql://{}{}{}/{}".format(
            f"{user}@" if user else "",
            given.get("host", ""),
            f":{port}" if port else "",
            given.get("dbname", ""),
        )
        self._settings = {
            "application_name": "inproc-queue",
            "connect_timeout": math.ceil(timeout / 2),
            "keepalives_idle": 10,
            "keepalives_interval": 5,
            "keepalives_count": 3,
            **given,
            "client_encoding": "UTF8",
        }
        hosts = given.get("host", os.environ.get("PGHOST", "")) + given.get("hostaddr", "")
        session_type = given.get("target_session_attrs", os.environ.get("PGTARGETSESSIONATTRS", "any"))
        self.selects_writable_host = "," in hosts and session_type in ("any", "prefer-standby", "read-write")
        if self.selects_writable_host:  # Also for reads, which must see every committed write.
            self._settings["target_session_attrs"] = "read-write"

    def connect(self) -> Link:
        link = Link.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.ClientCursor, **self._settings
        )
        link.patience = self._timeout + 2
        try:
            # In any other encoding, one job's error or result could make a worker's writes fail for ever.
            if (encoding := link.info.parameter_status("server_encoding")) != "UTF8":
                raise ConfigError(
                    f"{self.name} is encoded in {encoding}; the queue needs a database made with "
                    "CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0"
                )
            # A pooler makes up the pid that it gives at login.
            cursor = link.execute(f"{READ_COMMITTED}SELECT pg_backend_pid()")
            cursor.nextset()
            link.is_direct = cursor.fetchone() == (link.info.backend_pid,)
            if link.is_direct and link.info.server_version >= 140000:
                link.execute("SET idle_session_timeout = 0")
        except BaseException:
            link.close()
            raise
        return link

    def explain(self, error: psycopg.Error, *, is_outcome_unknown: bool = False) -> QueueError:
        cause = error.diag.message_primary or " ".join(str(error).split())
        if isinstance(error, psycopg.errors.LockNotAvailable):
            cause = (
                f"another session has held a lock on the queue for {self._timeout:g} s; "
                "look in pg_stat_activity for a transaction that was left open"
            )
        elif isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            cause += "; the server is a standby, or default_transaction_read_only is on"
        elif self._settings.get("password") == "***" and "authentication failed" in cause:
            cause += "; str() has masked the password of a SQLAlchemy URL, so pass the URL object itself"
        message = f"cannot use {self.name}: {cause}"
        if is_outcome_unknown:
            return ConnectionLost(message)
        if isinstance(error, psycopg.errors.UniqueViolation):
            return DuplicateKey(message)
        if isinstance(error, _WRONG_SETUP) or (error.sqlstate is None and _REFUSED_LOGIN.search(cause)):
            return ConfigError(message)
        return StorageError(message)


class NotifyReceiver(Receiver):
    def __init__(self, address: Address, sender: str) -> None:
        self._sender = sender
        self._link = native.blocking(address.connect)
        try:
            native.blocking(self._listen)
        except BaseException:
            self._link.close()
            raise

    def _listen(self) -> None:
        # A pooler would lend the listening session to other clients, whose drivers would pile up our notifications.
        if self._link.is_direct:
            self._link.execute("LISTEN inproc_queue")

    def fileno(self) -> int:
        return self._link.fileno()

    def receive(self) -> str:
        self._link.pgconn.consume_input()
        messages = (note.extra.decode().partition(" ") for note in iter(self._link.pgconn.notifies, None))
        return "".join(topics for topics, _, sender in messages if sender != self._sender)

    def close(self) -> None:
        self._link.close()

    def abandon(self) -> None:
        """Drop a forked child's copy of the socket, without saying goodbye in the parent's name."""
        if not self._link.closed:
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), self.fileno(), inheritable=False)


class NotifyBell(Bell):
    def __init__(self, address: Address) -> None:
        self._address = address
        self._receiver: NotifyReceiver | None = None
        super().__init__()

    def forget(self) -> None:
        super().forget()
        self._sender = os.urandom(8).hex()
        if self._receiver:
            self._receiver.abandon()

    def open_receiver(self) -> Receiver:
        self._receiver = NotifyReceiver(self._address, self._sender)
        return self._receiver

    def ring_after_commit(self, guest: Session) -> None:
        guest.execute("NOTIFY inproc_queue, :message", message=guest.topics)

    def send(self, session: Session, topics: str) -> None:
        # Apart from the write itself, since commits that carry a NOTIFY cannot share a sync with others.
        with suppress(psycopg.Error):
            session.execute("NOTIFY inproc_queue, :message", message=f"{topics} {self._sender}")
