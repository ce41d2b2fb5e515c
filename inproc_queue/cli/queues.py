"""`queues`, `pause`, `resume`, `limit` and `empty`."""

from typing import Any

import click

from .. import checks
from ..manage import actions, totals
from ..manage.console import Console
from ..manage.wording import counted, span
from ..store.browsing import Where
from ..store.records import STATES
from .flags import json_option, yes_option
from .opening import open_console
from .terminal import confirm, print_json, print_table, progress, say


@click.command()
@click.argument("target")
@json_option
def queues(target: str, as_json: bool) -> None:
    """List the queues, with their counts, limits and workers."""
    overview = totals.overview(open_console(target))
    if as_json:
        return print_json(overview.queues)
    print_table(
        ["QUEUE", *map(str.upper, STATES), "OLDEST WAIT", "WORKERS", "SETTINGS"],
        (
            (q.name, *q.counts.values(), span(q.oldest.seconds) if q.oldest else "-", q.workers, _settings(q))
            for q in overview.queues
        ),
    )
    for warning in overview.warnings:
        say(f"Warning: {warning.text}", err=True)


@click.command()
@click.argument("target")
@click.argument("queue")
def pause(target: str, queue: str) -> None:
    """Start no more of a queue's jobs, until `resume`."""
    _open(target, queue).jobs.pause(queue)
    say(f"Paused {queue}.")


@click.command()
@click.argument("target")
@click.argument("queue")
def resume(target: str, queue: str) -> None:
    """Let a paused queue's jobs start again."""
    _open(target, queue).jobs.resume(queue)
    say(f"Resumed {queue}.")


@click.command()
@click.argument("target")
@click.argument("queue")
@click.option("--concurrency", type=int, metavar="N", help="Jobs at once, over all workers.")
@click.option("--rate", type=int, metavar="N", help="Starts in any --per seconds.")
@click.option("--per", type=float, metavar="SECONDS", help="[default: 1]")
@click.option("--none", is_flag=True, help="Lift both limits.")
def limit(target: str, queue: str, none: bool, **given: Any) -> None:
    """Set a queue's limits. One that is not given is lifted."""
    if none != (given["concurrency"] is None and given["rate"] is None):
        raise click.UsageError("give --concurrency, --rate or both; or else --none")
    console = _open(target, queue)
    actions.set_limits(console, queue, actions.Limits(**given))
    say(f"{queue}: {_settings(_by_name(console)[queue.strip()]) or 'no limits'}")


@click.command()
@click.argument("target")
@click.argument("queue")
@yes_option
def empty(target: str, queue: str, yes: bool) -> None:
    """Delete a queue's scheduled, blocked and ready jobs."""
    console = _open(target, queue)
    counts = totals.by_state(totals.counts(console, Where(queue=queue.strip())))
    total = sum(counts[state] for state in actions.WAITING)
    confirm(f"Delete {counted(total, 'waiting job')} from {queue}?", yes or not total)
    with progress(total) as advance:
        deleted = actions.empty_queue(console, queue, None, progress=advance).changed if total else 0
    say(f"Deleted {counted(deleted)}.")


def _by_name(console: Console) -> dict[str, totals.Queue]:
    return {queue.name: queue for queue in totals.overview(console).queues}


def _open(target: str, queue: str) -> Console:
    """A queue may be set up before its first job, but more often its name is mistyped."""
    console = open_console(target)
    if checks.queue_name(queue) not in (known := _by_name(console)):
        say(f"Warning: no task or job has queue {queue!r}{checks.hint(queue, known)}", err=True)
    return console


def _settings(queue: totals.Queue) -> str:
    return ", ".join(["paused", *queue.limits] if queue.paused else queue.limits)
