"""`jobs list|show|failures`."""

from textwrap import indent
from typing import Any

import click
from msgspec.structs import replace

from ..codec import encode
from ..manage import failures, searching, views
from ..manage.wording import relative, stamp
from . import acting
from .flags import filter_options, json_option
from .opening import open_console
from .terminal import print_json, print_table, say, shortened


@click.group(commands=acting.COMMANDS)
def jobs() -> None:
    """List, show, retry, cancel and delete jobs."""


@jobs.command("list")
@click.argument("target")
@filter_options
@click.option("--limit", type=click.IntRange(1, searching.DEEPEST_OFFSET), default=50, show_default=True)
@json_option
def list_jobs(target: str, limit: int, as_json: bool, **chosen: Any) -> None:
    """List the jobs that match."""
    console = open_console(target)
    query = searching.Query(**chosen, limit=min(limit, searching.LARGEST_PAGE))
    page = searching.page(console, query)
    found = page.jobs
    while page.next and len(found) < limit:
        page = searching.page(console, replace(query, cursor=page.next, limit=min(query.limit, limit - len(found))))
        found += page.jobs
    if as_json:
        return print_json(found)
    if not found:
        return say("No job matches.")
    now = console.jobs.database.now()
    print_table(
        ["ID", "STATE", "QUEUE", "TASK", "ATTEMPTS", "WHEN", "ARGUMENTS", "ERROR"],
        (
            (
                job.id,
                job.state,
                job.queue,
                job.task,
                job.attempts,
                relative(job.when, now),
                shortened(job.call, 40),
                shortened(job.error or "", 60),
            )
            for job in found
        ),
    )
    if page.next:
        say("There may be more; raise --limit to see them.", err=True)


@jobs.command()
@click.argument("target")
@click.argument("job_id")
@json_option
def show(target: str, job_id: str, as_json: bool) -> None:
    """Show one job: its arguments, result, attempts and logs, or why it is not running."""
    console = open_console(target)
    job = views.detail(console, job_id)
    if as_json:
        return print_json(job)
    now = console.jobs.database.now()
    facts: list[tuple[str, object]] = [("Job", job.id), ("Task", job.task), ("Queue", job.queue), ("State", job.state)]
    facts += [("Waiting", reason) for reason in job.waiting_because]
    facts += [("Priority", job.priority), ("Attempts", job.attempts), ("Arguments", job.call or None)]
    facts += [(label, f"{stamp(at)}, {relative(at, now)}") for label, at in job.times.items()]
    values = {"Progress": job.progress, "Result": job.result}
    facts += [(label, encode(value).decode()) for label, value in values.items() if value is not None]
    for label, fact in [*facts, ("Error", job.error)]:
        if fact is not None:
            say(f"{label + ':':<11}{fact}".replace("\n", "\n" + " " * 11))
    for attempt in job.history:
        say(f"\nAttempt {attempt.number}, on {attempt.worker}: {attempt.outcome}")
        if text := attempt.traceback or attempt.error:
            say(indent(text.rstrip(), "  "))
    if job.logs:
        say("\nLogs:")
    for line in job.logs:
        say(indent(f"{line.at:%H:%M:%S} {line.level} {line.message}", "  "))


@jobs.command("failures")
@click.argument("target")
@json_option
def list_failures(target: str, as_json: bool) -> None:
    """List the failed jobs, grouped by task and error."""
    console = open_console(target)
    groups, now = failures.failures(console), console.jobs.database.now()
    if as_json:
        return print_json(groups)
    if not groups:
        return say("No job has failed.")
    print_table(
        ["GROUP", "JOBS", "TASK", "LATEST", "ERROR"],
        (
            (g.group, f"{g.jobs:,}{'+' * g.partial}", g.task, relative(g.last_at, now), shortened(g.error, 80))
            for g in groups
        ),
    )
