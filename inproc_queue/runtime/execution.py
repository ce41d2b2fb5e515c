"""One call of a task, from its stored arguments to its verdict. Nothing that the task raises gets past here."""

import sys
import traceback
from collections.abc import Callable, Coroutine, Sequence
from inspect import CO_COROUTINE, isawaitable
from time import monotonic
from typing import Any

from ..codec import stored_text
from ..context import Run, running
from ..errors import Abort
from ..signature import Arguments
from ..store import runs
from . import offspring, verdicts
from .verdicts import SHUTDOWN
from .wrappers import WrapperStack

NO_EVENT_LOOP_MESSAGES = ("no running event loop", "There is no current event loop")


def run_plain(run: Run) -> None:
    running.set(run)
    begin, conclude = _BATCH if run.batch else _SINGLE
    if (call := begin(run)) is None:
        return
    try:
        if run.workplace.jobs.hooks.wrappers:
            with WrapperStack(run):
                value = _call_on_thread(run, call)
        else:
            value = _call_on_thread(run, call)
    except BaseException as error:
        offspring.exit_if_forked_by(run, error)
        conclude(run, None, error)
    else:
        conclude(run, value, None)


async def run_async(run: Run) -> None:
    running.set(run)
    begin, conclude = _BATCH if run.batch else _SINGLE
    if (call := begin(run)) is None:
        return
    definition = run.definition
    try:
        if run.workplace.jobs.hooks.wrappers or definition.wrap_coroutine or not definition.is_async:
            with WrapperStack(run):
                value = await _create_coroutine(run, definition.function, call)
        else:  # The common case, without an intermediate coroutine.
            value = await definition.function(*call[0], **call[1])
            while value is not None and isawaitable(value):
                value = await value
    except BaseException as error:
        if isinstance(error, sys.modules["asyncio"].CancelledError) and run.workplace.is_stopping():
            run.stop = run.stop or SHUTDOWN  # The server is clearing its loop.
        conclude(run, None, error)
    else:
        conclude(run, value, None)


def hand_back(run: Run) -> None:
    """End a run that never started, free of charge."""
    for member in run.batch or (run,):
        member.ending = runs.unstarted(member.seq, member.claim)


def abandon(run: Run) -> None:
    """End a coroutine's run whose event loop has closed under it."""
    run.stop = run.stop or SHUTDOWN
    if run.started:
        _, conclude = _BATCH if run.batch else _SINGLE
        conclude(run, None, GeneratorExit())
    else:
        hand_back(run)


def _call_on_thread(run: Run, arguments: Arguments) -> Any:
    """Call a synchronous task. If it returns an awaitable, block until the worker's event loop has awaited it."""
    function = run.definition.function
    try:
        value = function(*arguments[0], **arguments[1])
    except RuntimeError as error:
        if not (run.definition.wraps_async and decorator_requires_loop(error)):
            raise
    else:
        if value is None or not isawaitable(value):
            return value
        function, arguments = lambda: value, ((), {})
    if run.definition.wraps_async:
        # Only a call shows that the decorator does not run the coroutine itself. Later jobs need no thread.
        run.definition.runs_on_loop = True
        run.workplace.wake()
    return run.workplace.run_on_loop(run, _create_coroutine(run, function, arguments))


def decorator_requires_loop(error: RuntimeError) -> bool:
    """Whether a decorator called a function such as `asyncio.create_task`, before any coroutine had started."""
    frames = traceback.walk_tb(error.__traceback__)
    has_started = any(frame.f_code.co_flags & CO_COROUTINE for frame, _ in frames)
    return not has_started and str(error).startswith(NO_EVENT_LOOP_MESSAGES)


def _create_coroutine(run: Run, function: Callable[..., Any], arguments: Arguments) -> Coroutine[Any, Any, Any]:
    coroutine = call_and_await(function, arguments)
    return wrap(coroutine) if (wrap := run.definition.wrap_coroutine) else coroutine


async def call_and_await(function: Callable[..., Any], arguments: Arguments) -> Any:
    value = function(*arguments[0], **arguments[1])
    while value is not None and isawaitable(value):
        value = await value
    return value


def _begin(run: Run) -> Arguments | None:
    """None if the job is not to run after all, in which case it has its ending."""
    run.started = monotonic()
    if run.stop:
        run.ending = runs.unstarted(run.seq, run.claim)
        return None
    if run.expires_at and run.started + run.workplace.epoch > run.expires_at:
        run.ending = runs.expired(run.seq, run.claim)
        return None
    try:
        call = run.definition.signature.decode(stored_text(run.args))
    except BaseException as error:
        run.finished = monotonic()
        verdicts.fail(run, Abort(f"its stored arguments cannot be read: {error}"))
        return None
    if run.workplace.jobs.hooks.callbacks:
        verdicts.announce(run, "started")
    return call


def _begin_batch(run: Run) -> Arguments | None:
    calls = [_begin(member) for member in run.batch]
    items = [next(iter((*call[0], *call[1].values())), None) for call in calls if call]
    return ([items], {}) if items else None


def _conclude_batch(run: Run, value: Any, error: BaseException | None) -> None:
    members = [member for member in run.batch if not member.ending]
    if error is None and value is not None and not (isinstance(value, Sequence) and len(value) == len(members)):
        error = Abort(f"a batch task must return None, or a list with an entry for each of its {len(members)} items")
    entries = value if error is None and value is not None else [None] * len(members)
    for member, entry in zip(members, entries, strict=True):
        member.stop = member.stop or run.stop
        verdicts.conclude(member, entry, entry if isinstance(entry, BaseException) else error)


_SINGLE = _begin, verdicts.conclude
_BATCH = _begin_batch, _conclude_batch
