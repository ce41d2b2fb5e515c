"""What is checked, and what is logged, before any role starts."""

import logging
import os
from pathlib import Path

from ..errors import ConfigError, StorageError
from ..options import RunOptions
from ..queue import JobQueue
from . import lifespan
from .maintenance import declare_retention
from .scheduler import declared_schedules

log = logging.getLogger("inproc_queue")


def check_app(jobs: JobQueue) -> None:
    """Import the tasks, and raise ConfigError for whatever would keep a worker from working."""
    jobs.load_tasks()
    if not jobs.definitions.local():
        raise ConfigError(
            "this queue knows no task; import the modules that define them, or name those in JobQueue(include=[...])"
        )
    declared_schedules(jobs)
    lifespan.check(jobs)


def check_database(jobs: JobQueue) -> None:
    """A wrong location stops a boot. An outage does not: the roles wait for it to end."""
    try:
        jobs.database.check_permissions()
        jobs.database.check()
        declare_retention(jobs)  # Before any job finishes, so that no other program prunes it too early.
    except StorageError as error:
        log.error("The queue will start once its database answers: %s", error)


def check_pidfile(name: str) -> None:
    """Raise ConfigError if this user could not write the pidfile and the lock file beside it. Creates nothing."""
    path = Path(name)
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        raise ConfigError(f"cannot write the pidfile {name}: it must name a file in an existing directory")
    for file_path in (path, Path(f"{name}.lock")):
        required_path = file_path if os.path.exists(file_path) else path.parent
        if not os.access(required_path, os.W_OK, effective_ids=True):
            raise ConfigError(f"cannot write the pidfile {name}: user {os.geteuid()} cannot write {required_path}")


def describe(options: RunOptions) -> str:
    pools = [
        (f"{pool.processes} x " if options.mode == "fork" else "")
        + f"{pool.threads} threads and {pool.coroutines} coroutines for queues {','.join(pool.queues)}"
        for pool in options.workers
    ]
    return f"{options.mode} mode: {'; '.join(pools)}"


def announce(jobs: JobQueue, options: RunOptions) -> None:
    log.info("inproc-queue started in %s; database %s", describe(options), jobs.database.name)
