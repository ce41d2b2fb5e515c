"""Several hosts, and several releases, on one database."""

import time

from inproc_queue.health import problems
from tests.support.waiting import reach, wait_until


def test_hosts_share_a_backlog_and_its_limits(app, start, sql, tmp_path):
    servers = [start(host, "--threads", "2") for host in "abc"]
    jobs = app.whoami.enqueue_many([(0.03,)] * 200)
    app.alone.enqueue_many([(number % 2, str(tmp_path)) for number in range(40)])
    app.echo.enqueue_many([()] * 3000)
    wait_until(lambda: sql("SELECT count(*) FROM ipq_jobs WHERE finished_at = 0") == [0], 90)
    assert {job.refresh().result for job in jobs} == {server.pid for server in servers}
    assert sql("SELECT DISTINCT state || ' ' || attempts FROM ipq_jobs") == ["succeeded 1"]
    app.paced.enqueue_many([()] * 5)
    wait_until(lambda: app.jobs.counts(task=app.paced)["succeeded"])
    app.echo.using(delay=0.5).enqueue().wait(20)
    assert app.jobs.counts(task=app.paced)["succeeded"] == 1


def test_workers_with_nothing_that_they_may_take_do_not_spin(app, start, network, postgres_url, mark):
    app.jobs.pause("paused")
    app.jobs.limit("narrow", concurrency=1)
    app.echo.using(queue="paused").enqueue()
    app.jobs.remote("elsewhere").enqueue()
    app.paced.enqueue_many([()] * 5)
    app.hold.using(queue="narrow").enqueue_many([(mark.path,)] * 5)
    for host in "ab":
        start(host, url=network.url(postgres_url))
    wait_until(lambda: mark.pids)
    since, before = time.monotonic(), network.messages
    app.echo.using(delay=3).enqueue().wait(30)
    # A slow machine only lowers this. A worker that spins sends thousands.
    assert (network.messages - before) / (time.monotonic() - since) < 400


def test_a_job_that_only_the_next_release_knows_waits_visibly_and_then_runs_there(app, start):
    start("a")
    job = app.jobs.remote("novelty").enqueue()
    app.echo.enqueue().wait(20)
    assert job.refresh().state == "ready"
    assert "no worker takes task 'novelty'" in problems(app.jobs, patience=0)[0]
    newer = start("b", NEXT_RELEASE=1)
    assert job.wait(20) == newer.pid


def test_the_older_release_restarts_and_the_newer_ones_schedules_stay(app, start):
    older = start("a")
    start("b", "--queues", "default", NEXT_RELEASE=1)
    wait_until(lambda: app.jobs.schedules.get("heartbeat"))
    older.stop()
    older = start("a")
    assert app.whoami.using(queue="old").enqueue().wait(20) == older.pid
    fired = app.jobs.counts(task="heartbeat")["succeeded"]
    wait_until(lambda: app.jobs.counts(task="heartbeat")["succeeded"] > fired + 1)


def test_a_job_cut_short_by_a_deploy_moves_to_another_host_at_once(app, start, mark):
    older = start("a", "--shutdown-timeout", "0.1", mode="fork", LEASE=3600)
    job = app.hold.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    start("b", LEASE=3600)
    mark.release(2)
    older.stop()
    assert [attempt.outcome for attempt in reach(job, "succeeded").errors] == ["interrupted"]
