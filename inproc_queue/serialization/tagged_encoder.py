"""Converts a value to JSON data in which tags preserve the types that JSON lacks."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, MappingView
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from math import isfinite
from typing import Any

import msgspec

from ..anatomy import is_pydantic
from ..fidelity import DEEPEST, Unfit, make_depth_error, too_large
from .builtin_values import NOT_CONVERTIBLE, convert_from_builtin, convert_to_builtin, is_same_value
from .class_registry import ClassRegistry
from .plain_json import get_tag
from .pydantic_types import find_secret_base, get_type_adapter, has_core_schema
from .records import get_field_keys, get_state, is_record
from .scalar_tags import DEFAULT_FACTORIES, TAGS_BY_TYPE

_TAG_SYNTAX_SIZE = len('{"":[""]}')
_COLLECTION_TAGS: dict[type, str] = {tuple: "$tuple", set: "$set", frozenset: "$frozenset"}
_MAPPING_TAGS: dict[type, str] = {OrderedDict: "$ordered_dict", Counter: "$counter"}


class UnsupportedValue(Unfit):
    path = ""
    """The subscripts and attributes that lead to the value."""

    def __str__(self) -> str:
        return f"at {self.path} {self.args[0]}" if self.path else str(self.args[0])


class TaggedEncoder:
    """Encodes one value."""

    def __init__(self, registry: ClassRegistry, limit: int, *, is_result: bool) -> None:
        """With `is_result`, an instance that its class cannot rebuild is encoded as the equal standard value."""
        self._is_result = is_result
        self._registry = registry
        self._limit = limit
        self._min_size = 0

    def encode(self, value: Any, depth: int = 0) -> Any:
        cls = type(value)
        self._min_size += len(value) + 1 if cls in (str, bytes, bytearray) else 1
        if self._min_size > self._limit:
            raise too_large(self._limit)
        if cls is str or cls is int or cls is bool or value is None or (cls is float and isfinite(value)):
            return value
        if scalar_tag := TAGS_BY_TYPE.get(cls):
            self._min_size += len(scalar_tag.name) + _TAG_SYNTAX_SIZE
            return {scalar_tag.name: scalar_tag.encode(value)}
        if depth > DEEPEST:
            raise make_depth_error()
        if cls is list:
            return _compact_tuples(self._encode_items(value, depth))
        if cls is dict:
            return self._encode_dict(value, depth)
        if cls in _COLLECTION_TAGS:
            return {_COLLECTION_TAGS[cls]: [self._encode_items(value, depth)]}
        if cls in _MAPPING_TAGS:
            return {_MAPPING_TAGS[cls]: [self._encode_dict(value, depth)]}
        if cls is deque:
            return {"$deque": [self._encode_items(value, depth), value.maxlen]}
        if cls is defaultdict:
            names = (name for name, factory in DEFAULT_FACTORIES.items() if factory is value.default_factory)
            return {"$defaultdict": [self._encode_dict(value, depth), next(names, None)]}
        return self._encode_instance(value, depth)

    def _encode_items(self, items: Iterable[Any], depth: int) -> list[Any]:
        encoded_items = []
        try:
            for item in items:
                encoded_items.append(self.encode(item, depth + 1))
        except UnsupportedValue as error:
            error.path = f"[{len(encoded_items)}]{error.path}"
            raise
        return encoded_items

    def _encode_dict(self, mapping: dict[Any, Any], depth: int) -> Any:
        pairs = []
        for key, item in mapping.items():
            try:
                encoded_key = self.encode(key, depth + 1)
            except UnsupportedValue as error:
                raise UnsupportedValue(f"has a key that {error}") from None
            try:
                pairs.append((encoded_key, self.encode(item, depth + 1)))
            except UnsupportedValue as error:
                error.path = f"[{key!r:.40}]{error.path}" if isinstance(key, str | int) else f"[...]{error.path}"
                raise
        return _build_mapping(pairs)

    def _encode_instance(self, value: Any, depth: int) -> Any:
        cls: Any = type(value)
        label = self._registry.get_label(cls)
        if secret_base := find_secret_base(cls):
            if not label and cls is not secret_base:
                raise self._make_unsupported_error(value)
            return {"$secret": [self.encode(value.get_secret_value(), depth + 1), secret_base.__name__, label]}
        if label and isinstance(value, Enum):
            return {"$instance": [self.encode(value.value, depth + 1), label]}
        if label and is_record(cls):
            return self._encode_record(value, label, depth)
        if (builtin_value := convert_to_builtin(value)) is not NOT_CONVERTIBLE:
            data = self.encode(builtin_value, depth)
            if label and not _can_rebuild(value, builtin_value):
                if self._is_result:
                    return data
                raise UnsupportedValue(
                    f"is of type {cls.__name__}, whose constructor cannot rebuild it from a "
                    f"{type(builtin_value).__name__}; annotate it as {type(builtin_value).__name__}"
                )
            return {"$instance": [data, label]} if label else data
        if label and has_core_schema(cls) and (data := _dump_with_pydantic(value, cls)):
            return {"$validated": [data, label]}
        raise self._make_unsupported_error(value)

    def _encode_record(self, record: Any, label: str, depth: int) -> Any:
        state = get_state(record)
        fields = self._encode_attributes(type(record), state.fields, depth)
        private_attributes = self._encode_attributes(type(record), state.private_attributes, depth)
        return {"$record": [fields, label, private_attributes, state.unset_names]}

    def _encode_attributes(self, cls: Any, attributes: dict[str, Any], depth: int) -> Any:
        pairs = []
        for key, value in attributes.items():
            try:
                data = self.encode(value, depth + 1)
            except UnsupportedValue as error:  # The field's annotation may define a serializer and a validator.
                name = next((name for name, field_key in get_field_keys(cls).items() if field_key == key), key)
                if not is_pydantic(cls) or not (data := _dump_with_pydantic(value, cls, name)):
                    error.path = f".{name}{error.path}"
                    raise
            pairs.append((key, data))
        return _build_mapping(pairs)

    def _make_unsupported_error(self, value: Any) -> UnsupportedValue:
        cls = type(value)
        name = cls.__name__
        if not (is_record(cls) or isinstance(value, Enum) or has_core_schema(cls)) or cls in self._registry.classes:
            return UnsupportedValue(f"is of type {name}, which cannot be stored; {_suggest_conversion(value)}")
        if base := next(
            (base for base in cls.__mro__[1:-1] if base in self._registry.classes and is_record(base)), None
        ):
            return UnsupportedValue(
                f"is of type {name} but would arrive as {base.__name__}; annotate it as `{base.__name__} | {name}`"
            )
        if name in self._registry.undefined_names:
            return UnsupportedValue(
                f"is of type {name}, but that name in its annotation cannot be resolved; "
                f"define or import {name} at the top level of the module"
            )
        conversion = "its `.value`" if isinstance(value, Enum) else "a dict or a string"
        return UnsupportedValue(
            f"is of type {name}, which its annotation does not refer to; annotate it with {name}, or use {conversion}"
        )


def _compact_tuples(items: list[Any]) -> Any:
    """Tag a list of tuples once: a tag per item could double the size of a query's rows."""
    if items and all(type(item) is dict and get_tag(item) == "$tuple" for item in items):
        return {"$tuples": [[item["$tuple"][0] for item in items]]}
    return items


def _build_mapping(pairs: list[tuple[Any, Any]]) -> Any:
    if all(type(key) is str for key, _ in pairs) and get_tag(json_object := dict(pairs)) is None:
        return json_object
    return {"$dict": [pairs]}


def _can_rebuild(value: Any, builtin_value: Any) -> bool:
    try:
        rebuilt = convert_from_builtin(type(value), builtin_value)
    except Exception:  # The constructor is application code.
        return False
    is_nan = isinstance(builtin_value, float) and builtin_value != builtin_value
    # Date and time libraries keep caches in `__dict__`.
    has_same_attributes = isinstance(value, date | time | timedelta) or (
        getattr(value, "__dict__", None) == getattr(rebuilt, "__dict__", None)
    )
    return (is_nan or is_same_value(value, rebuilt)) and has_same_attributes


def _dump_with_pydantic(value: Any, cls: Any, field_name: str | None = None) -> dict[str, Any] | None:
    """Return None unless validating the JSON gives an equal value."""
    try:
        adapter = get_type_adapter(cls, field_name)
        json_text = adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
        rebuilt = adapter.validate_json(json_text)
        is_equal = type(rebuilt) is type(value) and bool(rebuilt == value)
    except Exception:  # Serializers and validators are application code.
        return None
    return {"$json": [msgspec.json.decode(json_text)]} if is_equal else None


def _suggest_conversion(value: Any) -> str:
    if isinstance(value, date | timedelta) or getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M"):
        if hasattr(value, "astype"):
            return f'convert it with `.astype("{value.dtype.kind}8[us]").tolist()`'
        return "round it to microseconds, and replace a missing value with None"
    if isinstance(value, tzinfo):
        return "use a `ZoneInfo`"
    if hasattr(type(value), "tolist"):
        return "convert it with `.tolist()`"
    if isinstance(value, Iterator | MappingView) and not hasattr(value, "read"):
        return "convert it with `list()`"
    return "use an id that refers to it, or a dict of its data"
