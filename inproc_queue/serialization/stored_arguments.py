"""The stored form of a call: `[[positional, ...], {keyword: ...}, names, markers]`. The last two are optional."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from .markers import CHECKED, UNCHECKED
from .plain_json import MASKING_READER, PlainJsonReader

Arguments = tuple[Sequence[Any], dict[str, Any]]

VARIADIC = "*"
"""The last entry of `names` if the call has values for `*args`."""
_NO_MARKER = "."
_MARKER_BYTES = (CHECKED + UNCHECKED).encode()


class StoredArguments(msgspec.Struct, array_like=True, gc=False):
    args: list[Any]
    kwargs: dict[str, Any]
    names: str = ""
    """The comma-separated parameter names of `args` at enqueue. Empty if the enqueuer did not know them."""
    markers: str = ""
    """One character per value of `args`, then of `kwargs`. Empty if no value has tags."""

    def get_names(self) -> list[str]:
        return self.names.split(",") if self.names else []

    def get_markers(self) -> list[str]:
        """Return one marker per value; that of plain JSON is empty."""
        markers = self.markers or _NO_MARKER * (len(self.args) + len(self.kwargs))
        return [marker.strip(_NO_MARKER) for marker in markers]

    def replace_values(self, values: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Split `values`, one per argument, into positional and keyword arguments."""
        count = len(self.args)
        return values[:count], dict(zip(self.kwargs, values[count:], strict=True))

    def to_plain_json(self, reader: PlainJsonReader = MASKING_READER) -> tuple[list[Any], dict[str, Any]]:
        if not self.markers:
            return self.args, self.kwargs
        marked_values = zip(self.get_markers(), [*self.args, *self.kwargs.values()], strict=True)
        return self.replace_values([reader.remove_tags(value) if marker else value for marker, value in marked_values])


class RawArguments(StoredArguments, array_like=True, gc=False):
    """The same, with each value left as JSON text."""

    args: list[msgspec.Raw]
    kwargs: dict[str, msgspec.Raw]

    def get_texts(self) -> tuple[list[Any], dict[str, Any]]:
        """Return each value as the input of `Codec.decode`."""
        if not self.markers:
            return self.args, self.kwargs
        marked_values = zip(self.get_markers(), [*self.args, *self.kwargs.values()], strict=True)
        return self.replace_values([marker + bytes(raw).decode() for marker, raw in marked_values])


parse_arguments = msgspec.json.Decoder(StoredArguments).decode
split_arguments = msgspec.json.Decoder(RawArguments).decode


def join_arguments(texts: list[bytes], keywords: Collection[str], names: str) -> list[Any]:
    """Return the array to store. `texts` are outputs of `Codec.encode`, the last of which belong to `keywords`."""
    values, markers = [], ""
    for text in texts:
        has_marker = text[0] in _MARKER_BYTES
        values.append(msgspec.Raw(text[1:] if has_marker else text))
        markers += chr(text[0]) if has_marker else _NO_MARKER
    count = len(values) - len(keywords)
    args, kwargs = (values[:count], dict(zip(keywords, values[count:], strict=True))) if keywords else (values, {})
    if markers.strip(_NO_MARKER):
        return [args, kwargs, names, markers]
    return [args, kwargs, names] if names else [args, kwargs]
