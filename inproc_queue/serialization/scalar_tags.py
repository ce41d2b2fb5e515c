"""The closed set of tags for values that contain no other values."""

import ipaddress
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec


class ScalarTag(NamedTuple):
    name: str
    encode: Callable[[Any], list[Any]]
    """Returns the payload, which is the value's plain JSON form, and any parameters."""
    decode: Callable[..., Any]


def _find_zone(value: datetime | time) -> ZoneInfo | None:
    """Return the IANA zone of a `tzinfo` from zoneinfo or pendulum (`key`), pytz (`zone`) or dateutil."""
    tzinfo = value.tzinfo
    path = getattr(tzinfo, "_filename", "")
    key = getattr(tzinfo, "key", None) or getattr(tzinfo, "zone", None) or path.rpartition("zoneinfo/")[2]
    try:
        return ZoneInfo(key) if key else None
    except (ZoneInfoNotFoundError, ValueError):
        return None


def _apply_zone(value: datetime, zone: ZoneInfo) -> datetime | None:
    """Return the same wall time and UTC offset in `zone`, or None if `zone` has another offset at that time."""
    candidates = (value.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    return next((candidate for candidate in candidates if candidate.utcoffset() == value.utcoffset()), None)


def _format_iso(value: datetime | time) -> str:
    text = value.isoformat()
    return f"{text.removesuffix('+00:00')}Z" if text.endswith("+00:00") else text


def _encode_datetime(value: datetime) -> list[Any]:
    zone = _find_zone(value)
    return [_format_iso(value), zone.key] if zone and _apply_zone(value, zone) else [_format_iso(value)]


def _decode_datetime(text: str, zone_key: str | None = None) -> datetime:
    value = datetime.fromisoformat(text)
    if zone_key is None:
        return value
    return _apply_zone(value, ZoneInfo(zone_key)) or value.astimezone(ZoneInfo(zone_key))


def _encode_time(value: time) -> list[Any]:
    zone = _find_zone(value) if value.utcoffset() is None else None
    return [_format_iso(value), zone.key] if zone else [_format_iso(value)]


def _decode_time(text: str, zone_key: str | None = None) -> time:
    value = time.fromisoformat(text)
    return value.replace(tzinfo=ZoneInfo(zone_key)) if zone_key else value


def _encode_bytes(value: bytes | bytearray) -> list[Any]:
    return [b64encode(value).decode()]


def _make_text_tag(name: str, parse: Callable[[str], Any]) -> ScalarTag:
    return ScalarTag(name, lambda value: [str(value)], parse)


_FLOAT_NAMES = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

TAGS_BY_TYPE: dict[type, ScalarTag] = {
    float: ScalarTag("$float", lambda value: [_FLOAT_NAMES[repr(value)]], float),  # Finite floats need no tag.
    bytes: ScalarTag("$bytes", _encode_bytes, b64decode),
    bytearray: ScalarTag("$bytearray", _encode_bytes, lambda text: bytearray(b64decode(text))),
    datetime: ScalarTag("$datetime", _encode_datetime, _decode_datetime),
    time: ScalarTag("$time", _encode_time, _decode_time),
    timedelta: ScalarTag(
        "$timedelta", lambda value: [msgspec.to_builtins(value)], lambda text: msgspec.convert(text, timedelta)
    ),
    range: ScalarTag(
        "$range",
        lambda value: [{"start": value.start, "stop": value.stop, "step": value.step}],
        lambda bounds: range(bounds["start"], bounds["stop"], bounds["step"]),
    ),
    date: _make_text_tag("$date", date.fromisoformat),
    ZoneInfo: _make_text_tag("$zone", ZoneInfo),
    UUID: _make_text_tag("$uuid", UUID),
    Decimal: _make_text_tag("$decimal", Decimal),
    Fraction: _make_text_tag("$fraction", Fraction),
    complex: _make_text_tag("$complex", complex),
    PosixPath: _make_text_tag("$path", PosixPath),
    PurePosixPath: _make_text_tag("$posix_path", PurePosixPath),
    PureWindowsPath: _make_text_tag("$windows_path", PureWindowsPath),
    **dict.fromkeys((ipaddress.IPv4Address, ipaddress.IPv6Address), _make_text_tag("$ip", ipaddress.ip_address)),
    **dict.fromkeys((ipaddress.IPv4Network, ipaddress.IPv6Network), _make_text_tag("$network", ipaddress.ip_network)),
    **dict.fromkeys(
        (ipaddress.IPv4Interface, ipaddress.IPv6Interface), _make_text_tag("$interface", ipaddress.ip_interface)
    ),
}
TAGS_BY_NAME = {tag.name: tag for tag in TAGS_BY_TYPE.values()}

DEFAULT_FACTORIES = {factory.__name__: factory for factory in (bool, dict, float, int, list, set, str, tuple)}
"""The values of `defaultdict.default_factory` that are preserved."""
