"""The queue's `lifespan`, entered once by each worker."""

import inspect
from collections.abc import Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError
from ..queue import JobQueue
from ..signature import inspect_signature

if TYPE_CHECKING:
    from .coroutines import Coroutines


def check(jobs: JobQueue) -> None:
    given = jobs.lifespan
    if given is not None and not _is_manager(given) and (not callable(given) or inspect.iscoroutinefunction(given)):
        raise ConfigError(f"lifespan must be a context manager, or a function that returns one, not {given!r}")


def _is_manager(given: object) -> bool:
    return isinstance(given, AbstractContextManager | AbstractAsyncContextManager)


def _make_manager(jobs: JobQueue) -> Any:
    given: Any = jobs.lifespan
    if inspect.isgeneratorfunction(given):
        given = contextmanager(given)
    elif inspect.isasyncgenfunction(given):
        given = asynccontextmanager(given)
    if not _is_manager(given) and callable(given):
        needs_queue = any(
            parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
            for parameter in inspect_signature(given).parameters.values()
        )
        given = given(jobs) if needs_queue else given()
        if not _is_manager(given):
            raise ConfigError(f"the lifespan function must yield, or return a context manager, not return {given!r}")
    return given


def enter(jobs: JobQueue, coroutines: Callable[[], "Coroutines"]) -> tuple[Any, Callable[[], object]]:
    """Return what it yields, and the function that exits it. It is on the loop if anything async may use it."""
    manager = _make_manager(jobs)
    if not isinstance(manager, AbstractAsyncContextManager) and not any(t.is_async for t in jobs.definitions.values()):
        return manager.__enter__(), lambda: manager.__exit__(None, None, None)
    slots = coroutines()
    state, leave = slots.complete(_enter_on_loop(manager))
    return state, lambda: slots.loop.is_closed() or slots.complete(leave())


async def _enter_on_loop(manager: Any) -> tuple[Any, Callable[[], Any]]:
    """One asyncio task both enters and exits, as task groups and cancel scopes demand."""
    import asyncio

    entered: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    leaving = asyncio.Event()

    async def hold() -> None:
        async with AsyncExitStack() as stack:
            is_async = isinstance(manager, AbstractAsyncContextManager)
            entered.set_result(await stack.enter_async_context(manager) if is_async else stack.enter_context(manager))
            await leaving.wait()

    async def leave() -> None:
        leaving.set()
        await holder

    holder = asyncio.create_task(hold())
    await asyncio.wait([entered, holder], return_when=asyncio.FIRST_COMPLETED)
    if not entered.done():
        await holder
    return entered.result(), leave
