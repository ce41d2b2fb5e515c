"""pydantic models as JSON, without importing pydantic.

Defaults are stored, since a default factory would give another value later. So that the task still knows what the
caller left out, as `model_dump(exclude_unset=True)` must, a key `$unset` lists the paths of those fields.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from .anatomy import parts

Way = list[str | int]

_LEAVES = frozenset({str, int, float, bool, type(None)})


def dump(model: Any) -> Any:
    text = model.__pydantic_serializer__.to_json(model, by_alias=True, round_trip=True, warnings=False)
    if not (unset := list(_unset(model, []))):
        return msgspec.Raw(text)
    fields = msgspec.json.decode(text)
    return (fields if isinstance(fields, dict) else {"$root": fields}) | {"$unset": unset}


def load(kind: Any, stored: Any) -> Any:
    unset: list[Way] = []
    if isinstance(stored, dict) and "$unset" in stored:
        unset, stored = stored.pop("$unset"), stored.get("$root", stored)
    model = kind.model_validate_json(msgspec.json.encode(stored))
    places: dict[int, dict[str | int, Any]] = {}
    for *way, name in unset:
        owner = model
        for step in way:  # The model may have changed since, and then the path leads nowhere.
            if id(owner) not in places:
                places[id(owner)] = dict(parts(owner))
            owner = places[id(owner)].get(step)
        getattr(owner, "__pydantic_fields_set__", set()).discard(name)
    return model


def _unset(value: Any, way: Way) -> Iterator[Way]:
    given = getattr(value, "__pydantic_fields_set__", None)
    for place, part in parts(value):
        if given is not None and place not in given and not str(place).startswith("__"):
            yield [*way, place]
        if type(part) not in _LEAVES:
            yield from _unset(part, [*way, place])
