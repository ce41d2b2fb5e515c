"""The app's hooks and wrappers. A hook that raises is logged, and does not affect the job."""

from __future__ import annotations

import inspect
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from . import checks
from .codec import encode
from .errors import ConfigError
from .signature import inspect_signature
from .store.records import Draft

if TYPE_CHECKING:
    from .context import CurrentJob

JOB_EVENTS = ("enqueued", "started", "succeeded", "retrying", "failed")
ROLES = ("supervisor", "worker", "dispatcher", "scheduler")
PROCESS_EVENTS = (*(f"{role}_{moment}" for role in ROLES for moment in ("start", "stop")), "before_fork")

log = logging.getLogger("inproc_queue")


class Wrapper(NamedTuple):
    name: str
    create_manager: Callable[[CurrentJob], AbstractContextManager[object]]
    can_fail_job: bool
    """False for instrumentation and cleanup, whose exceptions are only logged."""


@dataclass(frozen=True, slots=True)
class JobEvent:
    name: str
    id: str
    task: str
    queue: str
    attempt: int = 0
    result: Any = None
    error: BaseException | None = None


class Hooks:
    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[..., object]]] = {}
        self.wrappers: list[Wrapper] = []
        self.stampers: list[Callable[[], dict[str, str]]] = []
        """Each says what to store with a job about its caller, such as a trace's context."""

    def add(self, event: str, callback: Callable[..., object]) -> None:
        event = checks.choice("the event", event, JOB_EVENTS + PROCESS_EVENTS)
        if inspect.iscoroutinefunction(callback):
            raise ConfigError(f"a hook must be a plain function; for async work on {event!r}, enqueue a task from it")
        try:
            inspect_signature(callback).bind(*[None] * (event in JOB_EVENTS))
        except TypeError:
            takes = "one argument, the JobEvent" if event in JOB_EVENTS else "no arguments"
            raise ConfigError(f"a hook for {event!r} must take {takes}") from None
        self.callbacks.setdefault(event, []).append(callback)

    def add_wrapper(self, wrapper: Callable[..., Any], *, can_fail_job: bool = True) -> None:
        if inspect.isasyncgenfunction(inspect.unwrap(wrapper)) or inspect.iscoroutinefunction(wrapper):
            raise ConfigError("a wrapper must be a plain generator or context manager; it wraps async tasks too")
        create_manager = contextmanager(wrapper) if inspect.isgeneratorfunction(wrapper) else wrapper
        name = getattr(wrapper, "__qualname__", type(wrapper).__qualname__)
        self.wrappers.append(Wrapper(name, create_manager, can_fail_job))

    def fire(self, event: str, *args: object) -> None:
        for callback in self.callbacks.get(event, ()):
            with _logged(event):
                callback(*args)

    def stamp(self, drafts: Sequence[Draft]) -> None:
        if self.stampers:
            meta: dict[str, str] = {}
            for stamper in self.stampers:
                with _logged("enqueued"):
                    meta |= stamper()
            text = encode(meta).decode() if meta else None
            for draft in drafts:
                draft.meta = draft.meta or text

    def enqueued(self, drafts: Sequence[Draft]) -> None:
        if "enqueued" in self.callbacks:
            for draft in drafts:
                if not draft.duplicate:
                    self.fire("enqueued", JobEvent("enqueued", draft.id, draft.plan.task, draft.plan.queue))


@contextmanager
def _logged(event: str) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        in_caller = event == "enqueued" and threading.current_thread() is threading.main_thread()
        if in_caller and not isinstance(error, Exception):
            raise  # Ctrl-C, or a server's signal handler: not the hook's doing.
        log.exception("A hook for %r failed", event)
