"""A forked worker exits because of a thread that ignores its timeout, while the database is locked."""

import sqlite3
from contextlib import closing

from tests.processes.harness import PATIENCE, is_gone, outcomes
from tests.support.waiting import reach, wait_until


def test_attempt_is_recorded_as_a_timeout(forked):
    job = forked.enqueue("hold_briefly", "a")
    forked.run()
    with closing(sqlite3.connect(forked.jobs.database.name, isolation_level=None)) as connection:
        pid = forked.started("a")
        connection.execute("BEGIN IMMEDIATE")
        wait_until(lambda: is_gone(pid), PATIENCE)
    assert reach(job, "failed").error.startswith("TimeoutError")
    assert outcomes(job) == ["failed"]
    assert list(forked.jobs.database.get_runtime_directory().glob("*.timeouts")) == []
