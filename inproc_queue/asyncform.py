"""The one place where a blocking call gets its `a`-prefixed twin."""

from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def async_form(blocking: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    async def twin(*args: P.args, **kwargs: P.kwargs) -> R:
        import asyncio  # Already loaded by whoever awaits this; a WSGI app never pays for it.

        return await asyncio.to_thread(blocking, *args, **kwargs)

    twin.__name__ = f"a{blocking.__name__}"
    twin.__doc__ = f"`{blocking.__name__}`, without blocking the event loop."
    return twin
