"""Reads and restores the state of records: dataclasses, attrs classes, msgspec structs and pydantic models.

A record is restored by assignment. Its validators ran when the caller created it, and may not be idempotent.
"""

import dataclasses
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec

from ..anatomy import field_names, is_pydantic
from ..fidelity import Unfit


class RecordState(NamedTuple):
    fields: dict[str, Any]
    """By alias, if the field has one. Includes a model's extra fields."""
    private_attributes: dict[str, Any]
    """Excluded fields, private attributes, and attributes that are not fields."""
    unset_names: list[str]


def is_record(cls: Any) -> bool:
    is_declared = dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")
    return is_declared or is_pydantic(cls) or issubclass(cls, msgspec.Struct)


@lru_cache(maxsize=1024)
def get_field_keys(cls: Any) -> dict[str, str]:
    """Map the name of each field to its key in `RecordState.fields`."""
    if not is_pydantic(cls):
        return {name: name for name in field_names(cls)}
    keys = {name: field.serialization_alias or field.alias or name for name, field in cls.model_fields.items()}
    return keys if len(set(keys.values())) == len(keys) else {name: name for name in keys}


def get_state(record: Any) -> RecordState:
    cls: Any = type(record)
    keys = get_field_keys(cls)
    private_attributes = {
        name: value
        for name, value in getattr(record, "__dict__", {}).items()
        if name not in keys and not name.startswith("__") and not isinstance(getattr(cls, name, None), cached_property)
    }
    if not is_pydantic(cls):
        return RecordState({name: getattr(record, name) for name in keys}, private_attributes, [])
    fields = dict(record.__pydantic_extra__ or {})
    for name, field in cls.model_fields.items():
        if field.exclude:
            private_attributes[name] = record.__dict__[name]
        elif keys[name] in fields:
            raise Unfit(f"has both a field and an extra field with the key {keys[name]!r}; rename one of them")
        else:
            fields[keys[name]] = record.__dict__[name]
    unset_names = [name for name in keys if name not in record.__pydantic_fields_set__]
    return RecordState(fields, private_attributes | (record.__pydantic_private__ or {}), unset_names)


def restore_record(cls: Any, state: RecordState) -> Any:
    """A field that `cls` has gained since the state was stored gets its default. One that it has lost is dropped."""
    extra_fields, private_attributes = dict(state.fields), dict(state.private_attributes)
    values, unset_names = {}, set(state.unset_names)
    for name, key in get_field_keys(cls).items():
        if name in private_attributes:
            values[name] = private_attributes.pop(name)
        elif key in extra_fields or name in extra_fields:
            values[name] = extra_fields.pop(key if key in extra_fields else name)
        else:
            values[name] = _get_default(cls, name, values)
            unset_names.add(name)
    if is_pydantic(cls):
        return _restore_model(cls, values, extra_fields, private_attributes, unset_names)
    if issubclass(cls, msgspec.Struct):  # A struct cannot be created without its constructor.
        record, set_attribute = cls(**values), msgspec.structs.force_setattr
    else:
        record, set_attribute = object.__new__(cls), object.__setattr__
    for name, value in values.items():
        set_attribute(record, name, value)
    if private_attributes:
        record.__dict__.update(private_attributes)
    return record


def _restore_model(
    cls: Any, values: dict[str, Any], extra_fields: dict[str, Any], attributes: dict[str, Any], unset_names: set[str]
) -> Any:
    from pydantic_core import PydanticUndefined

    private_values = {}
    for name, declaration in cls.__private_attributes__.items():
        if name in attributes:
            private_values[name] = attributes.pop(name)
        elif (default := _get_private_default(declaration)) is not PydanticUndefined:
            private_values[name] = default
    allows_extra = cls.model_config.get("extra") == "allow"
    model = cls.__new__(cls)
    model.__setstate__(
        {
            "__dict__": values | attributes,
            "__pydantic_fields_set__": (values.keys() - unset_names) | set(extra_fields if allows_extra else ()),
            "__pydantic_extra__": extra_fields if allows_extra else None,
            "__pydantic_private__": private_values if cls.__private_attributes__ else None,
        }
    )
    return model


def _get_private_default(declaration: Any) -> Any:
    return declaration.default_factory() if declaration.default_factory else declaration.get_default()


def _get_default(cls: Any, name: str, earlier_values: dict[str, Any]) -> Any:
    if is_pydantic(cls):
        if not (field := cls.model_fields[name]).is_required():
            return field.get_default(call_default_factory=True, validated_data=earlier_values)
    elif hasattr(cls, "__attrs_attrs__"):
        import attr

        default: Any = attr.fields_dict(cls)[name].default
        if default is not attr.NOTHING:
            return default.factory() if hasattr(default, "takes_self") else default
    else:
        fields: Any = msgspec.structs.fields(cls) if issubclass(cls, msgspec.Struct) else dataclasses.fields(cls)
        field = next(field for field in fields if field.name == name)
        if callable(field.default_factory):
            return field.default_factory()
        if field.default is not dataclasses.MISSING and field.default is not msgspec.NODEFAULT:
            return field.default
    raise Unfit(f"has no value for the field {name!r} of {cls.__name__}; give the field a default")
