"""A task's function and its checked options, as the queue uses them."""

import inspect
import logging
import math
import random
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any, Literal, TypedDict

from . import checks
from .callables import is_async_callable, validate_task_callable, wraps_async_callable
from .checks import Duration
from .errors import Abort, ArgumentError, ConfigError, Snooze
from .policies import Concurrency, Rate, Retention, key_text
from .signature import Signature
from .store.admission import Limit, Rules
from .store.records import Draft, Plan
from .timing import Missed, Timing

DEFAULT_BACKOFF_SECONDS = 2.0
DEFAULT_MAX_BACKOFF_SECONDS = 3600.0
DEFAULT_MAX_BACKOFF_FACTOR = 20
"""Four doublings and the maximum jitter, so that the default cap never shortens one of the five default retries."""
_SCHEDULE_OPTIONS = {"cron", "every", "timezone", "missed", "start", "end", "max_runs", "overlap"}

log = logging.getLogger("inproc_queue")


class TaskOptions(TypedDict, total=False):
    name: str
    aliases: Sequence[str]
    queue: str
    priority: int
    retries: int
    backoff: Duration | Callable[[int, BaseException], Duration]
    max_backoff: Duration | None
    retry_on: type[BaseException] | Sequence[type[BaseException]]
    timeout: Duration | None
    expires: Duration | None
    on_crash: Literal["retry", "fail"]
    concurrency: Concurrency | int | None
    rate: Rate | None
    retention: Retention | None
    cron: str | None
    every: Duration | None
    timezone: str | tzinfo
    missed: Missed
    start: datetime | None
    end: datetime | None
    max_runs: int | None
    overlap: bool


class Definition:
    def __init__(
        self,
        function: Callable[..., Any],
        options: TaskOptions,
        *,
        remote: bool = False,
        batch: tuple[int, float] | None = None,
    ) -> None:
        """`batch` is the most jobs that one call takes, and the longest that a job waits for company."""
        for option in options.keys() - TaskOptions.__annotations__.keys():
            raise ConfigError(f"unknown task option {option!r}{checks.hint(option, TaskOptions.__annotations__)}")
        function = validate_task_callable(function)
        self.function, self.remote, self.batch = function, remote, batch
        self.is_async = is_async_callable(function)
        self.wraps_async = wraps_async_callable(function)
        self.runs_on_loop = self.is_async
        """A worker sets this once a synchronous decorator has returned the awaitable of the function that it wraps."""
        self.wrap_coroutine: Callable[[Coroutine[Any, Any, Any]], Coroutine[Any, Any, Any]] | None = None
        """Set by an integration that needs async setup or cleanup around the part of a job that runs on the loop."""
        self.name = checks.name("a task's name", options["name"] if "name" in options else _default_name(function))
        aliases = options.get("aliases", ())
        self.aliases = [checks.name("an alias", a) for a in ([aliases] if isinstance(aliases, str) else aliases)]
        self.retries = checks.whole("retries", options.get("retries", 5))
        backoff = options.get("backoff", DEFAULT_BACKOFF_SECONDS)
        self._backoff = backoff if callable(backoff) else checks.seconds("backoff", backoff)
        self._max_backoff = _optional_seconds("max_backoff", options.get("max_backoff"))
        if "backoff" in options and not callable(self._backoff) and self._backoff > (self._max_backoff or math.inf):
            raise ConfigError(f"max_backoff ({self._max_backoff:g} s) must be at least backoff ({self._backoff:g} s)")
        self.retry_on = _exception_classes(options.get("retry_on", BaseException))
        self.timeout = _optional_seconds("timeout", options.get("timeout"))
        self.retention = checks.instance("retention", options.get("retention"), Retention)

        concurrency = options.get("concurrency")
        concurrency = Concurrency(concurrency) if isinstance(concurrency, int) else concurrency
        self._concurrency = checks.instance("concurrency", concurrency, Concurrency)
        self._rate = checks.instance("rate", options.get("rate"), Rate)
        self.rules = Rules(
            self._concurrency.for_task(self.name) if self._concurrency else None,
            self._rate.for_task(self.name) if self._rate else None,
            once=checks.choice("on_crash", options.get("on_crash", "retry"), ("retry", "fail")) == "fail",
        )
        self.has_limits = bool(concurrency or self._rate)
        self.plan = Plan(
            self.name,
            checks.queue_name(options.get("queue", "default")),
            checks.priority(options.get("priority", 0)),
            expires=_optional_seconds("expires", options.get("expires")),
            discard_over=concurrency.limit if concurrency and concurrency.excess == "discard" else None,
        )
        self.timing = timing_of(options)

    @property
    def _code(self) -> CodeType | None:
        return getattr(inspect.unwrap(self.function), "__code__", None)

    @property
    def origin(self) -> str:
        return f"{code.co_filename}:{code.co_firstlineno}" if (code := self._code) else repr(self.function)

    def yields_to(self, other: "Definition") -> bool:
        """Whether `other` may take its name: a module that is run again, as a script or after an error, may."""
        run_again = self.origin == other.origin and self._code is not other._code and self._code == other._code
        return self.remote or run_again

    @cached_property
    def signature(self) -> Signature:
        """Made on first use, by when the names in the annotations are defined."""
        return Signature(self.name, self.function, per_item=self.batch is not None)

    def draft(self, job: str, plan: Plan, args: Sequence[Any], kwargs: Mapping[str, Any], limit: int) -> Draft:
        draft = Draft(job, plan, self.signature.encode(args, kwargs, limit))
        if self.has_limits:
            keyed = any(policy and policy.key for policy in (self._concurrency, self._rate))
            named = self.signature.by_name(args, kwargs) if keyed else {}
            draft.slot = self._keyed_name(self.rules.concurrency, self._concurrency, named)
            draft.rate = self._keyed_name(self.rules.rate, self._rate, named)
            if keyed:
                keys = [(name or "").partition("\n")[2] for name in (draft.slot, draft.rate)]
                draft.gate = "\n".join([plan.queue, plan.task, *keys])
        return draft

    def retry_delay(self, failures: int, error: BaseException) -> float | None:
        """The seconds until the next attempt, or None if `error`, failure number `failures`, is final."""
        if failures > self.retries or not isinstance(error, self.retry_on):
            return None
        first = self._backoff
        if callable(first):
            try:
                return min(
                    checks.seconds("what backoff returns", first(failures, error)), self._max_backoff or math.inf
                )
            except BaseException:
                log.exception("The backoff function of %s failed; using the default", self.name)
                first = DEFAULT_BACKOFF_SECONDS
        max_backoff = self._max_backoff or max(DEFAULT_MAX_BACKOFF_SECONDS, DEFAULT_MAX_BACKOFF_FACTOR * first)
        return min(first * 2.0 ** min(failures - 1, 64) * random.uniform(1, 1.25), max_backoff)

    def select_error(self, error: BaseException) -> BaseException:
        """Return the exception that decides the outcome: `error` itself, unless it is an exception group.

        In a group, the precedence is Abort, then the longest Snooze, then the first match of `retry_on`.
        """
        if not isinstance(error, BaseExceptionGroup):
            return error
        members = flatten_exception_group(error)
        if aborts := [member for member in members if isinstance(member, Abort)]:
            return aborts[0]
        if snoozes := [member for member in members if isinstance(member, Snooze)]:
            return max(snoozes, key=lambda snooze: snooze.delay)
        if len(members) > 1 and isinstance(error, self.retry_on):
            return error
        return next((member for member in members if isinstance(member, self.retry_on)), error)

    def _keyed_name(self, limit: Limit | None, policy: Any, named: dict[str, Any]) -> str | None:
        if limit is None or not limit.keyed:
            return limit.name if limit else None
        try:
            return f"{limit.name}\n{key_text(policy.key(**named))}"
        except Exception as error:
            # A TypeError names parameters. Any other message may quote an argument that is a secret.
            cause = error if isinstance(error, TypeError) else type(error).__name__
            raise ArgumentError(
                f"{self.name}: its limit's key function failed ({cause}); it is called with every argument by "
                "name, as in `lambda account_id, **_: account_id`"
            ) from error


def flatten_exception_group(group: BaseException) -> list[BaseException]:
    """Return the exceptions in `group` that are not groups, in order and at any depth."""
    members, stack = [], [group]
    while stack:
        if isinstance(error := stack.pop(), BaseExceptionGroup):
            stack.extend(reversed(error.exceptions))
        else:
            members.append(error)
    return members


def timing_of(options: TaskOptions) -> Timing | None:
    given: dict[str, Any] = {option: value for option, value in options.items() if option in _SCHEDULE_OPTIONS}
    if given.get("cron") is not None or given.get("every") is not None:
        return Timing.checked(**given)
    for option in given.keys() - {"cron", "every"}:
        raise ConfigError(f"{option}= belongs to a schedule, so it needs cron= or every=")
    return None


def module_name(name: str) -> str:
    """The name under which another process would import a module, even the one that runs as a script."""
    module = sys.modules.get(name)
    if name not in ("__main__", "__mp_main__") or module is None:
        return name
    if module.__spec__:
        return module.__spec__.name
    return Path(getattr(module, "__file__", None) or name).stem


def _default_name(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__qualname__"):
        raise ConfigError(f"{function!r} has no name of its own; give the task one with name=")
    return f"{module_name(function.__module__)}.{function.__qualname__}"


def _optional_seconds(what: str, value: Duration | None) -> float | None:
    return None if value is None else checks.seconds(what, value, positive=True)


def _exception_classes(given: Any) -> tuple[type[BaseException], ...]:
    classes = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in classes):
        raise ConfigError(f"retry_on must be an exception class or several, not {given!r}")
    return classes
