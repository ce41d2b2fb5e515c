"""`jobs retry|cancel|delete|run-now`."""

from typing import Any

import click

from ..errors import QueueError
from ..manage import actions, totals
from ..manage.console import Console
from ..manage.wording import counted
from .flags import filter_options, json_option, yes_option
from .opening import open_console
from .terminal import confirm, print_json, progress, say


def _command(name: str, summary: str) -> click.Command:
    action = actions.ACTIONS[name]

    @click.command(name, help=f"{summary} Give their ids, a filter, or --all.")
    @click.argument("target")
    @click.argument("ids", nargs=-1)
    @filter_options
    @click.option("--all", is_flag=True, help="Act without any filter.")
    @yes_option
    @json_option
    def act(target: str, ids: tuple[str, ...], yes: bool, as_json: bool, **chosen: Any) -> None:
        if bool(ids) == any(chosen.values()):
            raise click.UsageError("give either ids, or a filter such as --state failed, or --all")
        console, refusals, changed = open_console(target), [], 0
        for job_id in ids:
            try:
                changed += actions.on_one(console, action, job_id).changed
            except QueueError as error:
                refusals.append(str(error))
        if not ids:
            changed = _on_all(console, action, actions.Bulk(**chosen), yes)
        if as_json:
            print_json({"changed": changed})
        else:
            say(f"{action.done} {counted(changed)}.")
        if refusals:
            raise QueueError("\n".join(refusals))

    return act


def _on_all(console: Console, action: actions.Action, bulk: actions.Bulk, yes: bool) -> int:
    total = sum(line.jobs for line in totals.counts(console, bulk.where(console)))
    if action.is_destructive and total:
        which = f"those that match, among {counted(total)}" if bulk.is_sifted else counted(total)
        confirm(f"{action.label} {which}?", yes)
    with progress(None if bulk.is_sifted else total) as advance:
        return actions.on_all(console, action, bulk, progress=advance).changed


COMMANDS = (
    _command("retry", "Run failed or cancelled jobs again."),
    _command("cancel", "Cancel waiting jobs, and ask running ones to stop."),
    _command("delete", "Delete jobs that are not running."),
    _command("run-now", "Stop jobs from waiting for their time."),
)
