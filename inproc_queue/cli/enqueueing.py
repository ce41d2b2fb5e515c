"""`enqueue`."""

from typing import Any

import click
import msgspec

from ..errors import ConfigError, QueueError
from ..manage import enqueueing, views
from .flags import json_option
from .opening import open_console
from .terminal import print_json, say


@click.command()
@click.argument("target")
@click.argument("task")
@click.option("--args", default="[]", metavar="JSON", help='Positional arguments, such as [42, "text"].')
@click.option("--kwargs", default="{}", metavar="JSON", help='Keyword arguments, such as {"user": 42}.')
@click.option("--queue", metavar="NAME")
@click.option("--priority", type=int)
@click.option("--delay", type=float, metavar="SECONDS")
@click.option("--run-at", metavar="TIME", help="With its zone, such as 2030-01-31T09:00:00Z.")
@click.option("--expires", type=float, metavar="SECONDS")
@click.option("--dedupe", metavar="KEY")
@click.option("--wait", is_flag=True, help="Wait for the job, and print its result; exit with 1 if it has none.")
@json_option
def enqueue(target: str, wait: bool, as_json: bool, **given: Any) -> None:
    """Enqueue a job, and print its id."""
    for name in ("args", "kwargs"):
        try:
            given[name] = msgspec.json.decode(given[name])
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise ConfigError(f"--{name} must be JSON: {error}") from None
    try:
        new = msgspec.convert(given, enqueueing.NewJob)
    except msgspec.ValidationError as error:
        raise ConfigError(f"bad option: {error}") from None
    console = open_console(target, create=True)
    job = enqueueing.enqueue(console, new)
    if not wait:
        return print_json(views.brief(console, job.row)) if as_json else say(job.id)
    say(f"Waiting for job {job.id}...", err=True)
    for _ in job.watch():
        pass
    ended = views.detail(console, job.id)
    if as_json or ended.state == "succeeded":
        print_json(ended if as_json else ended.result)
    if ended.error:
        raise QueueError(f"job {job.id} {ended.state}: {ended.error}")
