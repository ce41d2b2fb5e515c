"""Numbers as people read them."""

from datetime import datetime

from ..timing import Timing


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{round(seconds / size, 1 if seconds < 10 * size else 0):g} {unit}"
    if 0 < seconds < 0.9995:
        return f"{round(seconds * 1000, 1 if seconds < 0.01 else 0):g} ms"
    return f"{round(max(seconds, 0), 1 if seconds < 10 else 0):g} s"


def stamp(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S} UTC"


def relative(when: datetime | None, now: float) -> str:
    if when is None:
        return "-"
    ago = round(now - when.timestamp())
    return "just now" if ago == 0 else f"{span(ago)} ago" if ago > 0 else f"in {span(-ago)}"


def counted(number: int, noun: str = "job") -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def recurrence(timing: Timing) -> str:
    return f"every {span(timing.every)}" if timing.every else f"{timing.cron} ({timing.timezone})"
