"""A connection as the store's operations see it, and the notation that lets them serve both databases.

Statements are ordinary SQL, plus:

    :name            a parameter; `:now` is always the database's time, in seconds
    IN :name         membership in a list parameter
    {rows}, @field   a table made of the `rows` argument, and one field of the current row
    AMONG [query]    membership in a subquery that is run first, and may refer to outer tables
    +state           the column, hidden from the planner so that it does not pick a state's index
    {address}        the quickest way back to a row within one statement
    {for_update}     lock the rows against claims, which do not take the queue's lock
    {skip_locked}    lock them, but pass over those that another transaction has locked
    {prepare}        worth planning once; only for a write whose plan is the same however large the tables are
    key == value     in a prepared join: look the key up for each value, even in a table that seems empty

A statement is one call into the driver however many rows go in or out, because both travel as JSON. Python's
sqlite3 gives up the GIL at every row, and beside a busy thread it waits 5 ms each time to get it back. It does
so at every named parameter too, so parameters reach the driver by position.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, astuple

Row = TypeVar("Row", bound=msgspec.Struct)
Parameters = dict[str, Any]
Values = tuple[Any, ...]

PREPARE = "/* prepare */"

encode = msgspec.json.Encoder().encode


@dataclass(frozen=True, eq=False)
class Dialect:
    """The spellings that differ between the databases."""

    placeholder: str
    in_list: str
    list_value: Callable[[list[Any]], object]
    rows: str
    cell: Callable[[int, type], str]
    pairs: tuple[str, str, str] | None
    """A cheaper form of `rows` and its cells, for a JSON object from a unique integer to one other field."""
    among: tuple[str, str]
    looked_up: str
    unindexed_state: str
    address: str
    for_update: str
    skip_locked: str
    as_json: str
    fetches_changed_rows: bool
    """Whether `fetch` takes an UPDATE with RETURNING."""
    as_lines: str
    longest_inline_arguments: float
    has_table: str
    tables: str
    columns: str
    lock: str
    schema_terms: dict[str, str]


Cells = tuple[tuple[str, type], ...]
_PARAMETER = re.compile(r"(?<![:\w]):([a-z_]\w*)")


@lru_cache(maxsize=1024)
def render(
    dialect: Dialect, sql: str, bound: tuple[str, ...] = (), cells: Cells = (), paired: bool = False
) -> tuple[str, list[str], list[str]]:
    """The dialect's form of a statement, the name of each of its placeholders, and those that are lists.

    Each of the rows' fields is `bound` as a parameter, is one of the JSON `cells`, or else is NULL.
    """
    lists = re.findall(r"IN :(\w+)", sql)
    sql = re.sub(r"IN :(\w+)", dialect.in_list, sql)
    sql = sql.replace("]", dialect.among[1]).replace("AMONG [", dialect.among[0])
    sql = re.sub(r"== ([@\w.]+)", dialect.looked_up, sql)
    sql = sql.replace("+state", dialect.unindexed_state)
    sql = sql.replace("{for_update}", dialect.for_update).replace("{skip_locked}", dialect.skip_locked)
    sql = sql.replace("{address}", dialect.address).replace("{prepare}", PREPARE)
    table, *readers = dialect.rows, *(dialect.cell(position, kind) for position, (_, kind) in enumerate(cells))
    if paired and dialect.pairs:
        table, *readers = dialect.pairs
    sql = sql.replace("{rows}", table if cells else "(SELECT 1) AS r")
    fields = {name: f":{name}" for name in bound}
    fields |= {name: reader for (name, _), reader in zip(cells, readers, strict=True)}
    sql = re.sub(r"@(\w+)", lambda field: fields.get(field[1], "NULL"), sql)
    return _PARAMETER.sub(dialect.placeholder, sql), _PARAMETER.findall(sql), list(set(lists))


def _bind_rows(
    dialect: Dialect, rows: Sequence[msgspec.Struct], parameters: Parameters
) -> tuple[tuple[str, ...], Cells, bool]:
    """Bind the fields on which all rows agree as plain parameters, and only the others as JSON."""
    first = asdict(rows[0])
    bound = {name: value for name, value in first.items() if value is not None}  # None is slow to bind.
    parameters.update(bound)
    if len(rows) == 1:
        return tuple(bound), (), False
    cells = list(chain.from_iterable(map(astuple, rows)))
    columns = {name: cells[position :: len(first)] for position, name in enumerate(first)}
    names = [name for name, column in columns.items() if column.count(column[0]) < len(rows)] or [*first][:1]
    kinds = _field_kinds(type(rows[0]))
    varying = [columns[name] for name in names]
    can_pair = dialect.pairs and len(names) == 2 and kinds[names[0]] is int
    pairs = dict(zip(*varying, strict=True)) if can_pair else {}
    paired = len(pairs) == len(rows) and None not in pairs
    parameters["rows"] = encode(pairs if paired else list(zip(*varying, strict=True))).decode()
    return tuple(bound), tuple((name, kinds[name]) for name in names), paired


@cache
def _field_kinds(row: type[msgspec.Struct]) -> dict[str, type]:
    fields = msgspec.structs.fields(row)
    return {field.name: getattr(field.type, "__args__", [field.type])[0] for field in fields}


@cache
def _reader(row: type[msgspec.Struct]) -> tuple[str, Callable[[bytes | str], Any]]:
    columns = ", ".join(field.name for field in msgspec.structs.fields(row) if field.required)
    return columns, msgspec.json.Decoder(list[row], strict=False).decode  # type: ignore[valid-type]


class Session(ABC):
    dialect: Dialect

    def __init__(self, clock: Callable[[], float]) -> None:
        self.now = clock
        self.topics = ""

    def execute(self, sql: str, /, rows: Sequence[msgspec.Struct] | None = None, **parameters: Any) -> int:
        """Run a statement, and say how many rows it changed."""
        if rows is not None and not rows:
            return 0
        return self._submit(sql, rows, parameters)[0]

    def value(self, sql: str, /, rows: Sequence[msgspec.Struct] | None = None, **parameters: Any) -> Any:
        """The first column of the first row, or None."""
        return self._submit(sql, rows, parameters)[1]

    def fetch(
        self, row: type[Row], sql: str, /, rows: Sequence[msgspec.Struct] | None = None, **parameters: Any
    ) -> list[Row]:
        """All rows, as array-like structs whose required fields are named after columns of the query."""
        if rows is not None and not rows:
            return []
        columns, decode = _reader(row)
        found = self.value(self.dialect.as_json.format(columns, sql), rows, **parameters)
        return decode(found) if found else []

    def column(self, sql: str, /, rows: Sequence[msgspec.Struct] | None = None, **parameters: Any) -> list[Any]:
        """The column called `item`."""
        return [row.item for row in self.fetch(_Item, sql, rows, **parameters)]

    def has_table(self, name: str) -> bool:
        return bool(self.value(self.dialect.has_table, name=name))

    def ring(self, topic: str) -> None:
        """Wake the processes that listen for `topic`, once this work has committed."""
        if topic not in self.topics:
            self.topics += topic

    def _submit(self, sql: str, rows: Sequence[msgspec.Struct] | None, parameters: Parameters) -> tuple[int, Any]:
        shape = _bind_rows(self.dialect, rows, parameters) if rows else ()
        sql, names, lists = render(self.dialect, sql, *shape)
        for name in lists:
            parameters[name] = self.dialect.list_value(list(parameters[name]))
        if "now" not in parameters:
            parameters["now"] = self.now()
        return self.run(sql, tuple(map(parameters.__getitem__, names)))

    @abstractmethod
    def run(self, sql: str, values: Values = ()) -> tuple[int, Any]:
        """Send a statement as it is; return the number of rows changed and the first value selected."""


class _Item(msgspec.Struct, array_like=True, gc=False):
    item: Any
