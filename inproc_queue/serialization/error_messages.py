"""Describes validation errors without quoting the input, which may be a secret."""

import re
from typing import Any

import msgspec

from .plain_json import MASK

MAX_MESSAGE_LENGTH = 2000
MAX_PYDANTIC_ERRORS = 3

_QUOTED_VALUE = re.compile(r"(Invalid (?:enum )?value) .*?( - at (?:`key` in )?`\$[^`]*`)?", re.DOTALL)


def describe_error(error: Exception, json_text: Any) -> str:
    """Return the message of `error`, which decoding `json_text` raised."""
    is_msgspec_error = isinstance(error, msgspec.MsgspecError)
    if is_msgspec_error and error.__cause__ is None:
        match = _QUOTED_VALUE.fullmatch(str(error))
        return match[1] + (match[2] or "") if match else str(error)
    # The rest comes from the application's validators and constructors.
    cause: Any = error.__cause__ if is_msgspec_error else error
    inputs = _collect_scalars(json_text)
    if type(cause).__module__.startswith("pydantic_core") and hasattr(cause, "errors"):
        return "; ".join(
            f"{'.'.join(map(str, detail['loc'])) or cause.title}: {_redact(detail['msg'], inputs)}"
            for detail in cause.errors()[:MAX_PYDANTIC_ERRORS]
        )
    return f"{type(cause).__name__}: {_redact(str(cause), inputs)}"


def _collect_scalars(json_text: Any) -> list[str]:
    """Return the text of each string and number, longest first."""
    try:
        pending = [msgspec.json.decode(json_text)]
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return []
    scalars = set()
    while pending:
        data = pending.pop()
        if isinstance(data, dict | list):
            pending += data.values() if isinstance(data, dict) else data
        elif data is not None and not isinstance(data, bool) and (text := str(data).strip()):
            scalars |= {text, repr(text)[1:-1]}
    return sorted(scalars, key=len, reverse=True)


def _redact(message: str, inputs: list[str]) -> str:
    if len(message) > MAX_MESSAGE_LENGTH:  # Truncating it could leave part of a secret that no input matches.
        return "(the message is too long to show)"
    for text in inputs:
        if len(text) < 4:  # As a substring, it would match parts of unrelated words.
            message = re.sub(rf"(?<![\w*]){re.escape(text)}(?![\w*])", MASK, message) if text in message else message
        else:
            message = message.replace(text, MASK).replace(text.upper(), MASK).replace(text.lower(), MASK)
    return message
