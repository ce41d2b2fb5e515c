"""Copying a whole queue from one database to another. It follows the schema, whatever tables that has."""

from collections.abc import Callable

import msgspec

from ..errors import ConfigError
from . import processes, schema
from .database import Database
from .dialects import POSTGRES, SQLITE
from .session import Session

ROWS_AT_ONCE = 2000
CHARACTERS_AT_ONCE = 16 << 20
# These describe the database itself, or who is connected to it.
NOT_COPIED = ("ipq_schema", "ipq_followers")
# Fractions travel as text with digits to spare: SQLite's JSON keeps only 15, and may misread the shortest form.
_ALL_DIGITS = {
    SQLITE: "CASE WHEN {0} IS NOT NULL THEN printf('%!.18e', {0}) END",
    POSTGRES: "to_char({0}, '9.999999999999999999EEEE')",
}


def copy(source: Database, target: Database, progress: Callable[[int, int], None]) -> dict[str, int]:
    """Copy in one transaction, so that a failure leaves the target empty. Return the rows of each table."""
    source.check()
    _refuse_if_in_use(source)
    target.check()
    if source.read(schema.identity) == target.read(schema.identity):
        raise ConfigError("the source and the target are the same queue")
    return source.transact(lambda reader: target.transact_synced(_copy, reader, target.name, progress))


def _refuse_if_in_use(source: Database) -> None:
    for process in source.read(processes.registered):
        if processes.is_alive(process, source.get_runtime_directory(), source.now()):
            raise ConfigError(f"{source.name} is in use by process {process.pid} on {process.host}; stop it first")


def _copy(writer: Session, reader: Session, name: str, progress: Callable[[int, int], None]) -> dict[str, int]:
    if schema.version(reader) != len(schema.MIGRATIONS):
        raise ConfigError("the source was written by a newer inproc-queue; copy it with that version")
    tables = [table for table in reader.column(reader.dialect.tables) if table not in NOT_COPIED]
    for session in (reader, writer):
        if session.dialect is POSTGRES:  # Plain enqueues do not take the queue's lock.
            session.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            session.execute(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
    writer.execute("DELETE FROM ipq_retention_policies")  # A server that has only booted has stored these.
    if any(writer.value(f"SELECT 1 FROM {table} LIMIT 1") for table in tables):
        raise ConfigError(f"{name} is not empty")
    sizes = {table: int(reader.value(f"SELECT count(*) FROM {table}")) for table in tables}
    done = 0
    for table in tables:
        columns = reader.fetch(_Column, reader.dialect.columns, table=table)
        page = _Pages(reader, table, columns)
        while rows := page.next():
            writer.execute(page.insert, rows)
            done += len(rows)
            progress(done, sum(sizes.values()))
        if writer.dialect is POSTGRES and any(column.name == "seq" for column in columns):
            writer.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'seq'), max(seq)) FROM {table}")
    for process in processes.registered(writer):  # Here they have no lock files, to show that they are dead.
        processes.remove(writer, process.id)
    return sizes


class _Column(msgspec.Struct, array_like=True):
    name: str
    type: str
    key_part: int


class _Pages:
    """A table's rows in the order of its primary key, a bounded number and size at a time."""

    def __init__(self, reader: Session, table: str, columns: list[_Column]) -> None:
        self._reader, self._table = reader, table
        self._keys = [column.name for column in sorted(columns, key=lambda c: c.key_part) if column.key_part]
        self._last: dict[str, object] = {}
        fields, selected, inserted, lengths = [], [], [], ["0"]
        for column in columns:
            name, kind = column.name, int if "int" in column.type.lower() else str
            fields.append((name, kind | None))
            if "double" in column.type.lower():
                selected.append(f"{_ALL_DIGITS[reader.dialect].format(name)} AS {name}")
                inserted.append(f"CAST(@{name} AS DOUBLE PRECISION)")
            else:
                selected.append(name)
                inserted.append(f"@{name}")
                lengths += [f"coalesce(length({name}), 0)"] if kind is str else []
        self._row = msgspec.defstruct("Row", fields, array_like=True)
        self._selected, self._size = ", ".join(selected), " + ".join(lengths)
        names = ", ".join(column.name for column in columns)
        self.insert = f"INSERT INTO {table} ({names}) SELECT {', '.join(inserted)} FROM {{rows}}"

    def next(self) -> list[msgspec.Struct]:
        keys = ", ".join(self._keys)
        after = f"WHERE ({keys}) > ({', '.join(f':{key}' for key in self._keys)})" if self._last else ""
        source = f"FROM {self._table} {after} ORDER BY {keys} LIMIT :most"
        lengths = self._reader.column(f"SELECT {self._size} AS item {source}", None, most=ROWS_AT_ONCE, **self._last)
        most = size = 0
        for length in lengths:
            if size < CHARACTERS_AT_ONCE:
                most, size = most + 1, size + length
        rows = self._reader.fetch(self._row, f"SELECT {self._selected} {source}", None, most=most, **self._last)
        if rows:
            self._last = {key: getattr(rows[-1], key) for key in self._keys}
        return rows
