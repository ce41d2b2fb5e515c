"""Printing and asking. Stored text may hold control characters, so none reaches the terminal unescaped."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat

import click
import msgspec

from ..logs import printable


def confirm(question: str, yes: bool) -> None:
    if not yes and not click.confirm(printable(question), err=True):
        raise click.ClickException("nothing was changed; --yes skips the question")


@contextmanager
def progress(total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar on stderr, if that is a terminal. Without a total it counts."""
    endless, hidden = None if total else repeat(None), not sys.stderr.isatty()
    with click.progressbar(endless, total or None, show_pos=True, file=sys.stderr, hidden=hidden) as bar:
        yield bar.update


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def json_line(value: object) -> str:
    """JSON lets these control characters through as they are, and a terminal would obey them."""
    return re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", msgspec.json.encode(value).decode())


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(json_line(value)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(headings), *([printable(" ".join(str(cell).split())) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
