"""Rebuilds a value from the output of `TaggedEncoder`."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import msgspec

from ..fidelity import Unfit
from .builtin_values import convert_from_builtin
from .class_registry import ClassRegistry
from .plain_json import get_tag
from .pydantic_types import SECRET_CLASS_NAMES, get_type_adapter
from .records import RecordState, get_field_keys, restore_record
from .scalar_tags import DEFAULT_FACTORIES, TAGS_BY_NAME

_JSON_CONTAINERS = (list, dict)
_CONTAINER_FACTORIES: dict[str, Callable[..., Any]] = {
    "$tuple": tuple,
    "$tuples": lambda rows: list(map(tuple, rows)),
    "$set": set,
    "$frozenset": frozenset,
    "$dict": dict,
    "$ordered_dict": OrderedDict,
    "$counter": Counter,
    "$deque": deque,
    "$defaultdict": lambda items, factory_name: defaultdict(DEFAULT_FACTORIES.get(factory_name), items),
}


class _PydanticJson(NamedTuple):
    """JSON data that the enclosing tag validates with pydantic."""

    data: Any

    def validate(self, cls: Any, field_name: str | None = None) -> Any:
        return get_type_adapter(cls, field_name).validate_json(msgspec.json.encode(self.data))


class TaggedDecoder:
    """Decodes one value."""

    def __init__(self, registry: ClassRegistry, *, is_annotated: bool) -> None:
        """Without an annotation, as in a process that does not define the task, a record is decoded as a dict."""
        self._registry = registry
        self._is_annotated = is_annotated
        self.has_records = False

    def decode(self, data: Any) -> Any:
        if type(data) is list:
            return [self.decode(item) if type(item) in _JSON_CONTAINERS else item for item in data]
        if type(data) is not dict:
            return data
        if (tag := get_tag(data)) is None:
            return {key: self.decode(item) for key, item in data.items()}
        if scalar_tag := TAGS_BY_NAME.get(tag):
            return scalar_tag.decode(*data[tag])
        if tag == "$json":
            return _PydanticJson(*data[tag])
        payload, *parameters = data[tag]
        if tag == "$record":
            return self._decode_record(payload, *parameters)
        content = self.decode(payload)
        if tag in _CONTAINER_FACTORIES:
            return _CONTAINER_FACTORIES[tag](content, *parameters)
        match tag, parameters:
            case "$instance", [label]:
                if (cls := self._registry.find_class(label)) is None:
                    return content
                return cls(content) if issubclass(cls, Enum) else convert_from_builtin(cls, content)
            case "$validated", [label]:
                cls = self._registry.find_class(label)
                return content.validate(cls) if cls else content.data
            case "$secret", [class_name, label] if class_name in SECRET_CLASS_NAMES:
                import pydantic

                return ((label and self._registry.find_class(label)) or getattr(pydantic, class_name))(content)
        raise Unfit(f"has the unknown tag {tag!r:.40}")

    def _decode_record(self, fields: Any, label: str, private_attributes: Any, unset_names: list[str]) -> Any:
        self.has_records = True
        cls = self._registry.find_class(label)  # First, because a subclass adds the classes of its fields.
        state = RecordState(self.decode(fields), self.decode(private_attributes), unset_names)
        cls = cls or self._registry.find_renamed_record(label, state.fields)
        if cls is None:
            if self._is_annotated:
                raise Unfit("is an instance of a class that its annotation no longer refers to")
            return {key: item.data if type(item) is _PydanticJson else item for key, item in state.fields.items()}
        for attributes in (state.fields, state.private_attributes):
            for name, key in get_field_keys(cls).items():
                stored_key = key if key in attributes else name
                if type(item := attributes.get(stored_key)) is _PydanticJson:
                    attributes[stored_key] = item.validate(cls, name)
        return restore_record(cls, state)
