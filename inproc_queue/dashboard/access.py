"""Who may look, and who may act."""

import inspect
from base64 import b64decode
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ..errors import ConfigError
from ..queue import JobQueue
from .throttle import PasswordThrottle

Authorize = Callable[[Request], object | Awaitable[object]]

PAGE_HEADER = "x-inproc-queue"
"""Sent by the dashboard's own script. A browser lets no other site send it without the server's consent."""


class TurnedAway(Exception):
    """`authorize` gave a response of its own, such as a redirect to a login page."""

    def __init__(self, response: Response) -> None:
        self.response = response


class Access:
    def __init__(
        self, jobs: JobQueue, username: str, password: str | None, authorize: Authorize | None, read_only: bool
    ) -> None:
        if (password is None) == (authorize is None):
            raise ConfigError("a Dashboard needs either password=... or authorize=..., and not both")
        if password is not None and not (isinstance(password, str) and password.strip()):
            raise ConfigError("the dashboard's password must be a string that is not empty")
        if authorize is not None and not callable(authorize):
            raise ConfigError(f"authorize must be a function of the request, not {authorize!r}")
        if not isinstance(username, str) or ":" in username:
            raise ConfigError(f"the dashboard's username must be a string without a colon, not {username!r}")
        self._throttle = PasswordThrottle(jobs, f"{username}:{password}".encode(errors="surrogateescape"))
        self._authorize = authorize
        self.read_only = bool(read_only)

    async def authenticate(self, request: Request) -> str | None:
        """Raise HTTPException or TurnedAway unless the request is authorized. Return a Set-Cookie header, or None."""
        if self._authorize:
            await _call_authorize(self._authorize, request)
            return None
        if credentials := _parse_basic_credentials(request):
            check = await run_in_threadpool(self._throttle.check_password, request, credentials)
            if check.is_correct:
                return check.set_cookie
            if delay := check.retry_after_seconds:
                raise HTTPException(429, f"too many wrong passwords; retry in {delay} s", {"Retry-After": str(delay)})
        challenge = {"WWW-Authenticate": 'Basic realm="inproc-queue", charset="UTF-8"'}
        raise HTTPException(401, "the dashboard needs its user name and password", challenge)

    def check_action(self, request: Request) -> None:
        if request.method not in ("GET", "HEAD"):
            if _is_from_another_site(request):
                raise HTTPException(403, "actions are refused from other sites")
            if self.read_only:
                raise HTTPException(403, "this dashboard is read-only")


async def _call_authorize(authorize: Authorize, request: Request) -> None:
    result = await run_in_threadpool(authorize, request)
    result = await result if inspect.isawaitable(result) else result
    if isinstance(result, Response):
        raise TurnedAway(result)
    if not result:
        raise HTTPException(403, "you are not allowed to use this dashboard")
    if result is not True:  # A coroutine, a method, an anonymous user and another framework's redirect are all truthy.
        raise TypeError(
            f"authorize returned an object of type {type(result).__name__}; it must return True, a false value "
            "or a Starlette Response"
        )


def _parse_basic_credentials(request: Request) -> bytes | None:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        return b64decode(encoded) if scheme.lower() == "basic" else None
    except ValueError:
        return None


def _is_from_another_site(request: Request) -> bool:
    """A browser adds the password to any site's requests, but also says where they come from."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    # Over plain HTTP there is only Origin, and a proxy may have changed the Host to compare it with.
    is_foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
    return is_foreign and PAGE_HEADER not in headers
