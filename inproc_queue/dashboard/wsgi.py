"""Sharing one WSGI server between the dashboard and an app."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ..errors import ConfigError


def mount(inner: WSGIApplication, prefix: str, outer: WSGIApplication) -> WSGIApplication:
    if not isinstance(prefix, str) or not prefix.strip("/"):
        raise ConfigError(f'the prefix must be a path such as "/jobs", not {prefix!r}')
    prefix = f"/{prefix.strip('/')}".encode().decode("latin-1")

    def dispatch(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ.get("PATH_INFO", "")
        if not f"{path}/".startswith(f"{prefix}/"):
            return outer(environ, start_response)
        moved = {"SCRIPT_NAME": environ.get("SCRIPT_NAME", "") + prefix, "PATH_INFO": path.removeprefix(prefix)}
        return inner(environ | moved, start_response)

    return dispatch
