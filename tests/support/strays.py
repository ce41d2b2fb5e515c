"""The processes that a test has started, however far they have strayed from their parents."""

from contextlib import suppress

import psutil

MARK = "STARTED_BY_TEST"


def marked(folder):
    """The environment for a process whose descendants `survivors(folder)` is to find."""
    return {MARK: str(folder)}


def survivors(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK) == str(folder):
                found.append(process)
    return found


def kill_survivors(folder):
    while left := survivors(folder):
        for process in left:
            with suppress(psutil.Error):
                process.kill()
