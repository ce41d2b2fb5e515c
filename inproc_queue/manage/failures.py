"""Failed jobs, grouped by task and error."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from msgspec import Struct

from ..snapshot import moment
from ..store import browsing, census, queries
from ..store.queries import Count
from .console import Console
from .searching import group_of
from .totals import counts
from .views import masked

FAILURES_READ = 10_000
MOST_GROUPS = 100


class FailureGroup(Struct):
    group: str
    task: str
    error: str
    jobs: int
    partial: bool
    """There are older failures of its task, which were not read."""
    first_at: datetime | None
    last_at: datetime | None
    sample: str


def failures(console: Console) -> list[FailureGroup]:
    """The largest groups first."""
    lines = counts(console, browsing.Where("failed"))
    return console.shared("failures", partial(_failures, console, lines)) if lines else []


def _failures(console: Console, lines: Sequence[Count]) -> tuple[list[FailureGroup], int]:
    read = console.jobs.database.read
    depth = _depth(lines)
    cut = {line.task for line in lines if line.jobs > depth}
    found = read(census.errors, [queries.Shelf(line.state, line.queue, line.task) for line in lines], depth)
    groups: dict[str, list[census.Errors]] = {}
    for errors in sorted(found, key=lambda errors: -errors.last_at):
        groups.setdefault(group_of(console, errors.task, errors.error), []).append(errors)
    sizes = Counter({group: sum(errors.jobs for errors in members) for group, members in groups.items()})
    largest = {group: groups[group][0] for group, _ in sizes.most_common(MOST_GROUPS)}
    samples = {row.id: row for row in read(browsing.briefs, [latest.sample for latest in largest.values()])}
    shown = [
        FailureGroup(
            group=group,
            task=latest.task,
            error=masked(console, sample).text(latest.error),
            jobs=sizes[group],
            partial=latest.task in cut,
            first_at=moment(min(errors.first_at for errors in groups[group])),
            last_at=moment(latest.last_at),
            sample=sample.id,
        )
        for group, latest in largest.items()
        if (sample := samples.get(latest.sample))
    ]
    return shown, 100 * sizes.total()  # Reading and grouping a job costs as much as counting a hundred.


def _depth(lines: Sequence[Count]) -> int:
    """How many failures to read of each queue and task, so that one flood does not crowd out the others."""
    depth = FAILURES_READ
    while depth > 50 and sum(min(line.jobs, depth) for line in lines) > FAILURES_READ:
        depth = depth * 4 // 5
    return depth
