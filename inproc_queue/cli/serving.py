"""`dashboard`."""

import os
import socket
from contextlib import suppress

import click

from .. import logs
from ..errors import ConfigError
from .opening import open_console
from .terminal import say

PASSWORD_VARIABLE = "INPROC_QUEUE_DASHBOARD_PASSWORD"


@click.command()
@click.argument("target")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8100, show_default=True)
@click.option("--read-only", is_flag=True, help="Refuse every action.")
@click.option("--mask", multiple=True, metavar="NAME", help="Hide the values of this name too; may be repeated.")
def dashboard(target: str, host: str, port: int, read_only: bool, mask: tuple[str, ...]) -> None:
    """Serve the dashboard and its API, without running jobs.

    The user is admin. The password is INPROC_QUEUE_DASHBOARD_PASSWORD, or else one is made up and printed.
    """
    import secrets

    import uvicorn

    from ..dashboard import Dashboard

    jobs = open_console(target).jobs
    jobs.database.check()
    given = os.environ.get(PASSWORD_VARIABLE, "").strip()
    password = given or secrets.token_urlsafe(15)
    app = Dashboard(jobs, password=password, read_only=read_only, mask=mask)
    if not host.strip():
        raise ConfigError("--host is empty; to serve every interface, say 0.0.0.0")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    say(f"Dashboard: http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
    say(f"User:      admin\nPassword:  {f'from {PASSWORD_VARIABLE}' if given else password}")
    logs.make_visible()
    with suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])
