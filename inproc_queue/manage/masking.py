"""Hiding one job's secrets, wherever it shows them."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from ..definition import Definition
from ..serialization.plain_json import PlainJsonReader
from ..serialization.stored_arguments import VARIADIC, parse_arguments
from .secrecy import MASK, SHORTEST_QUOTED, Known, Mask

T = TypeVar("T")

DEEPEST = 100
MOST_REMEMBERED = 1000
READ_ERRORS = (msgspec.MsgspecError, ValueError, TypeError, RecursionError)

_QUOTED_ERROR = re.compile(r"(DependencyFailed: job \w+ \(.*?\) \w+): ")
_HEADER_NAME = re.compile(r"[\w+/=-]+")  # In base64 if it was `bytes`.


class Masked:
    """One job's arguments, fit to show. It remembers their secrets, to hide them in errors and logs as well."""

    def __init__(self, mask: Mask, definition: Definition | None, stored: str | None) -> None:
        self._mask = mask
        self._met: set[str] = set()
        self._known = Known()
        self._known_count = 0
        self._reader = PlainJsonReader(self._hide, lambda attributes: self._value(attributes, 0))
        self._signature = definition.signature if definition and not definition.remote else None
        self.names = self._signature.positional_names if self._signature else []
        """The names of the positional arguments at enqueue. Empty unless this process has the task's function."""
        self.args: list[Any] | None = None
        self.kwargs: dict[str, Any] | None = None
        """Both are None if the stored text is cut short or damaged."""
        try:
            arguments = parse_arguments(stored or "")
            args, kwargs = arguments.to_plain_json(self._reader)
        except READ_ERRORS:
            return
        names = self.names
        if arguments.names and arguments.get_names() != names[: len(args)]:
            names = [name for name in arguments.get_names() if name != VARIADIC]
        if self._signature:
            self.names = names
        variadic_name = self._signature.variadic_name if self._signature else ""
        all_names = [*(names + [variadic_name] * len(args))[: len(args)], *kwargs]
        entries = list(zip(all_names, [*args, *kwargs.values()], arguments.get_markers(), strict=True))

        def mask_arguments() -> list[Any]:
            return [self._mask_argument(*entry, is_positional=index < len(args)) for index, entry in enumerate(entries)]

        self.args, self.kwargs = arguments.replace_values(self._settled(mask_arguments))

    def mask_stored_value(self, text: str) -> Any:
        """Return a result or a progress value as masked plain JSON. Raises one of READ_ERRORS if it is damaged."""
        value = self._reader.read_text(text)
        return self._settled(lambda: self._value(value, 0))

    def text(self, text: str) -> str:
        if quoting := _QUOTED_ERROR.match(text):  # The rest is another job's error, with that job's secrets.
            text = quoting[1]
        return self._mask.text(self._known.text(text) if self._met else text)

    def _settled(self, show: Callable[[], T]) -> T:
        """A secret may be quoted before the place that names it, so meeting a new one calls for a second pass."""
        shown = show()
        if len(self._met) == self._known_count:
            return shown
        self._known_count = len(self._met)
        # Plain JSON has `bytes` in base64, but errors and logs quote their content.
        decoded_texts = {text for secret in self._met for text in _format_bytes(_decode_base64(secret))}
        self._known = Known(self._met | {text for text in decoded_texts if len(text) >= SHORTEST_QUOTED})
        return show()

    def _mask_argument(self, name: str, value: Any, marker: str, *, is_positional: bool) -> Any:
        if self._signature is None:
            if is_positional and not self._mask.hides(name, value):
                return self._mask_unnamed(value, 0)
        elif not marker and value is not None and self._signature.has_secret_annotation(name):
            return self._hide(value)  # It was enqueued as plain JSON, so no tag says which part is the secret.
        elif value and any(self._mask.hides(field, 0) for field in self._signature.get_omitted_field_names(name)):
            return self._hide(value)  # No key identifies the secret field. The 0 exempts a name such as `token_count`.
        return self._named(name, value, 0)

    def _mask_unnamed(self, value: Any, depth: int) -> Any:
        """Without the task's signature, any string that is not under a key may be a password."""
        if isinstance(value, list) and depth < DEEPEST:
            return [self._mask_unnamed(item, depth + 1) for item in value]
        return self._hide(value) if isinstance(value, str) else self._value(value, depth)

    def _named(self, name: str, value: Any, depth: int) -> Any:
        is_secret = self._mask.hides(name, value) or self._mask.hides(_decode_base64_text(name), value)
        return self._hide(value) if is_secret else self._value(value, depth)

    def _value(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict | list) and depth >= DEEPEST:
            return "..."
        if isinstance(value, dict):
            return {self.text(name): self._named(name, item, depth + 1) for name, item in value.items()}
        if isinstance(value, list):
            return [self._item(item, depth + 1) for item in value]
        return value

    def _item(self, item: Any, depth: int) -> Any:
        match item:
            case [str(name), value] if _HEADER_NAME.fullmatch(name):  # Headers often come as a list of pairs.
                return [self.text(name), self._named(name, value, depth + 1)]
        return self._value(item, depth)

    def _hide(self, value: Any) -> str:
        pending = [value]
        while pending and len(self._met) < MOST_REMEMBERED:
            item = pending.pop()
            if isinstance(item, dict | list):
                pending += item.values() if isinstance(item, dict) else item
            elif isinstance(item, bytes):
                pending += [*_format_bytes(item), b64encode(item).decode()]
            elif isinstance(item, str | int) and not isinstance(item, bool) and len(str(item)) >= SHORTEST_QUOTED:
                self._met |= {str(item), repr(str(item))[1:-1]}
        return MASK


def _format_bytes(content: bytes) -> list[str]:
    return [content.decode(errors="replace"), repr(content)[2:-1], content.hex()]


def _decode_base64(text: str) -> bytes:
    """Return `b""` if `text` is not base64."""
    try:
        return b64decode(text, validate=True) if len(text) % 4 == 0 else b""
    except ValueError:
        return b""


def _decode_base64_text(text: str) -> str:
    """Return the name that a `bytes` key has, as in raw HTTP headers, or an empty string."""
    content = _decode_base64(text)
    return content.decode() if content.isascii() else ""
