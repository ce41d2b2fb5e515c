"""Keeping what a job writes through `logging`.

This wraps the record factory. A handler on the root logger would switch off `basicConfig` and Flask's default.
"""

import logging
import time
import traceback
from contextlib import suppress
from functools import cache
from typing import Any

from .. import checks
from ..context import Run, running
from ..queue import JobQueue
from ..store.journal import NewLogLine

MOST_LINES = 500
LONGEST_LINE = 2000


def install(jobs: JobQueue) -> None:
    _wrap_factory()
    if not logging.root.handlers:  # Nothing would print these, and the app has chosen no level.
        for logger in map(logging.getLogger, jobs.definitions.modules()):
            if not logger.hasHandlers() and logger.getEffectiveLevel() == logging.WARNING:
                logger.setLevel(logging.INFO)


@cache
def _wrap_factory() -> None:
    previous = logging.getLogRecordFactory()

    def factory(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = previous(*args, **kwargs)
        if (run := running.get(None)) and record.name not in (None, "inproc_queue") and run.logged <= MOST_LINES:
            with suppress(Exception):  # A bad format is for the handlers to report.
                _keep(run, record)
        return record

    logging.setLogRecordFactory(factory)


def _keep(run: Run, record: logging.LogRecord) -> None:
    message = record.getMessage()
    if record.exc_info and record.exc_info[1]:
        message += "\n" + "".join(traceback.format_exception(record.exc_info[1]))
    if run.logged == MOST_LINES:
        message = f"(this attempt's lines after the first {MOST_LINES} are not kept)"
    run.logged += 1
    workplace = run.workplace
    at = workplace.epoch + time.monotonic()
    text = checks.storable(message, LONGEST_LINE)
    workplace.log_lines.append(NewLogLine(run.attempts, at, record.levelname, text, run.seq, run.claim))
