"""What a process that has gone can leave behind."""

import os
import tempfile

from inproc_queue import JobQueue
from inproc_queue.runtime.presence import Presence
from inproc_queue.store import claims, processes
from tests.postgres.app import App
from tests.support.waiting import reach


def test_a_claim_that_commits_after_its_worker_is_buried_is_taken_back(postgres_url):
    app = App(postgres_url)
    database, dead = app.jobs.database, Presence(app.jobs, "worker", "fork")
    job = app.echo.using(queue="other").enqueue(1)

    def claim_slowly(session):
        session.execute("BEGIN")
        assert claims.take(session, claims.Request(dead.id, 1, claims.lanes(session), 1), claims.Claimed)
        database.transact(processes.remove, dead.id)
        session.execute("COMMIT")

    with app.jobs.running(queues="default"):
        app.echo.using(delay=0.1).enqueue().wait(20)  # The dispatcher's first round is over.
        dead.beat()
        database.write(claim_slowly)
        reach(job, "ready", timeout=10)
    dead.leave()
    app.jobs.close()


def test_run_folders_that_have_long_been_empty_are_removed(postgres_url, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    root = tmp_path / f"inproc-queue-{os.geteuid()}"
    for name in ("old", "used", "new"):
        (root / name).mkdir(parents=True)
    (root / "used" / "process.alive").touch()
    for name in ("old", "used"):
        os.utime(root / name, (0, 0))
    jobs = JobQueue(postgres_url)
    own = jobs.database.run_folder()
    jobs.close()
    assert set(root.iterdir()) == {root / "used", root / "new", own}
