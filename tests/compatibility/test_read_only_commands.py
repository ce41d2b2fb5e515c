"""`check` and `health` can run against a database that the previous release still uses."""

import subprocess
import sys

import pytest

from tests.compatibility import databases

APP_SOURCE = """
from inproc_queue import JobQueue

jobs = JobQueue({url!r})
jobs.task(lambda: None, name="noop")
"""


@pytest.mark.parametrize(("command", "expected_text"), [("check", "will be upgraded"), ("health", "must be upgraded")])
def test_command_does_not_upgrade_the_database(url, tmp_path, command, expected_text):
    databases.restore_dump(url)
    expected_tables = databases.read_tables(url)
    (tmp_path / "shop.py").write_text(APP_SOURCE.format(url=url))
    arguments = [sys.executable, "-m", "inproc_queue", command, "shop:jobs"]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert expected_text in result.stdout, result.stderr
    assert databases.read_tables(url) == expected_tables
