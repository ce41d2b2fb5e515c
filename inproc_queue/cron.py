"""Cron expressions with the meaning that they have in crontab.

croniter searches for the matching times, but its parser differs from crontab's: it reads `9-9` as every hour, and
`*/2` with a weekday as a union. So the fields are expanded here, and croniter receives only lists of values.
"""

import heapq
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache

from msgspec import Struct

from . import checks
from .errors import ConfigError

SEARCH_LIMIT_YEARS = 50
"""29 February falls on a given weekday at least once in 40 years."""

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class _Field(Struct, frozen=True):
    name: str
    values: range
    timedelta_unit: str | None
    value_names: tuple[str, ...] = ()


_SECOND = _Field("second", range(60), "seconds")
_MINUTE = _Field("minute", range(60), "minutes")
_HOUR = _Field("hour", range(24), "hours")
_DAY = _Field("day of month", range(1, 32), "days")
_MONTH = _Field(
    "month", range(1, 13), None, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
)
_WEEKDAY = _Field("weekday", range(7), "days", ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))
_FIELDS = (_SECOND, _MINUTE, _HOUR, _DAY, _MONTH, _WEEKDAY)


class CronExpression(Struct, frozen=True):
    alternatives: tuple[str, ...]
    """Expressions for croniter, in each of which both day fields must match. A time must match one of them."""
    has_fixed_hours: bool

    def iterate_matches(self, start: datetime) -> Iterator[datetime]:
        """Yield the matching times after `start`, in order. They are naive if `start` is."""
        from croniter import croniter

        iterators = [
            croniter(
                alternative, start, day_or=False, second_at_beginning=True, max_years_between_matches=SEARCH_LIMIT_YEARS
            ).all_next(datetime)
            for alternative in self.alternatives
        ]
        # Datetimes of one zone compare by wall clock, which misorders a repeated hour.
        return heapq.merge(*iterators, key=croniter.datetime_to_timestamp)


def validate_cron(value: str) -> str:
    """Return the expression in its stored form, or raise ConfigError."""
    expression = " ".join(str(value).lower().split())
    _reject_crontab_line(expression)
    checks.name("cron", expression)
    if next(parse_cron(expression, strict=True).iterate_matches(datetime.now(UTC)), None) is None:
        raise ConfigError(f"bad cron expression {expression!r}: no date matches its day of month, month and weekday")
    return expression


@lru_cache(maxsize=256)
def parse_cron(expression: str, *, strict: bool = False) -> CronExpression:
    """Parse a lowercase expression. `strict` rejects misleading forms, which a stored schedule may still have."""
    try:
        return _parse_fields(_split_fields(expression), strict)
    except ValueError as error:
        raise ConfigError(f"bad cron expression {expression!r}: {error}") from None


def matches_unexpanded(expression: str, local_time: datetime) -> bool:
    """Return whether croniter's own parser, with which release 0.1 computed `next_at`, matches `local_time`."""
    from croniter import croniter

    return croniter.match(expression, local_time, second_at_beginning=True, precision_in_seconds=1)


def _reject_crontab_line(expression: str) -> None:
    """The messages do not quote a command or variable, which may contain a password."""
    if re.match(r"(cron_)?tz ?=", expression):
        raise ConfigError('cron must not contain CRON_TZ= or TZ=; pass the zone as timezone=, such as "Europe/Berlin"')
    if re.match(r"\w+ ?=", expression):
        raise ConfigError("cron must not contain a variable assignment; pass only the time fields")
    words = expression.split()
    field_count = 1 if expression.startswith("@") else 5
    weekday_pattern = rf"(?:[\d*?,/#-]|l(?![a-z])|(?:{'|'.join(_WEEKDAY.value_names)})[a-z]*+)+"
    if not all(re.fullmatch(weekday_pattern, word) for word in words[field_count:]):
        raise ConfigError(
            f"cron has a command, a comment or an invalid field after {' '.join(words[:field_count])!r:.80}; "
            "pass only the time fields, or use every= for an interval"
        )


def _split_fields(expression: str) -> list[str]:
    if expression.startswith("@") and expression not in _ALIASES:
        raise ValueError(f"the aliases are {', '.join(_ALIASES)}; for an interval, use every=")
    texts = _ALIASES.get(expression, expression).split()
    if len(texts) not in (5, 6):
        raise ValueError("it needs five fields, or six with the seconds first")
    return texts if len(texts) == 6 else ["0", *texts]


def _parse_fields(texts: list[str], strict: bool) -> CronExpression:
    expanded = [_expand_field(field, text, strict) for field, text in zip(_FIELDS, texts, strict=True)]
    [seconds], [minutes], [hours], day_lists, [months], weekday_lists = expanded
    day_text, weekday_text = texts[3], texts[5]
    # In crontab either day field may match, unless one of them starts with `*`.
    is_union = not day_text.startswith(("*", "?")) and not weekday_text.startswith(("*", "?"))
    if is_union and ("w" in day_text or "#" in weekday_text or "l" in weekday_text):
        if strict:
            raise ValueError(
                f"day of month {day_text!r} with weekday {weekday_text!r} is ambiguous; "
                "write * for one of them, or use two schedules"
            )
        is_union = False
    if is_union:
        day_pairs = [(days, "*") for days in day_lists] + [("*", weekdays) for weekdays in weekday_lists]
    else:
        day_pairs = [(days, weekdays) for days in day_lists for weekdays in weekday_lists]
    alternatives = tuple(f"{seconds} {minutes} {hours} {days} {months} {weekdays}" for days, weekdays in day_pairs)
    return CronExpression(alternatives, has_fixed_hours=hours != "*")


def _expand_field(field: _Field, text: str, strict: bool) -> list[str]:
    """Return one list of the numeric values and one of the extensions (`L`, `W`, `#`), omitting an empty one."""
    if text == "?" and field in (_DAY, _WEEKDAY):
        return ["*"]
    if field is _DAY and (match := re.fullmatch(r"([0-9]+)w|w([0-9]+)", text)):
        return [f"{_parse_value(field, match[1] or match[2])}w"]
    values: set[int] = set()
    extensions: list[str] = []
    for term in text.split(","):
        if field is _DAY and term == "l":
            extensions.append(term)
        elif field is _WEEKDAY and (match := re.fullmatch(r"l([0-9]+)", term)):
            extensions.append(f"l{_parse_value(field, match[1])}")
        elif field is _WEEKDAY and (match := re.fullmatch(r"([\w-]+)#0*([1-5])", term)):
            extensions += [f"{weekday}#{match[2]}" for weekday in _expand_term(field, match[1], strict)]
        else:
            values.update(_expand_term(field, term, strict))
    if len(values) == len(field.values):
        return ["*"]
    return [",".join(map(str, items)) for items in (sorted(values), extensions) if items]


def _expand_term(field: _Field, term: str, strict: bool) -> list[int]:
    """Expand `*`, `first` or `first-last`, each with an optional `/step`."""
    if re.match(r"[rh](?![a-z])", term) or "~" in term:
        raise ValueError("random and hashed fields are not supported")
    match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([0-9]+))?", term)
    if not match:
        raise ValueError(f"{field.name} {term!r} is not a value, a range or a step")
    first_text, last_text, step_text = match.groups()
    minimum, maximum, value_count = field.values[0], field.values[-1], len(field.values)
    step = int(step_text or 1)
    if step == 0:
        raise ValueError(f"the step in {field.name} {term!r} must be at least 1")
    if strict and step > value_count:
        remedy = f"use every=timedelta({field.timedelta_unit}={step})" if field.timedelta_unit else "use every="
        raise ValueError(
            f"a step does not carry over into the next field, so the {field.name} step must be at most "
            f"{value_count}, not {step}; for a longer interval, {remedy}"
        )
    first = _parse_value(field, first_text) if first_text else minimum
    if last_text:
        last = maximum if field is _DAY and last_text == "l" else _parse_value(field, last_text)
    elif first_text and not step_text:
        last = first
    else:
        last = maximum
        # Implementations disagree on whether an open weekday range ends at 6 or at 7.
        if strict and field is _WEEKDAY and first > 0 and (7 - first) % step == 0:
            raise ValueError(f"weekday {term!r} is ambiguous about Sunday; write a range or a list, such as 1-5/2")
    if last < first:
        last += value_count
    return [minimum + (value - minimum) % value_count for value in range(first, last + 1, step)]


def _parse_value(field: _Field, text: str) -> int:
    minimum, maximum = field.values[0], 7 if field is _WEEKDAY else field.values[-1]
    if text in field.value_names:
        return minimum + field.value_names.index(text)
    if text.isascii() and text.isdigit() and minimum <= int(text) <= maximum:
        return int(text)
    names = f" or {field.value_names[0]} to {field.value_names[-1]}" if field.value_names else ""
    raise ValueError(f"the {field.name} must be {minimum} to {maximum}{names}, not {text!r}")
