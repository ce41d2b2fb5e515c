"""Finding the queue that a command's TARGET names."""

from ..loading import load_queue
from ..location import refuse_second_database
from ..manage.console import Console
from ..queue import JobQueue


def open_existing(target: str) -> JobQueue:
    """The queue, set never to create its database: in the wrong folder, an empty one would mislead."""
    jobs = load_queue(target)
    jobs.database.create = False
    return jobs


def open_console(target: str, *, create: bool = False) -> Console:
    jobs = load_queue(target) if create else open_existing(target)
    jobs.load_tasks()
    if create:
        refuse_second_database(jobs)
    return Console(jobs)
