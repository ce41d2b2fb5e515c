"""Workers in other languages: their rows in the registry.

Such a worker has no lock file, so the dispatcher takes its jobs back when its lease ends.
"""

from hashlib import sha256

from .. import checks
from ..runtime import recovery
from ..store import processes
from .console import Console


def process_id(worker: str) -> str:
    """The last part names a lock file, so it must not be the caller's text."""
    name = checks.name("a worker's name", worker)
    return f"{name}:remote-{sha256(name.encode()).hexdigest()[:12]}"


def renew(console: Console, process: str) -> None:
    """Renew its lease, unless it has been given up for dead."""
    database = console.jobs.database
    for row in database.read(processes.registered):
        if row.id == process:
            database.write(processes.report, row)


def leave(console: Console, worker: str) -> None:
    """Its unfinished jobs are interrupted, and run again at once."""
    process = process_id(worker)
    console.jobs.database.write(processes.mark_draining, [process])
    recovery.take_back(console.jobs, process)
