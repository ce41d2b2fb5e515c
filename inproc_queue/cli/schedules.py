"""`schedules list|pause|resume|run-now|edit|remove`."""

from typing import Any

import click

from .. import checks
from ..manage import recurring
from ..manage.wording import relative
from .flags import json_option, together
from .opening import open_console
from .terminal import print_json, print_table, say


class _ListByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_a_listing = args and (":" in args[0] or args[0] == "--json")
        return super().parse_args(ctx, ["list", *args] if is_a_listing else args)


@click.group(cls=_ListByDefault)
def schedules() -> None:
    """List and change recurring jobs. `schedules TARGET` lists them."""


@schedules.command("list")
@click.argument("target")
@json_option
def list_schedules(target: str, as_json: bool) -> None:
    """List the schedules, with their last and next runs."""
    console = open_console(target)
    found, now = recurring.schedules(console, checks.LARGEST_NUMBER), console.jobs.database.now()
    if as_json:
        return print_json(found)
    if not found:
        return say("There are no schedules.")
    print_table(
        ["NAME", "TASK", "WHEN", "LAST", "NEXT", "DECLARED"],
        (
            (
                s.name,
                s.task,
                s.when,
                relative(s.last_at, now),
                s.standstill or relative(s.next_at, now),
                "in code" if s.in_code else "at run time",
            )
            for s in found
        ),
    )


_on_one = together(schedules.command(), click.argument("target"), click.argument("name"))


@_on_one
def pause(target: str, name: str) -> None:
    """Stop a schedule from firing."""
    open_console(target).jobs.schedules.pause(name)
    say(f"Paused {name}.")


@_on_one
def resume(target: str, name: str) -> None:
    """Let a paused schedule fire again."""
    open_console(target).jobs.schedules.resume(name)
    say(f"Resumed {name}.")


@_on_one
def run_now(target: str, name: str) -> None:
    """Enqueue a schedule's job once more, and print its id."""
    say(open_console(target).jobs.schedules.run_now(name).id)


@_on_one
@click.option("--cron", metavar="EXPRESSION")
@click.option("--every", type=float, metavar="SECONDS")
@click.option("--timezone", metavar="ZONE", help="The zone of the cron expression.")
def edit(target: str, name: str, **given: Any) -> None:
    """Change when a schedule fires."""
    say(f"{name}: {recurring.retime(open_console(target), name, recurring.Retiming(**given)).when}")


@_on_one
def remove(target: str, name: str) -> None:
    """Remove a schedule."""
    recurring.remove(open_console(target), name)
    say(f"Removed {name}.")
