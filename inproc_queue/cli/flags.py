"""The options that several commands take."""

from collections.abc import Callable

import click

from ..store.records import STATES

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def together(*decorators: Decorator) -> Decorator:
    """One decorator that does what these would, written one above the other."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
filter_options = together(
    click.option("--state", type=click.Choice(STATES, case_sensitive=False)),
    click.option("--queue", metavar="NAME"),
    click.option("--task", metavar="NAME"),
    click.option("--search", metavar="TEXT", help="In the id, the arguments or the error."),
    click.option("--group", metavar="GROUP", help="A group that `jobs failures` lists."),
)
