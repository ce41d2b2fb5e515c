"""`run` and `check`."""

import sys
from typing import Any

import click

from .. import logs
from ..errors import ConfigError, MigrationPending, NoDatabase
from ..loading import load_queue
from ..location import refuse_second_database
from ..manage.compatibility import find_incompatible_jobs
from ..options import queue_rank, resolve
from .flags import together
from .opening import open_existing
from .terminal import say

_run_options = together(
    click.option("--mode", type=click.Choice(["fork", "async"], case_sensitive=False), help="[default: fork]"),
    click.option("--queues", metavar="A,B*", help="Queues in strict order; a* matches a prefix. [default: *]"),
    click.option("--threads", metavar="N", help="Plain functions at once, per worker. [default: 8]"),
    click.option("--coroutines", metavar="N", help="Async tasks at once, per worker. [default: 100]"),
    click.option("--processes", metavar="N", help="Workers to fork. [default: 1]"),
    click.option("--workers", metavar="JSON", help='Several pools: [{"queues": "mail", "threads": 2}, ...]'),
    click.option("--shutdown-timeout", metavar="SECONDS", help="Time for running jobs to finish. [default: 25]"),
    click.option("--recurring/--no-recurring", default=None, help="Fire schedules here. [default: on]"),
    click.option("--max-jobs", metavar="N", help="Replace a forked worker after this many jobs."),
    click.option("--max-memory", metavar="SIZE", help="Replace a forked worker that outgrows this, such as 512MB."),
    click.option("--pidfile", metavar="PATH", help="Where to write the supervisor's pid."),
    click.option("--config", metavar="PATH", help="A TOML file of run options."),
)


@click.command()
@click.argument("target")
@_run_options
@click.option("--reload", is_flag=True, help="Restart when a Python file changes; for development.")
def run(target: str, reload: bool, **flags: Any) -> None:
    """Run jobs. TERM and INT let running jobs finish; QUIT stops at once."""
    from ..runtime import exiting, standalone

    options = resolve({}, flags, standalone=True)
    if reload:
        from .reloading import run_with_reload

        given = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if isinstance(value, str)]
        recurring = {None: [], True: ["--recurring"], False: ["--no-recurring"]}[flags["recurring"]]
        return run_with_reload([sys.executable, "-m", "inproc_queue", "run", target, *given, *recurring])
    jobs = load_queue(target)
    jobs.load_tasks()
    logs.take_over()
    refuse_second_database(jobs)
    if not standalone.run(jobs, options):
        exiting.exit_now(0)  # An ordinary exit would wait for any thread that those jobs have started.


@click.command()
@click.argument("target")
@_run_options
def check(target: str, **flags: Any) -> None:
    """Validate the app, the options and the database, without starting or creating anything."""
    from ..runtime.boot import check_app, check_pidfile, describe

    options = resolve({}, flags, standalone=True)
    jobs = open_existing(target)
    check_app(jobs)
    refuse_second_database(jobs)
    jobs.database.upgrade = False
    try:
        jobs.database.check()
        note = ""
    except NoDatabase:
        note = " (will be created)"
    except MigrationPending:
        note = " (will be upgraded)"
    jobs.database.check_permissions()
    if options.pidfile:
        check_pidfile(options.pidfile)
    tasks = jobs.definitions.local()
    say(f"Database: {jobs.database.name}{note}")
    say(f"Runs in {describe(options)}")
    say(f"Shutdown timeout: {options.shutdown_timeout:g} s; schedules: {'on' if options.recurring else 'off'}")
    say(f"Tasks: {len(tasks)}, of which {sum(bool(task.timing) for task in tasks)} recurring")
    for task in sorted(tasks, key=lambda task: task.name):
        if all(queue_rank(pool.queues, task.plan.queue) is None for pool in options.workers):
            say(f"Warning: with these options no worker takes queue {task.plan.queue!r}, of {task.name}")
    if incompatible_tasks := [] if note else find_incompatible_jobs(jobs):
        raise ConfigError("\n".join(incompatible_tasks))
    say("OK")
