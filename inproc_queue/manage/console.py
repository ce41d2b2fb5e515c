"""A queue as its operators see it: secrets masked, and costly totals shared among all who look."""

import time
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from .. import checks
from ..definition import Definition
from ..errors import ConfigError
from ..queue import JobQueue
from ..store import schema
from .masking import Masked
from .secrecy import Mask

T = TypeVar("T")

REST_PER_ROW = 1e-5
"""About a hundred times what it takes to count a row, so that recounting uses about 1% of a processor."""
LONGEST_REST = 60.0
MOST_SHARED = 200


class Console:
    def __init__(self, jobs: JobQueue, mask: Iterable[str] = ()) -> None:
        self.jobs = jobs
        self._mask = Mask([checks.name("a name to mask", name) for name in ([mask] if isinstance(mask, str) else mask)])
        self._shared: dict[Hashable, tuple[float, Any]] = {}

    @cached_property
    def salt(self) -> str:
        """Random, never shown, and the same in every process."""
        return self.jobs.database.read(schema.identity)

    def masked(self, task: str, stored_args: str | None) -> Masked:
        return Masked(self._mask, self.jobs.definitions.get(task), stored_args)

    def definition(self, task: str) -> Definition:
        if found := self.jobs.definitions.get(name := checks.name("task", task)):
            return found
        short = [known for known in self.jobs.definitions if known.rpartition(".")[2] == name]
        advice = f"; did you mean {short[0]!r}?" if short else checks.hint(name, self.jobs.definitions)
        raise ConfigError(f"this app has no task {name!r}{advice}")

    def shared(self, key: Hashable, compute: Callable[[], tuple[T, int]]) -> T:
        """A value that is kept the longer, the more rows `compute` says that it read."""
        shared = self._shared
        expires, value = shared.get(key, (0.0, None))
        if time.monotonic() >= expires:
            if expires:  # Meanwhile other viewers get the last value, and do not compute it again.
                shared[key] = (time.monotonic() + 1, value)
            started = time.monotonic()
            try:
                value, rows = compute()
            except BaseException:
                shared.pop(key, None)
                raise
            if len(shared) >= MOST_SHARED:
                shared.clear()
            # A slow count earns a longer rest, but within bounds: one hiccup must not leave a small queue stale.
            rest = min(max(100 * (time.monotonic() - started), rows * REST_PER_ROW), 4 * rows * REST_PER_ROW)
            shared[key] = (time.monotonic() + min(rest, LONGEST_REST), value)
        result: T = value
        return result

    def forget(self) -> None:
        """After an action, whoever took it should see its effect."""
        self._shared = {}
