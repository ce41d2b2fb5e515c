"""One request, as the pages and the API read it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ..errors import ConfigError
from ..manage.console import Console

T = TypeVar("T")

LONGEST_STALL = 5.0
"""A server that is stopping waits for its requests, even for one whose sender has gone silent."""


@dataclass(frozen=True)
class Exchange:
    console: Console
    request: Request
    content: bytes
    read_only: bool

    @property
    def path(self) -> str:
        """The part below the mount point."""
        scope = self.request.scope
        path: str = scope["path"]
        root = scope.get("root_path", "")
        return path.removeprefix(root) if f"{path}/".startswith(f"{root}/") else path

    def part(self, name: str) -> str:
        return str(self.request.path_params[name])

    def query(self, shape: type[T]) -> T:
        if self._has_body():
            raise ConfigError("a GET request's parameters go in the query, not in the body")
        parameters: dict[str, str] = {}
        for name, value in self.request.query_params.multi_items():
            if value.strip() and parameters.setdefault(name, value) != value:
                raise ConfigError(f"bad query parameter: {name!r} has more than one value")
        try:
            return msgspec.convert(parameters, shape, strict=False)
        except msgspec.ValidationError as error:
            raise ConfigError(f"bad query parameter: {error}") from None

    def body(self, shape: type[T]) -> T:
        # Taking either of these for an empty body would act on more jobs, or lift more limits, than was meant.
        if self.request.query_params:
            raise ConfigError("an action's parameters go in the JSON body, not in the query")
        self._require_content_length()
        try:
            return msgspec.json.decode(self.content or b"{}", type=shape)
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise ConfigError(f"bad request body: {error}") from None

    def reject_parameters(self) -> None:
        """For a route without parameters: ignoring one would do something other than what the caller requested."""
        if names := [name for name, value in self.request.query_params.multi_items() if value.strip()]:
            raise ConfigError(f"{self.path} takes no parameters, but the query has {names[0]!r}")
        if self._has_body():
            raise ConfigError(f"{self.path} takes no parameters; send an empty body or {{}}")

    def _has_body(self) -> bool:
        """Return whether the body is anything but whitespace or an empty JSON object."""
        if "wsgi_environ" in self.request.scope:  # Under ASGI, an empty chunked body is known to be empty.
            self._require_content_length()
        return b"".join(self.content.split()) not in (b"", b"{}")

    def _require_content_length(self) -> None:
        if not self.content and "transfer-encoding" in self.request.headers:
            raise HTTPException(411, "no body arrived; under a WSGI server it needs a Content-Length")


async def read_content(request: Request, limit: int) -> bytes:
    declares_body = "content-length" in request.headers or "transfer-encoding" in request.headers
    if request.method in ("GET", "HEAD") and not declares_body:
        return b""
    content = bytearray()
    try:
        async with asyncio.timeout(LONGEST_STALL) as patience:
            async for chunk in request.stream():
                patience.reschedule(asyncio.get_running_loop().time() + LONGEST_STALL)
                content += chunk
                if len(content) > limit:
                    raise HTTPException(413, f"the request's body is larger than the limit of {limit:,} bytes")
    except ClientDisconnect:
        raise HTTPException(400, "the request's body was cut short") from None
    except TimeoutError:
        raise HTTPException(408, "the request's body stopped arriving", {"Connection": "close"}) from None
    return bytes(content)


Handler = Callable[[Exchange], object]
"""Runs in a thread, and returns a response or a value to send as JSON."""


class Routes(list[tuple[str, str, Handler]]):
    def on(self, method: str, path: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.append((method, path, handler))
            return handler

        return add


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
