"""Starting and stopping the queue in step with an ASGI server's lifespan events."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from ..queue import JobQueue
from ..runtime.embedding import Host

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]
MakeHost = Callable[[asyncio.AbstractEventLoop], Host]

embedded: dict[JobQueue, dict[str, Any]] = {}
"""The queues that gunicorn's config line, or an outer middleware, looks after in this process, and their options."""

log = logging.getLogger("inproc_queue")


def with_host(app: App, make_host: MakeHost, *, tell_app: bool) -> App:
    async def wrapped(scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Lifespan(make_host, receive, send).run(app if tell_app else None, scope)
        else:
            await app(scope, receive, send)

    return wrapped


class Lifespan:
    """Stands between the server and the app for one conversation, and says whatever the app leaves unsaid."""

    def __init__(self, make_host: MakeHost, receive: Receive, send: Send) -> None:
        self._make_host, self._server_receive, self._server_send = make_host, receive, send
        self._host: Host | None = None
        self._last = ""
        """The type of the latest message, either way."""

    async def run(self, app: App | None, scope: Message) -> None:
        try:
            if app:
                await self._run_app(app, scope)
            for stage in ("lifespan.startup", "lifespan.shutdown"):
                if self._last in ("", "lifespan.startup.complete"):
                    await self._receive()
                if self._last == stage:
                    await self._send({"type": f"{stage}.complete"})
        except Exception:
            if self._last not in ("lifespan.startup", "lifespan.shutdown"):
                raise
            # Servers take a bare exception to mean that the app has no lifespan, and serve on without jobs.
            await self._send({"type": f"{self._last}.failed", "message": traceback.format_exc()})
        finally:
            await self._stop()

    async def _run_app(self, app: App, scope: Message) -> None:
        try:
            await app(scope, self._receive, self._send)
        except Exception:
            if self._last == "lifespan.startup.complete":
                log.exception("The app's lifespan has failed; the server goes on, and so does the queue")
            elif self._last:  # Otherwise the app has no lifespan; Django's rejects the scope.
                raise

    async def _receive(self) -> Message:
        message = await self._server_receive()
        self._last = message["type"]
        if self._last == "lifespan.shutdown":
            await self._stop()
        return message

    async def _send(self, message: Message) -> None:
        if self._last == "lifespan.startup.complete":
            return  # Out of turn: the server would take it as its answer, and not wait for the drain.
        if message["type"] == "lifespan.startup.complete":
            self._host = self._make_host(asyncio.get_running_loop())
            await asyncio.to_thread(self._host.prepare)
            await asyncio.to_thread(self._host.start)
        self._last = message["type"]
        await self._server_send(message)

    async def _stop(self) -> None:
        if self._host:
            self._host.request_stop()
            while not self._host.is_finished:  # The loop must keep turning: jobs are finishing on it.
                await asyncio.sleep(0.01)
