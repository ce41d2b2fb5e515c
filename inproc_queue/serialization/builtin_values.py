"""Converts subclasses of built-in types, lazy strings and other libraries' scalars to equal built-in values."""

import numbers
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID

NOT_CONVERTIBLE: Any = object()


def _copy_datetime(cls: Any, value: datetime) -> Any:
    clock_fields = value.hour, value.minute, value.second, value.microsecond
    return cls(value.year, value.month, value.day, *clock_fields, tzinfo=value.tzinfo, fold=value.fold)


def _copy_date(cls: Any, value: date) -> Any:
    return cls(value.year, value.month, value.day)


def _copy_time(cls: Any, value: time) -> Any:
    return cls(value.hour, value.minute, value.second, value.microsecond, tzinfo=value.tzinfo, fold=value.fold)


def _copy_timedelta(cls: Any, value: timedelta) -> Any:
    base_value = timedelta.__pos__(value)  # pendulum overrides `seconds` and `microseconds`.
    return cls(days=base_value.days, seconds=base_value.seconds, microseconds=base_value.microseconds)


_COPY_FUNCTIONS: dict[type, Callable[[Any, Any], Any]] = {
    datetime: _copy_datetime,
    date: _copy_date,
    time: _copy_time,
    timedelta: _copy_timedelta,
    UUID: lambda cls, value: cls(str(value)),
}
# The base class's own methods read the content: a subclass's `__str__` or `items` may return something else.
_CONVERTERS: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: lambda value: bytes(memoryview(value)),
    OrderedDict: lambda value: OrderedDict(OrderedDict.items(value)),
    Counter: lambda value: Counter(dict(dict.items(value))),
    defaultdict: lambda value: defaultdict(value.default_factory, dict.items(value)),
    dict: lambda value: dict(dict.items(value)),
    deque: lambda value: deque(value, value.maxlen),
    **{cls: cls for cls in (list, tuple, set, frozenset, bytearray, complex, Decimal, Fraction)},
    **{cls: cls for cls in (Path, PurePosixPath, PureWindowsPath)},
    memoryview: bytes,
    range: lambda value: value,  # Not expanded as a Sequence: it may be huge.
}


def convert_to_builtin(value: Any) -> Any:
    """Return a value of a standard type that equals `value`, or NOT_CONVERTIBLE. Items are not converted."""
    try:
        converted = _convert(value)
        is_equal = converted is not NOT_CONVERTIBLE and (is_same_value(value, converted) or _is_nan(value, converted))
    except (TypeError, ValueError, OverflowError):
        return NOT_CONVERTIBLE
    return converted if is_equal else NOT_CONVERTIBLE


def convert_from_builtin(cls: Any, value: Any) -> Any:
    """The inverse of `convert_to_builtin`, for an instance of `cls`."""
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return cls(*value)
    if issubclass(cls, datetime) and hasattr(cls, "instance"):  # pendulum's arithmetic needs its own `tzinfo` class.
        return cls.instance(value, tz=None)
    if copy_function := next((copy for base, copy in _COPY_FUNCTIONS.items() if issubclass(cls, base)), None):
        return copy_function(cls, value)
    return cls(value)


def is_same_value(first: Any, second: Any) -> bool:
    if isinstance(first, datetime) and isinstance(second, datetime) and first.utcoffset() == second.utcoffset():
        # In a repeated hour, `==` is false for any two datetimes whose `tzinfo` objects are not identical.
        return first.replace(tzinfo=None) == second.replace(tzinfo=None)
    return bool(first == second)


def _is_nan(value: Any, converted: Any) -> bool:
    return isinstance(converted, float | Decimal) and converted != converted and bool(value != value)


def _convert(value: Any) -> Any:
    if hasattr(type(value), "dtype") and getattr(value, "shape", None) == ():
        return _convert_array_scalar(value)
    for base in type(value).__mro__:
        if base in _COPY_FUNCTIONS:
            return _COPY_FUNCTIONS[base](base, value)
        if base in _CONVERTERS:
            return _CONVERTERS[base](value)
    if hasattr(value, "casefold"):  # A lazy string, which proxies the methods of `str`.
        return str.__str__(str(value))
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return set(value)
    if isinstance(value, Sequence):
        return items if value == (items := list(value)) else tuple(items)
    return NOT_CONVERTIBLE


def _convert_array_scalar(value: Any) -> Any:
    item = value.item()
    if getattr(value.dtype, "kind", None) in ("m", "M") and isinstance(item, int):  # A count of nanoseconds.
        return NOT_CONVERTIBLE
    return float(value) if type(item) is type(value) else item  # `longdouble.item()` returns a `longdouble`.
