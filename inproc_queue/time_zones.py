"""Time zones of schedules, which are stored by name: `UTC`, an IANA name, or a fixed offset such as `+05:30`."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from . import checks
from .errors import ConfigError

_REMEDY = 'pass an IANA name such as "Europe/Berlin", or a fixed offset such as "+01:00"'


def validate_time_zone(value: str | tzinfo) -> str:
    """Return the name under which `value` is stored, or raise ConfigError."""
    if not isinstance(value, tzinfo):
        return _validate_name(value)
    # zoneinfo, pendulum and dateutil keep the IANA name in `key`; pytz keeps it in `zone`.
    if iana_name := getattr(value, "key", None) or getattr(value, "zone", None):
        return _validate_name(iana_name)
    return _infer_name(value)


def load_time_zone(name: str) -> tzinfo:
    """Return the zone for a stored name, or raise ConfigError if this host does not have it."""
    if name == "UTC":
        return UTC
    if re.fullmatch(r"[+-]([01][0-9]|2[0-3]):[0-5][0-9]", name):
        return timezone(datetime.strptime(name, "%z").utcoffset() or timedelta())
    from zoneinfo import ZoneInfo, available_timezones

    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name)
    if iana_names := available_timezones():
        raise ConfigError(f"unknown time zone {name!r}{checks.hint(name, iana_names) or f'; {_REMEDY}'}")
    raise ConfigError(f"cannot load time zone {name!r}: no time zone database is installed; run: pip install tzdata")


def _validate_name(value: str) -> str:
    name = checks.name("timezone", value)
    if name.upper() == "UTC":
        return "UTC"
    try:
        load_time_zone(name)
    except ConfigError:
        from zoneinfo import available_timezones

        for iana_name in available_timezones():
            if iana_name.lower() == name.lower():
                return iana_name
        raise
    return name


def _infer_name(zone: tzinfo) -> str:
    """Name a `tzinfo` by its offsets. Its label alone proves nothing: a fixed offset may be labelled "CET"."""
    label, offsets = str(zone), _sample_offsets(zone)
    if time.daylight and label in time.tzname:
        raise ConfigError(
            f"timezone {label} is one of this host's UTC offsets, as astimezone() returns it, "
            f"and would not follow daylight saving time; {_REMEDY}"
        )
    with suppress(ConfigError):
        name = _validate_name(label)
        if _sample_offsets(load_time_zone(name)) == offsets:
            return name
    offset = offsets[0]
    if len(set(offsets)) > 1 or offset is None or offset % timedelta(minutes=1):
        raise ConfigError(f"timezone {label:.80} has neither an IANA name nor a fixed offset in minutes; {_REMEDY}")
    return timezone(offset).tzname(None).removeprefix("UTC") or "UTC"


def _sample_offsets(zone: tzinfo) -> list[timedelta | None]:
    """Return the zone's UTC offset in each week of the next year."""
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return [(today + timedelta(weeks=week)).astimezone(zone).utcoffset() for week in range(53)]
