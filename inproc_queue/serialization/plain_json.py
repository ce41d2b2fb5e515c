"""Converts stored values to JSON without tags, for `job.args`, the dashboard and remote workers.

A tag is an object with one key that starts with `$`. Its value is an array: the payload, then any parameters.
"""

from binascii import a2b_base64
from collections.abc import Callable
from typing import Any

import msgspec

from .markers import split_marker

MASK = "********"


def get_tag(data: dict[str, Any]) -> str | None:
    if len(data) != 1:
        return None
    (key,) = data
    return key if key.startswith("$") else None


class PlainJsonReader:
    def __init__(
        self,
        replace_secret: Callable[[Any], Any] = lambda value: MASK,
        visit_private_attributes: Callable[[Any], object] = lambda attributes: None,
    ) -> None:
        """`replace_secret` receives the content of each pydantic secret: `bytes`, or plain JSON.

        `visit_private_attributes` receives the private and excluded attributes of records, which the output omits.
        """
        self._replace_secret = replace_secret
        self._visit_private_attributes = visit_private_attributes

    def read_text(self, text: str) -> Any:
        marker, json_text = split_marker(text)
        data = msgspec.json.decode(json_text)
        return self.remove_tags(data) if marker else data

    def remove_tags(self, data: Any) -> Any:
        if type(data) is list:
            return [self.remove_tags(item) for item in data]
        if type(data) is not dict:
            return data
        if (tag := get_tag(data)) is None:
            return {key: self.remove_tags(item) for key, item in data.items()}
        match tag, data[tag]:
            case "$dict", [list(pairs)]:
                return _build_object(self.remove_tags(pairs))
            case "$secret", [{"$bytes": [str(content)]}, *_]:
                return self._replace_secret(a2b_base64(content))
            case "$secret", [content, *_]:
                return self._replace_secret(self.remove_tags(content))
            case "$record", [fields, _, private_attributes, *_]:
                self._visit_private_attributes(self.remove_tags(private_attributes))
                return self.remove_tags(fields)
            case "$json", [payload]:
                return payload
            case _, [payload, *_]:
                return self.remove_tags(payload)
        raise ValueError(f"the tag {tag!r:.40} has no payload")


def _build_object(pairs: list[list[Any]]) -> Any:
    """Return a JSON object, or `pairs` if two keys have the same text, as 1 and "1" do."""
    json_object = {key if type(key) is str else msgspec.json.encode(key).decode(): item for key, item in pairs}
    return json_object if len(json_object) == len(pairs) else pairs


MASKING_READER = PlainJsonReader()
REVEALING_READER = PlainJsonReader(replace_secret=lambda value: value)
