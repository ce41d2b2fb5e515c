"""`tail`."""

import signal
from contextlib import suppress
from itertools import islice
from typing import Any

import click

from ..manage import searching, views
from ..snapshot import moment
from ..store import browsing
from ..store.records import FINISHED
from .flags import json_option
from .opening import open_console
from .terminal import json_line, say


@click.command()
@click.argument("target")
@click.option("--state", type=click.Choice(FINISHED, case_sensitive=False))
@click.option("--queue", metavar="NAME")
@click.option("--task", metavar="NAME")
@click.option("--limit", type=click.IntRange(1), help="Stop after this many.")
@json_option
def tail(target: str, limit: int | None, as_json: bool, **chosen: Any) -> None:
    """Print each job as it finishes, until Ctrl-C."""
    console = open_console(target)
    where = searching.Filter(**chosen).where(console)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Outcomes are recorded until it has said goodbye.
    with suppress(KeyboardInterrupt), console.jobs.outcomes() as outcomes:
        say("Waiting for jobs to finish...", err=True)
        for end in islice((end for end in outcomes if where.admits(end.state, end.queue, end.task)), limit):
            rows = console.jobs.database.read(browsing.briefs, [end.job]) if end.error else []
            error = views.masked(console, rows[0]).text(end.error or "") if rows else None
            line = {"id": end.job, "state": end.state, "queue": end.queue, "task": end.task, "error": error}
            if as_json:
                click.echo(json_line({**line, "at": moment(end.at)}))
            else:
                said = " ".join((error or "").split())
                say(f"{moment(end.at):%H:%M:%S}  {end.job}  {end.state:<9}  {end.queue}  {end.task}  {said}".rstrip())
