"""Catching a command that is run from the wrong folder, where a relative path means another database."""

import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .errors import ConfigError
from .queue import JobQueue

log = logging.getLogger("inproc_queue")


def refuse_second_database(jobs: JobQueue) -> None:
    """Raise ConfigError rather than start an empty database while the app's folder holds one. Warn if both exist."""
    here = Path(jobs.database.name)
    scheme, is_url, rest = jobs.storage.location.partition("://")
    given = Path(rest[1:] if is_url else jobs.storage.location).expanduser()
    if given.is_absolute() or (is_url and not scheme.lower().startswith("sqlite")):
        return
    folders = list(_app_folders(jobs))
    found = [(folder, path) for folder in folders if os.path.isfile(path := Path(os.path.realpath(folder / given)))]
    if not found or any(path == here for _, path in found):
        return
    folder, theirs = found[0]
    remedy = (
        f"Run this from {folder}, or give the queue an absolute path, "
        "in JobQueue(...) or, if that names none, in INPROC_QUEUE_URL"
    )
    if not os.path.exists(here):
        raise ConfigError(f"this would create an empty database at {here}, but the app has one at {theirs}. {remedy}")
    log.warning("Using the database %s, though the app has another at %s. If that is the one: %s", here, theirs, remedy)


def _app_folders(jobs: JobQueue) -> Iterator[Path]:
    """Where a server would be started to find the app's modules."""
    for name in dict.fromkeys([jobs.home, *jobs.definitions.modules()]):
        if file := getattr(sys.modules.get(name), "__file__", None):
            path = Path(file).absolute()
            folders = path.parents[: name.count(".") + 1 + (path.stem == "__init__")]
            yield from reversed(folders)
            if folders[-1].name == "src":
                yield folders[-1].parent
