"""The ASGI app: every request passes the same check, and every answer has the same headers."""

import logging
from collections.abc import Iterable
from functools import cached_property, partial
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from ..errors import ConfigError
from ..manage.console import Console
from ..queue import JobQueue
from . import api, monitoring, pages, wsgi
from .access import Access, Authorize, TurnedAway
from .answering import answer, refusal
from .exchange import Exchange, Handler, json_response, read_content

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
ROOM_FOR_ENVELOPE = 64 << 10

log = logging.getLogger("inproc_queue")


class Dashboard:
    """Give it a `password`, for HTTP Basic, or `authorize`, a function (plain or async) of Starlette's Request.

    `mask` adds to the names whose values are hidden. With `read_only`, every action is refused.
    """

    def __init__(
        self,
        jobs: JobQueue,
        *,
        password: str | None = None,
        username: str = "admin",
        authorize: Authorize | None = None,
        read_only: bool = False,
        mask: Iterable[str] = (),
    ) -> None:
        if not isinstance(jobs, JobQueue):
            raise ConfigError(f"a Dashboard needs a JobQueue, not {jobs!r}")
        self._access = Access(jobs, username, password, authorize, read_only)
        self._console = Console(jobs, mask)
        routes = [
            Route(path, partial(self._handle, handler), methods=[method], name=path)
            for method, path, handler in (*pages.routes, *api.routes, ("GET", "/metrics", monitoring.metrics))
        ]
        self._router = Router(routes, redirect_slashes=False)
        self._unguarded = Router([Route("/health", self._health)], redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router(scope, receive, send)

        set_cookie: str | None = None
        has_started_response = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_started_response
            if message["type"] == "http.response.start":
                has_started_response = True
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
                if set_cookie:
                    headers.append("Set-Cookie", set_cookie)
            await send(message)

        exchange = self._exchange(Request(scope))
        if not exchange.path:  # Every link is relative, which suits any proxy but needs the final slash.
            folder, query = quote(scope["path"].rpartition("/")[2]), scope["query_string"].decode("latin-1")
            return await RedirectResponse(f"./{folder}/?{query}".removesuffix("?"))(scope, receive, send_with_headers)
        try:
            router = self._unguarded if exchange.path == "/health" else self._router
            if router is self._router:
                set_cookie = await self._access.authenticate(exchange.request)
                self._access.check_action(exchange.request)
            # With an app in the scope, the router raises its 404 and 405 instead of sending them.
            await router({"app": self, **scope}, receive, send_with_headers)
        except HTTPException as error:
            await refusal(exchange, error)(scope, receive, send_with_headers)
        except TurnedAway as turned:
            await turned.response(scope, receive, send_with_headers)
        except Exception:  # a2wsgi would discard it, and an ASGI server's logger may be disabled.
            _log_exception(exchange.request)
            if has_started_response:
                raise
            error_response = json_response({"error": "internal error; see the server's log"}, 500)
            await error_response(scope, receive, send_with_headers)

    def wsgi(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """The same app, for whatever mounts WSGI apps."""
        return self._adapter(environ, start_response)

    def beside(self, app: WSGIApplication, prefix: str) -> WSGIApplication:
        """A WSGI app that serves the dashboard under `prefix`, and leaves everything else to `app`."""
        return wsgi.mount(self.wsgi, prefix, app)

    @cached_property
    def _adapter(self) -> WSGIApplication:
        """Made by the first request, since its thread would not survive a server's fork."""
        from a2wsgi import ASGIMiddleware

        return ASGIMiddleware(self)  # type: ignore[arg-type, return-value]

    def _exchange(self, request: Request, content: bytes = b"") -> Exchange:
        return Exchange(self._console, request, content, self._access.read_only)

    async def _handle(self, handler: Handler, request: Request) -> Response:
        try:
            content = await read_content(request, self._console.jobs.max_size + ROOM_FOR_ENVELOPE)
            return await run_in_threadpool(answer, handler, self._exchange(request, content))
        except HTTPException as error:  # Or a route would pass it to the handlers of the app that mounts this one.
            return refusal(self._exchange(request), error)

    async def _health(self, request: Request) -> Response:
        """Open to all, since a load balancer has no password; but only those who have it are told why."""
        is_trusted = False
        try:
            await self._access.authenticate(request)
            is_trusted = True
        except (HTTPException, TurnedAway):
            pass
        except Exception:  # An `authorize` that expects a logged-in user must not fail the health check.
            _log_exception(request)
        return await run_in_threadpool(monitoring.health, self._console, is_trusted)


def _log_exception(request: Request) -> None:
    log.exception("The dashboard raised an exception for %s %r", request.method, request.scope["path"][:200])
