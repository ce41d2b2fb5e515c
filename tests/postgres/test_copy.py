"""`inproc-queue copy`."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest
from click.testing import CliRunner

from inproc_queue import Dedupe, Rate, Retention, current_job
from inproc_queue.cli import main
from inproc_queue.runtime.maintenance import declare_retention
from inproc_queue.store import transfer
from tests.postgres.app import App
from tests.support.waiting import reach, wait_until
from tests.transactional.connections import lend

AWKWARD = "100% %s :now 'quoted' \\u0000 \"é\" \0 \n 😀 1e5"


class Shop(App):
    def __init__(self, url):
        super().__init__(url)
        self.grow = self.jobs.task(lambda: current_job().add(self.echo.using(delay=3600).enqueue(5)), name="grow")
        self.keyed = self.jobs.task(lambda key: key, name="keyed", rate=Rate(1, per=3600, key=lambda key: key))


@pytest.fixture
def urls(request, sqlite_url, postgres_url):
    return (sqlite_url, postgres_url) if request.param == "up" else (postgres_url, sqlite_url)


both_ways = pytest.mark.parametrize("urls", ["up", "down"], indirect=True)


def copy(*urls):
    return CliRunner().invoke(main, ["copy", *urls], catch_exceptions=False)


def connect(url):
    return closing(
        psycopg.connect(url, autocommit=True) if "://" in url else sqlite3.connect(url, isolation_level=None)
    )


def dump(url):
    """Read with the drivers alone, which round nothing."""
    with connect(url) as connection:
        names = "SELECT tablename AS name FROM pg_tables" if "://" in url else "SELECT name FROM sqlite_master"
        kind = "" if "://" in url else " WHERE type = 'table'"
        tables = [name for (name,) in connection.execute(names + kind) if name.startswith("ipq_")]
        return {
            table: sorted(map(repr, connection.execute(f"SELECT * FROM {table}")))
            for table in tables
            if table not in transfer.NOT_COPIED
        }


def populate(url, mark, folder):
    shop = Shop(url)
    mark.release()
    with shop.jobs.outcomes(), shop.jobs.running():
        shop.hold_then_step.enqueue(mark.path).wait(20)
        failed = reach(shop.hold.enqueue(mark.path, fail=True), "failed")
        grown = shop.grow.enqueue()
        grown.wait(20)
        shop.keyed.enqueue_many([("a",)] * 3)[0].wait(20)
    shop.jobs.pause("paused")
    shop.jobs.limit("default", concurrency=3, rate=Rate(1000, per=1 / 3))
    shop.jobs.schedules.set(AWKWARD[:12], shop.echo, cron="0 8 * * 1", args=(AWKWARD,), timezone="Asia/Tokyo")
    waiting = {
        "large": shop.echo.enqueue(AWKWARD * 5000),
        "unique": shop.echo.using(dedupe=Dedupe(AWKWARD, throttle=3600), lifo=True, expires=3600).enqueue(AWKWARD),
        "limited": shop.alone.enqueue_many([("key", str(folder))] * 3)[-1],
        "flow": shop.dependencies.using(after=grown).enqueue(),
        "failed": failed,
    }
    with shop.jobs.transaction():
        waiting["alias"] = SimpleNamespace(id=shop.echo.using(dedupe=Dedupe(AWKWARD, throttle=3600)).enqueue().id)
    shop.jobs.remote("audit", retention=Retention(age=None))
    declare_retention(shop.jobs)
    shop.echo.using(queue="paused").enqueue_many([(number,) for number in range(40)])
    with lend("postgres plain sync" if "://" in url else "sqlite sqlite3 default", url) as lent:
        waiting["arrival"] = lent.enqueue(shop.dependencies, after=waiting["unique"])
        lent.commit()
    shop.jobs.close()
    return {name: job.id for name, job in waiting.items()}


@both_ways
def test_every_value_arrives_and_the_queue_goes_on(urls, mark, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "ROWS_AT_ONCE", 7)
    monkeypatch.setattr(transfer, "CHARACTERS_AT_ONCE", 1000)
    source, target = urls
    ids = populate(source, mark, tmp_path)
    before = dump(source)
    unused = {"ipq_processes", "ipq_payloads" if "://" in source else "ipq_arrivals"}
    assert {table for table, rows in before.items() if not rows} == unused

    done = copy(source, target)
    assert (done.exit_code, done.stdout.split(" to ")[0]) == (
        0,
        f"Copied {len(before['ipq_jobs'])} jobs and 1 schedules",
    )
    assert dump(target) == before == dump(source)

    shop = Shop(target)
    jobs = {name: shop.jobs.get(job) for name, job in ids.items()}
    assert jobs["alias"] == jobs["unique"]
    assert jobs["failed"].error == "ValueError: as asked"
    with shop.jobs.running():
        assert jobs["large"].wait(20) == AWKWARD * 5000
        assert jobs["arrival"].wait(20) == [AWKWARD]
        assert shop.echo.using(dedupe=Dedupe(AWKWARD, throttle=3600)).enqueue() == jobs["unique"]
        jobs["limited"].wait(20)
        shop.jobs.where(state="scheduled").run_now()
        assert jobs["flow"].wait(20) == [None, 5]
        assert shop.hold.enqueue(mark.path).wait(20) == 1  # New rows in the tables that number their own.
    assert shop.jobs.counts(queue="paused")["ready"] == 40
    assert shop.jobs.counts(task=shop.keyed)["succeeded"] == 1
    shop.jobs.close()


@both_ways
def test_a_table_that_a_later_migration_adds_is_copied(urls):
    rows = [(1, "a", 0.1 + 0.2), (1, "b", 1e-300), (2**62, "", 1798896614.1234567), (-1, "123", None), (0, "c", 5e20)]
    for url in urls:
        App(url).jobs.database.check()
        with connect(url) as connection:
            connection.execute("CREATE TABLE ipq_later (n BIGINT, t TEXT, x DOUBLE PRECISION, PRIMARY KEY (n, t))")
            connection.execute("CREATE TABLE ipq_numbers (n BIGINT PRIMARY KEY)")
    with connect(urls[0]) as connection:
        marks = "%s, %s, %s" if "://" in urls[0] else "?, ?, ?"
        connection.cursor().executemany(f"INSERT INTO ipq_later VALUES ({marks})", rows)
        connection.execute("INSERT INTO ipq_numbers VALUES (1), (2)")
    assert copy(*urls).exit_code == 0
    assert dump(urls[1]) == dump(urls[0])


def test_a_source_in_use_is_refused_and_a_killed_ones_jobs_run_at_once(
    app, start, postgres_url, sqlite_url, mark, tmp_path, monkeypatch
):
    server = start("a")
    job = app.hold.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    for host in ("b", "a"):  # Known by its lease, and then by its lock.
        (tmp_path / host).mkdir(exist_ok=True)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / host))
        done = copy(postgres_url, sqlite_url)
        assert done.exit_code == 1 and f"in use by process {server.pid}" in done.stderr
    assert not (tmp_path / "queue.db").exists()

    server.kill()
    assert copy(postgres_url, sqlite_url).exit_code == 0
    moved = App(sqlite_url).jobs
    assert (moved.get(job.id).state, moved.get(job.id).errors[0].outcome) == ("ready", "crashed")
    moved.close()


@both_ways
def test_refusals_change_nothing(urls):
    source, target = urls

    def refusal(*urls):
        done = copy(*urls)
        assert done.exit_code == 1
        return done.stderr

    assert "no queue" in refusal(source, target)
    for url in urls:
        app = App(url)
        app.echo.enqueue()
        app.jobs.close()
    before = [dump(url) for url in urls]
    assert "is not empty" in refusal(source, target)
    assert "the same queue" in refusal(source, source)
    assert [dump(url) for url in urls] == before


@both_ways
def test_a_copy_that_is_interrupted_leaves_the_target_empty(urls, monkeypatch):
    monkeypatch.setattr(transfer, "ROWS_AT_ONCE", 2)
    source, target = (App(url) for url in urls)
    source.echo.enqueue_many([()] * 5)

    def progress(done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        transfer.copy(source.jobs.database, target.jobs.database, progress)
    assert target.jobs.find() == []
    assert copy(*urls).exit_code == 0
    assert target.jobs.find() == source.jobs.find()
    for app in (source, target):
        app.jobs.close()
