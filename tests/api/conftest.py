import logging
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import inproc_queue
from inproc_queue import JobQueue


@pytest.fixture
def local(sqlite_url):
    """A queue on SQLite alone, for what does not depend on the database."""
    queue = JobQueue(sqlite_url)
    yield queue
    queue.close()


@pytest.fixture(autouse=True)
def _restore_logger():
    log = logging.getLogger("inproc_queue")
    level, handlers = log.level, list(log.handlers)
    yield
    log.setLevel(level)
    log.handlers[:] = handlers


@pytest.fixture
def write(tmp_path):
    def write(name, source):
        (tmp_path / name).write_text(textwrap.dedent(source))
        return tmp_path / name

    return write


@pytest.fixture
def python(tmp_path):
    """Runs a fresh interpreter in the test's folder."""

    def python(*arguments, status=0, **variables):
        environment = {**os.environ, "PYTHONPATH": str(Path(inproc_queue.__file__).parents[1]), **variables}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=110
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return python


@pytest.fixture
def script(write, python):
    return lambda source, **variables: python(write("script.py", source), **variables)
