"""Ending a forked process."""

import os
import sys
from contextlib import suppress
from typing import NoReturn


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def exit_now(status: int) -> NoReturn:
    """Leave without waiting for threads, and without running exit handlers, which may be the parent's."""
    flush_output()
    os._exit(status)
