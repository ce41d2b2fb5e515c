"""`copy`."""

import sys
from contextlib import closing

import click

from ..store import open_database, transfer
from .terminal import say

PATIENCE = 120.0


@click.command()
@click.argument("from_url")
@click.argument("to_url")
def copy(from_url: str, to_url: str) -> None:
    """Copy a stopped queue, ids and all, into an empty database."""
    source = open_database(from_url.strip(), timeout=PATIENCE, create=False)
    target = open_database(to_url.strip(), timeout=PATIENCE)
    with closing(source), closing(target), click.progressbar(length=1000, label="Copying", file=sys.stderr) as bar:
        rows = transfer.copy(source, target, lambda done, total: bar.update(1000 * done // total - bar.pos))
    say(f"Copied {rows['ipq_jobs']:,} jobs and {rows['ipq_schedules']:,} schedules to {target.name}")
