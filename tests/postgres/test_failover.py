"""A URL with several hosts follows the writable server."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from inproc_queue import ConfigError, StorageError
from inproc_queue.store.session import Session
from tests.support.postgres import Cluster
from tests.support.waiting import wait_until


@pytest.fixture
def servers(postgres_binaries):
    """A primary and its streaming standby."""
    with Cluster() as primary:
        with (primary.data / "pg_hba.conf").open("a") as file:
            file.write("host replication queue 127.0.0.1/32 trust\n")
        primary.execute("ALTER SYSTEM SET default_transaction_isolation = 'serializable'")
        primary.stop()
        standby = Cluster()
        try:
            subprocess.run(["cp", "-a", f"{primary.folder}/.", standby.folder], check=True)
            (standby.data / "standby.signal").touch()
            with (standby.data / "postgresql.conf").open("a") as file:
                file.write(f"port = {standby.port}\nprimary_conninfo = '{primary.url()}'\n")
            primary.start()
            standby.start()
            yield primary, standby
            standby.stop("immediate")
        finally:
            shutil.rmtree(standby.folder)


def test_queue_follows_the_primary_through_a_switchover(servers, create_app):
    primary, standby = servers
    url = f"postgresql://queue@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
    with pytest.raises(ConfigError, match="read-only standby"):
        create_app(standby.url()).jobs.counts()
    app, reader = create_app(url), create_app(url).jobs
    first_job = app.echo.enqueue(1)
    assert reader.counts()["ready"] == 1

    standby_app = create_app(standby.url())
    [(position,)] = primary.execute("SELECT pg_current_wal_lsn()")
    wait_until(lambda: primary.execute(f"SELECT 1 FROM pg_stat_replication WHERE replay_lsn >= '{position}'"))
    assert standby_app.jobs.counts()["ready"] == 1
    with pytest.raises(StorageError, match="standby"):
        standby_app.echo.enqueue()
    with pytest.raises(ConfigError, match="read-only standby"):
        standby_app.jobs.database.check_permissions()

    primary.execute("ALTER SYSTEM SET default_transaction_read_only = on")
    primary.execute("SELECT pg_reload_conf()")
    wait_until(lambda: primary.execute("SHOW default_transaction_read_only") == [("on",)])
    with pytest.raises(StorageError, match="read-only"):
        create_app(url).echo.enqueue()
    standby._run("pg_ctl", "promote", "--wait", "-D", standby.data)

    second_job = app.echo.enqueue(2)  # Its connection is still to the former primary.
    assert reader.counts()["ready"] == 2
    primary.stop("immediate")
    with app.jobs.running():
        assert [first_job.wait(20), second_job.wait(20)] == [1, 2]


def test_connection_that_was_dropped_while_idle_is_replaced(create_app, network, postgres_url, monkeypatch):
    monkeypatch.setattr("inproc_queue.store.postgres.CLOCK_CHECK_INTERVAL", 0.0)
    database = create_app(network.url(postgres_url)).jobs.database
    database.check()
    network.lose_answer_to = b"clock_timestamp"
    assert database.read(Session.value, "SELECT 1") == 1
    assert network.lose_answer_to is None


def test_missing_synchronous_standby_is_reported(postgres_binaries, create_app, monkeypatch):
    monkeypatch.setattr("inproc_queue.store.postgres_checks.MIN_REPORTED_WAIT", 0.1)
    with ThreadPoolExecutor(1) as executor, Cluster() as cluster:
        app = create_app(cluster.url())
        app.jobs.counts()
        cluster.execute("ALTER SYSTEM SET synchronous_standby_names = 'missing'")
        cluster.stop()
        cluster.start()
        executor.submit(app.echo.enqueue)
        [problem] = wait_until(app.jobs.database.find_problems)
        assert "synchronous_standby_names" in problem
