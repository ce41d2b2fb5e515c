"""Running the queue inside any ASGI server."""

import asyncio
import logging
import os
import sys
from typing import Any, Unpack

from .. import logs
from ..errors import ConfigError
from ..lookout import Lookout
from ..options import RunKeywords, resolve
from ..queue import JobQueue
from ..runtime.embedding import Host
from ..runtime.server import Server
from .gunicorn_worker import Gunicorn, error_handlers, find_worker
from .lifespan import App, Lifespan, Message, Receive, Send, embedded
from .uvicorn import Uvicorn, find_uvicorn

log = logging.getLogger("inproc_queue")


class JobQueueMiddleware:
    """Starts the queue after the app's own startup, and drains it before the app's own shutdown.

    `target` tells fork mode how to import the queue, if no module has it as a variable.
    """

    def __init__(self, app: App, jobs: JobQueue, *, target: str | None = None, **options: Unpack[RunKeywords]) -> None:
        # Nothing is checked here: Starlette builds its middleware inside the lifespan call, where servers take
        # an exception to mean that the app has no lifespan, and serve on without jobs.
        self.app, self.jobs = app, jobs
        self._target, self._options = target, options
        self._awaiting_lifespan = True

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            self._awaiting_lifespan = False
            return await self._lifespan(scope, receive, send)
        if self._awaiting_lifespan:
            self._awaiting_lifespan = False
            if self._outer_options() is None:
                logs.make_visible(error_handlers())
                log.error(
                    "JobQueueMiddleware got a request but no lifespan event, so no job runs in this process. Add it "
                    "to the outermost app, not a mounted one, and leave the server's lifespan support on."
                )
        await self.app(scope, receive, send)

    def _outer_options(self) -> dict[str, Any] | None:
        return embedded.get(self.jobs) if isinstance(self.jobs, JobQueue) else None

    async def _lifespan(self, scope: Message, receive: Receive, send: Send) -> None:
        if (outer := self._outer_options()) is not None:
            outer.update({**self._options, **outer})
            return await self.app(scope, receive, send)
        options = dict(self._options)
        lifespan = Lifespan(lambda loop: self._make_host(options, loop), receive, send)
        if not isinstance(self.jobs, JobQueue):
            return await lifespan.run(None, scope)  # Which reports it.
        embedded[self.jobs] = options
        Lookout.server_is_booting = True
        try:
            await lifespan.run(self.app, scope)
        finally:
            del embedded[self.jobs]

    def _make_host(self, options: dict[str, Any], loop: asyncio.AbstractEventLoop) -> Host:
        if not isinstance(self.jobs, JobQueue):
            raise ConfigError(f"JobQueueMiddleware needs jobs= to be a JobQueue, not {self.jobs!r}")
        logs.make_visible(error_handlers())
        return Host(self.jobs, resolve(options), _find_server(), target=self._target, loop=loop)


def _find_server() -> Server:
    if worker := find_worker():
        return Gunicorn(worker)
    # Servers with several workers start them through multiprocessing.
    multiprocessing = sys.modules.get("multiprocessing")
    parent = os.getppid() if multiprocessing and multiprocessing.parent_process() else None
    uvicorn = find_uvicorn()
    return Uvicorn(uvicorn, parent) if uvicorn else Server(parent)
