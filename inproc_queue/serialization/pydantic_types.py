"""Inspects pydantic's types. pydantic is imported only for a value or an annotation that already uses it."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

SECRET_CLASS_NAMES = ("SecretStr", "SecretBytes", "Secret")


@lru_cache(maxsize=1024)
def find_secret_base(cls: type) -> type | None:
    """Return the class in SECRET_CLASS_NAMES that `cls` is or inherits from."""
    bases = (base for base in cls.__mro__ if base.__module__ == "pydantic.types")
    return next((base for base in bases if base.__name__ in SECRET_CLASS_NAMES), None)


def get_generic_origin(cls: Any) -> Any:
    """Return `Page` for the model `Page[Item]`, and any other class unchanged."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def has_core_schema(cls: object) -> bool:
    """Whether `cls`, such as `HttpUrl` or `SecretStr`, tells pydantic how to validate it."""
    return hasattr(cls, "__get_pydantic_core_schema__")


def is_constraint_class(cls: Any) -> bool:
    """Whether `cls`, such as `EmailStr` or `AwareDatetime`, has no instances and only constrains another type."""
    return has_core_schema(cls) and cls.__init__ is object.__init__ and cls.__new__ is object.__new__


def has_validators(cls: Any) -> bool:
    """Whether validating a model again runs application code or reads the clock, and so may give another result."""
    if not getattr(cls, "__pydantic_complete__", True):
        return True
    pending, visited_ids = [getattr(cls, "__pydantic_core_schema__", None)], set()
    while pending:
        node = pending.pop()
        if not isinstance(node, Mapping | list | tuple) or id(node) in visited_ids:
            continue
        visited_ids.add(id(node))
        if not isinstance(node, Mapping):
            pending += node
        elif str(node.get("type")).startswith("function-") or any(
            map(node.get, ("post_init", "custom_init", "now_op"))
        ):
            return True
        else:
            pending += [child for key, child in node.items() if key != "serialization"]
    return False


@lru_cache(maxsize=1024)
def get_type_adapter(cls: Any, field_name: str | None = None) -> Any:
    """Return the `TypeAdapter` of `cls`, or of one of its fields."""
    from pydantic import TypeAdapter

    if field_name is None:
        return TypeAdapter(cls)
    field = cls.model_fields[field_name]
    annotation: Any = Annotated[field.annotation, *field.metadata, None]
    return TypeAdapter(annotation, config={"arbitrary_types_allowed": True})
