"""`status` and `health`."""

import sys

import click

from ..health import problems, registry
from ..store import queries
from ..store.records import STATES
from .flags import json_option
from .opening import open_existing
from .terminal import print_json, print_table, say


@click.command()
@click.argument("target")
@json_option
def status(target: str, as_json: bool) -> None:
    """Show the supervisors and their roles, and each queue's counts."""
    jobs = open_existing(target)
    processes = registry(jobs)
    queues: dict[str, dict[str, int]] = {}
    for count in sorted(jobs.database.read(queries.counts), key=lambda count: count.queue):
        queues.setdefault(count.queue, dict.fromkeys(STATES, 0))[count.state] += count.jobs
    if as_json:
        return print_json({"database": jobs.database.name, "processes": processes, "queues": queues})
    say(f"Database: {jobs.database.name}\n")
    now = jobs.database.now()
    if processes:
        print_table(
            ["ROLE", "HOST", "PID", "MODE", "STATE", "QUEUES", "RUNNING", "MEMORY", "PROGRESS"],
            (
                (
                    p.role,
                    p.host,
                    p.pid,
                    p.mode,
                    p.state,
                    ",".join(p.queues) or "-",
                    len(p.jobs),
                    f"{p.memory / 2**20:.0f} MB",
                    f"{max(0, now - p.progress_at):.0f} s ago",
                )
                for p in processes
            ),
        )
    else:
        say("No process is running jobs.")
    if queues:
        say()
        print_table(["QUEUE", *map(str.upper, STATES)], ([name, *counts.values()] for name, counts in queues.items()))


@click.command()
@click.argument("target")
@click.option(
    "--patience",
    type=click.FloatRange(0),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long a job may wait for a worker that knows it.",
)
def health(target: str, patience: float) -> None:
    """Exit with 1, and say why, if work is not progressing."""
    jobs = open_existing(target)
    jobs.database.upgrade = False  # A probe must not migrate a database that the previous release still uses.
    reasons = problems(jobs, patience=patience)
    say("\n".join(reasons) or "OK")
    sys.exit(1 if reasons else 0)
