"""Whether a value is small enough to store, and whether what came back from JSON is what went in."""

import marshal
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from itertools import chain
from math import isfinite
from operator import attrgetter
from types import NoneType
from typing import Any

from .anatomy import Column, field_columns, field_names, is_pydantic, item_columns, of_kind, parts

DEEPEST = 100

_WEIGHTLESS = frozenset({bool, NoneType})
_SCALARS = _WEIGHTLESS | {int, str, float}
_PLAIN = _SCALARS | {list, dict}
_HARMLESS_CHANGES = frozenset({(tuple, list), (int, float)})
_CHANGED = "would not arrive unchanged"
_fields_set = attrgetter("__pydantic_fields_set__")


class Unfit(Exception):
    """Says what is wrong with a value; the catcher knows which one it is."""


def too_large(limit: int) -> Unfit:
    return Unfit(f"is larger than the limit of {limit:,} bytes; store it elsewhere and pass a reference")


def make_depth_error() -> Unfit:
    return Unfit(f"is nested more than {DEEPEST} levels deep, or contains itself; flatten it, or use an id")


def survey(value: object, limit: int) -> bool:
    """Refuse a value that is too large or deep, as soon as that shows; say whether it is plain JSON.

    Containers are counted before they are opened, so one big list a million times over is refused early.
    """
    level: list[Column] = [[value]]
    size, plain = 0, True
    for _ in range(DEEPEST + 1):
        below: list[Column] = []
        for column in level:
            kinds: set[Any] = set(map(type, column))
            plain = plain and kinds <= _PLAIN
            types = list(map(type, column)) if len(kinds) > 1 else None
            for kind in kinds - _WEIGHTLESS:
                values = of_kind(kind, types, column) if types else column
                if kind is int:
                    if sum(values).bit_length() > 128:  # Much cheaper than measuring each of many short integers.
                        size += sum(map(int.bit_length, values)) // 4  # A decimal digit holds fewer than 4 bits.
                elif kind is float:
                    plain = plain and all(map(isfinite, values))
                elif kind is Decimal:
                    for number in values:  # Not `sum`, which would format all of them before it is compared.
                        if (size := size + len(str(number))) > limit:
                            break
                elif issubclass(kind, (str, bytes, bytearray)):
                    size += sum(map(len, values))
                elif issubclass(kind, (list, tuple, dict, set, frozenset)):
                    lengths = list(map(len, values))
                    if (size := size + sum(lengths)) > limit:
                        break
                    if issubclass(kind, dict):
                        keys = list(chain.from_iterable(values))
                        if set(map(type, keys)) <= {str}:
                            size += sum(map(len, keys))
                        else:
                            plain = False
                            below.append(keys)
                        below += item_columns(map(kind.values, values), lengths)
                    else:
                        below += item_columns(values, lengths)
                elif (size := size + len(values) * len(field_names(kind))) <= limit:
                    below += field_columns(kind, values)
            if size > limit:
                raise too_large(limit)
        if not (level := below):
            return plain
    raise make_depth_error()


def demand_same(sent: Any, received: Any) -> None:
    """Raise Unfit with the place of the first difference."""
    if _is_same_plain_value(sent, received) or not (problem := _difference([sent], [received])):
        return
    path = ""
    while type(sent) is type(received) or isinstance(sent, tuple):
        for (place, part), (_, arrived) in zip(parts(sent), parts(received), strict=False):
            if inner := _difference([part], [arrived]):
                key = list(sent)[place] if isinstance(sent, dict) and isinstance(place, int) else place
                path += f".{place}" if isinstance(place, str) else f"[{key!r:.40}]"
                sent, received, problem = part, arrived, inner
                break
        else:
            break
    raise Unfit(f"at {path} {problem}" if path else problem)


def has_zone_rules(moment: datetime | time) -> bool:
    return moment.tzinfo is not None and moment.tzinfo.utcoffset(None) is None


def _is_same_plain_value(sent: Any, received: Any) -> bool:
    """This format tells the built-in types apart, and refuses their subclasses."""
    try:
        return (
            type(sent) in (*_PLAIN, tuple) and marshal.dumps(sent, 2) == marshal.dumps(received, 2) and sent == received
        )
    except ValueError:
        return False


def _difference(sent: Column, received: Column) -> str | None:
    """What is different about any of the values, however deep inside it."""
    types, new_types = list(map(type, sent)), list(map(type, received))
    if types != new_types:
        for old, new in set(zip(types, new_types, strict=True)) - _HARMLESS_CHANGES:
            is_enum_of_value = old in _SCALARS and issubclass(new, Enum) and issubclass(new, old)
            if old is not new and not is_enum_of_value:
                return f"is of type {old.__name__} but would arrive as {new.__name__}"
    kinds = set(types)
    if kinds <= _SCALARS:
        return None if sent == received else _CHANGED
    for kind in kinds:
        pair = (sent, received) if len(kinds) == 1 else (of_kind(kind, types, sent), of_kind(kind, types, received))
        if problem := _difference_in(kind, *pair):
            return problem
    return None


def _difference_in(kind: Any, sent: Column, received: Column) -> str | None:
    if issubclass(kind, (list, tuple, dict, set, frozenset)):
        return _difference_in_containers(kind, sent, received)
    if field_names(kind):
        if is_pydantic(kind) and list(map(_fields_set, sent)) != list(map(_fields_set, received)):
            return "would forget which of its fields were set"
        sent_fields, received_fields = field_columns(kind, sent), field_columns(kind, received)
        if problem := _first_difference(sent_fields, received_fields):
            return problem
        # A tuple that became a list makes the model unequal.
        return _CHANGED if is_pydantic(kind) and sent_fields != received_fields else None
    if issubclass(kind, (datetime, time)):
        for moment, arrived in zip(sent, received, strict=True):
            if has_zone_rules(moment) and moment.tzinfo != arrived.tzinfo:
                return f"would keep its offset but lose its zone, {moment.tzinfo}; convert it to UTC"
    if kind is Decimal:  # Its NaN equals nothing, and its trailing zeros count.
        sent, received = list(map(str, sent)), list(map(str, received))
    return None if sent == received else _CHANGED


def _difference_in_containers(kind: type, sent: Column, received: Column) -> str | None:
    lengths = list(map(len, sent))
    if lengths != list(map(len, received)):
        return _CHANGED
    if issubclass(kind, (set, frozenset)):  # Line each member up with its equal.
        equals = [dict(zip(members, members, strict=True)) for members in received]
        received = [[equal.get(key, ...) for key in members] for members, equal in zip(sent, equals, strict=True)]
        if any(... in members for members in received):
            return "has a member that would not arrive unchanged"
    problem = _first_difference(item_columns(sent, lengths), item_columns(received, lengths))
    if not issubclass(kind, dict):
        return problem
    if problem:
        return f"has a key that {problem}"
    return _first_difference(*(item_columns(map(kind.values, side), lengths) for side in (sent, received)))


def _first_difference(sent: list[Column], received: list[Column]) -> str | None:
    return next(filter(None, map(_difference, sent, received)), None)
