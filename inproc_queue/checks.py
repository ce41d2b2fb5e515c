"""Validation of the plain values that users pass as options."""

import errno
import os
import stat
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TypeVar

from .errors import ConfigError

T = TypeVar("T")
Duration = float | timedelta

LONGEST_DURATION = 100 * 365 * 86400.0
LONGEST_NAME = 200
LARGEST_NUMBER = 2**31 - 1


def seconds(what: str, value: Duration, *, positive: bool = False) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ConfigError(f"{what} must be seconds or a timedelta, not {value!r:.80}")
    if not 0 <= number <= LONGEST_DURATION or (positive and number == 0):
        least = "more than 0" if positive else "at least 0"
        raise ConfigError(f"{what} must be {least} seconds and at most 100 years, not {value!r:.80}")
    return float(number)


def timestamp(what: str, value: datetime) -> float:
    if not isinstance(value, datetime):
        raise ConfigError(f"{what} must be a datetime, not {value!r:.80}")
    if value.utcoffset() is None:
        raise ConfigError(f"{what} has no time zone; use an aware datetime such as datetime.now(UTC)")
    if not 1970 <= value.year <= 2250:
        raise ConfigError(f"{what} must lie between the years 1970 and 2250, not in {value.year}")
    return value.timestamp()


def whole(what: str, value: int, least: int = 0, most: int = LARGEST_NUMBER) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise ConfigError(f"{what} must be a whole number from {least} to {most}, not {value!r:.80}")
    return int(value)


def priority(value: int) -> int:
    return whole("priority", value, -LARGEST_NUMBER)


def name(what: str, value: str) -> str:
    text = value.strip() if isinstance(value, str) else ""
    if not (0 < len(text) <= LONGEST_NAME and text.isprintable()):
        raise ConfigError(f"{what} must be 1 to {LONGEST_NAME} printable characters, not {value!r:.80}")
    return text


def queue_name(value: str) -> str:
    text = name("a queue's name", value)
    if "*" in text or "," in text:
        raise ConfigError(f"a queue's name cannot contain '*' or ',', which select queues: {value!r:.80}")
    return text


def choice(what: str, value: str, choices: Iterable[str]) -> str:
    text = str(value).strip().lower()
    if text not in choices:
        raise ConfigError(f"{what} must be one of {', '.join(choices)}, not {value!r:.80}{hint(text, choices)}")
    return text


def instance(what: str, value: T | None, kind: type[T]) -> T | None:
    if value is not None and not isinstance(value, kind):
        raise ConfigError(f"{what} must be a {kind.__name__}(...), not {value!r:.80}")
    return value


def validate_file_path(option_name: str, value: str | os.PathLike[str]) -> str:
    """Return the absolute path, with `~` expanded. The file and its directory need not exist yet."""
    text = os.fsdecode(value).strip() if isinstance(value, str | os.PathLike) else ""
    if not text:
        raise ConfigError(f"{option_name} must be a path, not {value!r:.80}")
    prefix = f"{option_name} {storable(text, 200)!r}"
    if "\0" in text or "\n" in text:
        raise ConfigError(f"{prefix} contains a NUL character or a line break")
    path = os.path.expanduser(text)
    if path.startswith("~"):
        raise ConfigError(f"{prefix} starts with the home directory of an unknown user")
    try:
        # os.path.abspath would collapse `..`, which selects another file after a symbolic link.
        path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except FileNotFoundError:
        raise ConfigError(f"{prefix} is relative to a working directory that was deleted") from None
    try:
        if stat.S_ISDIR(os.stat(path).st_mode):
            raise ConfigError(f"{prefix} is a directory; name a file in it")
    except OSError as error:
        if error.errno in (errno.ENAMETOOLONG, errno.ELOOP, errno.ENOTDIR):
            raise ConfigError(f"{prefix} is not a valid path: {error.strerror}") from None
    return path


def hint(word: str, known: Iterable[str]) -> str:
    """The end of an error message that suggests the nearest known word, if one is near."""
    from difflib import get_close_matches

    return "".join(f"; did you mean {match!r}?" for match in get_close_matches(word, list(known), n=1))


def storable(text: str, limit: int) -> str:
    """Free text, cut in the middle to about `limit` characters, in a form that both databases accept."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
