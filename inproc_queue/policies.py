"""The small objects that configure limits, deduplication and retention."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Literal

from . import checks
from .checks import Duration
from .codec import encode
from .errors import ConfigError
from .store.admission import Limit
from .store.records import DedupeRule
from .store.retention import Keep, Policy

KeyFunction = Callable[..., object]


@dataclass(frozen=True)
class Concurrency:
    """At most `limit` of a task's jobs run at once, over all workers.

    With `key`, a function of the call's arguments by name, each key has a limit of its own. Tasks that name the
    same `group` share the limit. With `excess="discard"`, a job is cancelled at once if `limit` are unfinished.
    """

    limit: int
    _: KW_ONLY
    key: KeyFunction | None = None
    group: str | None = None
    excess: Literal["wait", "discard"] = "wait"

    def __post_init__(self) -> None:
        object.__setattr__(self, "excess", checks.choice("excess", self.excess, ("wait", "discard")))
        self.for_task("task")

    def for_task(self, task: str) -> Limit:
        return _limit("concurrency", self, task, None)


@dataclass(frozen=True)
class Rate:
    """At most `limit` of a task's jobs start in any `per` seconds. `key` and `group` are as for Concurrency."""

    limit: int
    per: Duration = 1.0
    _: KW_ONLY
    key: KeyFunction | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        self.for_task("task")

    def for_task(self, task: str) -> Limit:
        return _limit("rate", self, task, checks.seconds("a rate's per", self.per, positive=True))


def _limit(kind: str, policy: Concurrency | Rate, task: str, per: float | None) -> Limit:
    if policy.key is not None and not callable(policy.key):
        raise ConfigError(f"a {kind} limit's key must be a function of the task's arguments, not {policy.key!r}")
    scope = task if policy.group is None else checks.name("a limit's group", policy.group)
    return Limit(f"{kind}:{scope}", checks.whole(f"a {kind} limit", policy.limit, 1), per, policy.key is not None)


@dataclass(frozen=True)
class Dedupe:
    """Which enqueues of one task, with one `key`, count as the same job.

    By default, all while that job is unfinished. `throttle`: all within that time of it. `debounce`: it waits
    until that long after the last, and takes the newest arguments. `keep_latest`: once it has started, one
    follow-up may wait, with the newest arguments.
    """

    key: str
    _: KW_ONLY
    throttle: Duration | None = None
    debounce: Duration | None = None
    keep_latest: bool = False

    def __post_init__(self) -> None:
        self.for_task("task")

    def for_task(self, task: str) -> DedupeRule:
        if not isinstance(self.key, str) or not self.key:
            raise ConfigError(f"a dedupe key must be a string that is not empty, not {self.key!r}")
        windows = {"throttle": self.throttle, "debounce": self.debounce}
        modes = {mode: checks.seconds(mode, span, positive=True) for mode, span in windows.items() if span is not None}
        if self.keep_latest:
            modes["keep_latest"] = 0.0
        if len(modes) > 1:
            raise ConfigError(f"Dedupe takes only one of {' and '.join(modes)}")
        mode, window = modes.popitem() if modes else ("unfinished", 0.0)
        return DedupeRule(f"{task}\n{key_text(self.key)}", mode, window)


@dataclass(frozen=True, kw_only=True)
class Retention:
    """How long, and how many, finished jobs are kept; None is no limit.

    `age` and `count` apply to succeeded and cancelled jobs, `failed_age` and `failed_count` to failed ones.
    """

    age: Duration | None = timedelta(days=1)
    count: int | None = 1_000_000
    failed_age: Duration | None = None
    failed_count: int | None = None

    def __post_init__(self) -> None:
        self.policy()

    def policy(self) -> Policy:
        return Policy(_keep(self.age, self.count), _keep(self.failed_age, self.failed_count))


def _keep(age: Duration | None, count: int | None) -> Keep:
    return Keep(
        None if age is None else checks.seconds("a retention's age", age),
        None if count is None else checks.whole("a retention's count", count),
    )


DEFAULT_RETENTION = Retention()
"""Compared by identity, to tell a queue without `retention=` from one that sets the default values."""


def key_text(key: object) -> str:
    """A key as short, printable text. 42 and "42" are one key, as are a UUID and its string."""
    text = key if isinstance(key, str) else encode(key).decode().strip('"')
    if len(text) <= checks.LONGEST_NAME and text.isprintable():
        return text
    from hashlib import sha256

    return sha256(text.encode(errors="surrogatepass")).hexdigest()
