"""A host's own time of day plays no part."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.postgres.app import App
from tests.postgres.hosts import LEASE
from tests.support.waiting import reach, wait_until

DAY = 86400


@pytest.mark.parametrize("skew", [-DAY, DAY])
def test_a_skewed_worker_keeps_the_databases_time(app, start, skew):
    before = datetime.now(UTC) - timedelta(seconds=1)
    later = app.echo.using(delay=3600).enqueue()
    perishable = app.echo.using(expires=3600).enqueue()
    soon = app.echo.using(delay=0.2).enqueue()
    app.jobs.schedules.set("hourly", app.whoami, every=3600)
    start("a", SKEW=skew)
    for job in (perishable, soon):
        reach(job, "succeeded")
        assert before < job.started_at <= job.finished_at < datetime.now(UTC) + timedelta(seconds=1)
    assert later.refresh().state == "scheduled"
    assert app.jobs.where(task=app.whoami).count() == 0


def test_a_skewed_enqueuer_keeps_the_databases_time(postgres_url, monkeypatch):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() - DAY)
    app = App(postgres_url)
    job = app.echo.using(delay=600).enqueue().refresh()
    app.jobs.close()
    assert job.run_at.timestamp() == pytest.approx(real() + 600, abs=60)


def test_a_host_that_is_ahead_takes_nobodys_jobs(app, start, mark):
    start("behind", SKEW=-DAY, LEASE=LEASE)
    job = app.hold.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    start("ahead", SKEW=DAY, LEASE=LEASE)
    app.echo.using(delay=1.5 * LEASE).enqueue().wait(30)
    mark.release()
    assert job.wait(20) == 1
    assert len(mark.pids) == 1
