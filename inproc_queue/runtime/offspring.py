"""A process that a job has forked has no worker, so an exception that leaves the task must end it."""

import os
import traceback
from contextlib import suppress

from ..context import Run, running
from .exiting import exit_now

_forked_by: Run | None = None


def exit_if_forked_by(run: Run, error: BaseException) -> None:
    if run is not _forked_by:
        return
    status = (error.code or 0) if isinstance(error, SystemExit) else None
    if isinstance(status, int):
        exit_now(status)
    with suppress(Exception):
        traceback.print_exception(error)
    exit_now(1)


def _note_fork() -> None:
    global _forked_by
    _forked_by = running.get(None)


os.register_at_fork(after_in_child=_note_fork)
