"""The project's queue, as plain `@jobs.task` code meets it."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from asgiref.sync import sync_to_async
from django.test import override_settings
from django.test.utils import setup_test_environment, teardown_test_environment

from inproc_queue import ArgumentError, ConfigError, JobQueue, Retention
from inproc_queue.integrations.django import DjangoQueue
from inproc_queue.testing import isolated
from tests.frameworks.project import tasks_setting
from tests.support.waiting import wait_until


def is_connected(cluster, pid):
    return bool(cluster.execute(f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid}"))


def test_a_connection_that_dies_between_two_jobs_fails_neither(shop, shop_queue, shop_postgres, cluster):
    with shop.jobs.running(threads=1):
        first = shop.server_process.enqueue().wait(20)
        assert shop.server_process.enqueue().wait(20) == first
        cluster.execute(f"SELECT pg_terminate_backend({first})")
        wait_until(lambda: not is_connected(cluster, first))
        shop_postgres.settings_dict["CONN_MAX_AGE"] = 0
        second = shop.server_process.enqueue().wait(20)
        assert second != first
        wait_until(lambda: not is_connected(cluster, second), what="the job's connection to be closed")


def test_an_async_job_leaves_no_connection_behind(shop, shop_queue, shop_postgres, cluster):
    pid = shop_queue.finish(shop.async_server_process.enqueue())
    wait_until(lambda: not is_connected(cluster, pid))


def test_a_bare_queue_closes_connections_too(shop, shop_postgres, cluster, sqlite_url):
    shop_postgres.settings_dict["CONN_MAX_AGE"] = 0
    jobs = JobQueue(sqlite_url)

    async def in_async():
        return await sync_to_async(shop.server_process)()

    tasks = [jobs.task(lambda: shop.server_process(), name="plain"), jobs.task(in_async, name="early")]
    tasks.append(jobs.task(lambda: in_async(), name="returns a coroutine"))
    with jobs.running():
        for task in [*tasks, jobs.task(in_async, name="late")]:
            pid = task.enqueue().wait(20)
            wait_until(lambda pid=pid: not is_connected(cluster, pid), what=f"{task} to close its connection")
    jobs.close()


def test_a_fork_shares_no_connection(shop, shop_postgres, cluster):
    pid = shop.server_process()
    shop.jobs.load_tasks()
    shop.jobs.hooks.fire("before_fork")
    wait_until(lambda: not is_connected(cluster, pid))


def test_schedules_keep_the_projects_time_zone(shop):
    morning = datetime(2030, 1, 1, 8, tzinfo=ZoneInfo("Asia/Tokyo"))
    with isolated(shop.jobs, start=morning) as queue:
        schedule = shop.jobs.schedules.set("count", shop.count_orders, cron="0 10 * * *")
        assert schedule.next_at == morning + timedelta(hours=2)
        assert [job.task for job in queue.advance(timedelta(minutes=61))] == [shop.open_shop.name]


def test_a_remote_task_follows_the_settings_too(shop, tmp_path):
    with override_settings(TASKS=tasks_setting(url=tmp_path / "queue.db", max_size=100)):
        jobs = DjangoQueue()
        report = jobs.remote("report", cron="0 10 * * *")
        with pytest.raises(ArgumentError):
            report.enqueue("x" * 200)
        with isolated(jobs, start=datetime(2030, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))) as queue:
            queue.advance(timedelta(minutes=61))
            queue.assert_enqueued(report)


def test_where_the_database_is(shop, tmp_path, monkeypatch):
    with override_settings(BASE_DIR=tmp_path):
        assert DjangoQueue().database.name == str(tmp_path / "inproc-queue.db")
        monkeypatch.setenv("INPROC_QUEUE_URL", str(tmp_path / "variable.db"))
        assert DjangoQueue().database.name == str(tmp_path / "variable.db")
        with override_settings(TASKS=tasks_setting(URL=tmp_path / "option.db", retention=Retention(age=5))):
            jobs = DjangoQueue()
            assert (jobs.database.name, jobs.retention.age) == (str(tmp_path / "option.db"), 5)


def test_djangos_tests_never_reach_the_real_queue(shop, tmp_path):
    setup_test_environment()
    try:
        with override_settings(TASKS=tasks_setting(url=tmp_path / "real.db")):
            jobs = DjangoQueue()
            jobs.remote("mail").enqueue()
            jobs.close()
    finally:
        teardown_test_environment()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"default": {}}, "did you mean 'defaults'"),
        ({"cron": "* * * * *"}, "go under 'defaults' or 'tasks'"),
        ({"database": "default"}, "must name a PostgreSQL entry"),
        ({"database": "postgres", "url": "x.db"}, "not both"),
    ],
)
def test_wrong_options_are_named(shop, options, message):
    with override_settings(TASKS=tasks_setting(**options)), pytest.raises(ConfigError, match=message):
        DjangoQueue().counts()
