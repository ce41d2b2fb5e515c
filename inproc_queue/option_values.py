"""Reading run options, whose values may be Python's, TOML's or the text of a flag or a variable."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from . import checks
from .errors import ConfigError

Parser = Callable[[str, Any], Any]
"""Takes the name to use in an error, and the value."""


def parse(given: Mapping[str, Any], parsers: Mapping[str, Parser], spell: Callable[[str], str] = str) -> dict[str, Any]:
    """Check the names and values, and leave out None. `spell` gives an option's name as its source would."""
    options = {}
    for spelling, value in given.items():
        name = str(spelling).strip().lower().replace("-", "_")
        if name not in parsers:
            advice = checks.hint(name, parsers) or f" (known: {', '.join(parsers)})"
            raise ConfigError(f"unknown run option {spell(repr(name)[1:-1][:80])}{advice}")
        if name in options:
            raise ConfigError(f"{spell(name)} is given twice")
        if value is not None:
            try:
                options[name] = parsers[name](spell(name), value)
            except RecursionError:
                raise ConfigError(f"{spell(name)} is nested too deeply") from None
    return options


def _number(value: Any) -> Any:
    """The number that a string spells; anything else is left for the caller to accept or refuse."""
    try:
        return msgspec.json.decode(value, type=int | float) if isinstance(value, str) else value
    except (msgspec.MsgspecError, UnicodeError):
        return value


def _count(most: int) -> Parser:
    return lambda what, value: checks.whole(what, _number(value), 1, most)


def _seconds(what: str, value: Any) -> float:
    return checks.seconds(what, _number(re.sub(r"(?<=\d) *s *$", "", value) if isinstance(value, str) else value))


def _switch(what: str, value: Any) -> bool:
    on, off = ("on", "true", "yes", "1"), ("off", "false", "no", "0")
    return checks.choice(what, value, on + off) in on


def _memory(what: str, value: Any) -> int:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([mg])(?:i?b)?)?", str(value).strip().lower())
    if not match or float(match[1]) == 0:
        raise ConfigError(f"{what} must be megabytes, or a size such as 512MB or 2GB, not {value!r:.80}")
    return int(float(match[1]) * (1 << 30 if match[2] == "g" else 1 << 20))


def _queues(what: str, value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ConfigError(f"{what} must be queue names, as a list or with commas between them, not {value!r:.80}")
    patterns = tuple(checks.name(what, part) for item in items for part in item.split(",") if part.strip())
    if not patterns or any("*" in pattern[:-1] for pattern in patterns):
        raise ConfigError(f"{what} must name queues, with '*' only at the end of a name, not {value!r:.80}")
    return patterns


def _workers(what: str, value: Any) -> list[dict[str, Any]]:
    try:
        pools = msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.MsgspecError, UnicodeError):
        pools = None
    if not pools or not isinstance(pools, list | tuple) or not all(isinstance(pool, Mapping) for pool in pools):
        raise ConfigError(f'{what} must be a list of pools, such as [{{"queues": "mail", "threads": 2}}]')
    return [parse(pool, POOL_OPTIONS, lambda name: f"{what}: {name}") for pool in pools]


POOL_OPTIONS: dict[str, Parser] = {
    "queues": _queues,
    "threads": _count(10_000),
    "coroutines": _count(100_000),
    "processes": _count(1_000),
}
RUN_OPTIONS: dict[str, Parser] = {
    "mode": lambda what, value: checks.choice(what, value, ("async", "fork", "off")),
    **POOL_OPTIONS,
    "workers": _workers,
    "shutdown_timeout": _seconds,
    "recycle_timeout": _seconds,
    "recurring": _switch,
    "loop": lambda what, value: checks.choice(what, value, ("server", "own")),
    "max_jobs": _count(checks.LARGEST_NUMBER),
    "max_memory": _memory,
    "pidfile": checks.validate_file_path,
    "config": checks.validate_file_path,
}
