"""Taking values apart. A column is a list of values that stand in the same place, such as one field of many rows.

Columns mostly hold one type, so that checking them is a few passes in C, not a Python call for each value.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, compress, repeat
from operator import attrgetter, is_
from typing import Any

import msgspec

Column = list[Any]

WIDEST_TABLE = 64


def is_pydantic(kind: object) -> bool:
    return hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_dump")


@lru_cache(maxsize=1024)
def field_names(kind: Any) -> tuple[str, ...]:
    """The attributes that make up a dataclass or a model; none for any other type."""
    if is_pydantic(kind):
        extra = ["__pydantic_extra__"] if kind.model_config.get("extra") == "allow" else []
        return (*kind.model_fields, *extra, *(["__pydantic_private__"] if kind.__private_attributes__ else []))
    if issubclass(kind, msgspec.Struct):
        return tuple(kind.__struct_fields__)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return tuple(field.name for field in getattr(kind, "__attrs_attrs__", ()))


def of_kind(kind: type, kinds: list[type], column: Column) -> Column:
    """The values in those places where `kinds` has `kind`."""
    return list(compress(column, map(is_, kinds, repeat(kind))))


def field_columns(kind: type, records: Column) -> list[Column]:
    return [list(map(attrgetter(name), records)) for name in field_names(kind)]


def item_columns(containers: Iterable[Iterable[Any]], lengths: list[int]) -> list[Column]:
    """Many containers of one length are a table, whose columns are kept apart."""
    items, width = list(chain.from_iterable(containers)), lengths[0]
    if width <= WIDEST_TABLE < len(lengths) and lengths.count(width) == len(lengths):
        return [items[start::width] for start in range(width)]
    return [items]


def parts(value: Any) -> Iterator[tuple[str | int, Any]]:
    """What one value holds: fields by name, and the items of a sequence or the values of a dict by position."""
    if isinstance(value, list | tuple | dict):
        return enumerate(value.values() if isinstance(value, dict) else value)
    kind: Any = type(value)
    return ((name, getattr(value, name)) for name in field_names(kind))
