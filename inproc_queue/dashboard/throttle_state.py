"""The password throttle's entries, which the web workers of one host share through a file.

Each entry is an expiry time, and two copies merge by taking the later one. So the file needs no lock, and a process
that cannot read or write it still enforces the limits with its own copy.
"""

import heapq
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

import msgspec

FILE_NAME = "dashboard-throttle.json"


class ExpiringKeys:
    """At most `max_count` keys, each with an expiry time at most `max_ttl_seconds` in the future."""

    def __init__(self, max_count: int, max_ttl_seconds: float) -> None:
        self._max_count = max_count
        self._max_ttl_seconds = max_ttl_seconds
        self.expiry_times: dict[str, float] = {}

    def get_ttl(self, key: str, now: float) -> float:
        """Return the seconds until `key` expires; 0 if it is absent, or was set before the clock stepped back."""
        ttl = self.expiry_times.get(key, 0.0) - now
        return ttl if self._is_valid(ttl) else 0.0

    def merge(self, expiry_times: Mapping[str, float], now: float) -> None:
        """Extend each key to its time in `expiry_times`, then drop expired keys and those beyond `max_count`."""
        merged = {key: time for key, time in self.expiry_times.items() if self._is_valid(time - now)}
        for key, time in expiry_times.items():
            if self._is_valid(time - now):
                merged[key] = max(time, merged.get(key, 0.0))
        self.expiry_times = dict(heapq.nlargest(self._max_count, merged.items(), key=itemgetter(1)))

    def _is_valid(self, ttl: float) -> bool:
        return 0 < ttl <= self._max_ttl_seconds + 1  # The extra second covers rounding and concurrent writers.


class StateFile:
    """Saves and loads named `ExpiringKeys`."""

    def __init__(self, **tables: ExpiringKeys) -> None:
        self._tables = tables
        self._last_content = b""

    def load(self, directory: Path, now: float) -> None:
        with suppress(OSError, ValueError, msgspec.MsgspecError):
            content = (directory / FILE_NAME).read_bytes()
            if content != self._last_content:
                self._last_content = content
                stored_tables = msgspec.json.decode(content, type=dict[str, dict[str, float]])
                for name, table in self._tables.items():
                    table.merge(stored_tables.get(name, {}), now)

    def save(self, directory: Path) -> None:
        self._last_content = msgspec.json.encode({name: table.expiry_times for name, table in self._tables.items()})
        descriptor, temporary_path = tempfile.mkstemp(prefix=FILE_NAME, dir=directory)  # Mode 0600.
        try:
            with open(descriptor, "wb") as file:
                file.write(self._last_content)
            os.replace(temporary_path, directory / FILE_NAME)
        except OSError:
            os.unlink(temporary_path)
            raise
