"""Notifications cut latency, and nothing depends on them. A host with POLL=3600 has nothing else."""

import psycopg

from tests.support.waiting import reach, wait_until

LISTENERS = "FROM pg_stat_activity WHERE datname = current_database() AND query = 'LISTEN inproc_queue'"


def test_notifications_alone_start_jobs_on_another_host(app, start, postgres_url):
    start("a", POLL=3600)
    for number in range(3):
        assert app.echo.enqueue(number).wait(20) == number
    assert app.echo.using(delay=0.1).enqueue("later").wait(20) == "later"
    with psycopg.connect(postgres_url) as connection:
        job = app.echo.using(connection=connection).enqueue("committed")
    assert job.wait(20) == "committed"


def test_a_listener_that_is_cut_comes_back_and_misses_nothing(app, start, sql):
    start("a", POLL=3600)
    first = wait_until(lambda: sql(f"SELECT pid {LISTENERS}"))
    sql(f"SELECT pg_terminate_backend(pid) {LISTENERS}")
    assert app.echo.enqueue("unheard").wait(20) == "unheard"
    wait_until(lambda: sql(f"SELECT pid {LISTENERS}") not in ([], first))
    assert app.echo.enqueue("heard").wait(20) == "heard"


def test_work_goes_on_when_every_notification_is_dropped(app, start, monkeypatch):
    monkeypatch.setattr(app.jobs.database.bell, "send", lambda session, topics: None)
    start("a")
    app.jobs.pause("paused")
    jobs = [app.echo.enqueue(), app.echo.using(delay=0.1).enqueue(), app.echo.using(queue="paused").enqueue()]
    jobs[0].wait(20)
    app.jobs.resume("paused")
    app.jobs.schedules.set("often", app.whoami, every=0.1, max_runs=1)
    for job in jobs:
        job.wait(20)
    wait_until(lambda: app.jobs.counts(task=app.whoami)["succeeded"] == 1)
    assert reach(app.echo.enqueue(), "succeeded").attempts == 1


def test_notifications_from_strangers_do_no_harm(app, start, sql):
    server = start("a", POLL=3600)
    listener = wait_until(lambda: sql(f"SELECT pid {LISTENERS}"))
    sql("NOTIFY inproc_queue; NOTIFY inproc_queue, 'é w w \"'")
    assert app.echo.enqueue(1).wait(20) == 1
    assert sql(f"SELECT pid {LISTENERS}") == listener
    assert "Traceback" not in server.log
