import pytest

from inproc_queue import JobQueue
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("configured", "used"), [("off", "local"), ("remote_apply", "remote_apply")])
def test_writes_are_synced_whatever_the_server_prefers(postgres_url, configured, used):
    jobs = JobQueue(f"{postgres_url}?options=-csynchronous_commit%3D{configured}")
    for write in (jobs.database.write_synced, jobs.database.transact_synced):
        assert write(lambda session: session.value("SHOW synchronous_commit")) == used
    jobs.close()


def test_a_connection_follows_a_server_that_is_reloaded_with_a_stricter_setting(cluster, postgres_url, monkeypatch):
    monkeypatch.setattr("inproc_queue.store.postgres.SETTINGS_INTERVAL", 0.0)
    jobs = JobQueue(postgres_url)

    def setting():
        return jobs.database.write_synced(lambda session: session.value("SHOW synchronous_commit"))

    before = setting()
    try:
        cluster.execute("ALTER SYSTEM SET synchronous_commit = 'remote_apply'")
        cluster.execute("SELECT pg_reload_conf()")
        assert wait_until(lambda: setting() != before) and setting() == "remote_apply"
    finally:
        cluster.execute("ALTER SYSTEM RESET synchronous_commit")
        cluster.execute("SELECT pg_reload_conf()")
        jobs.close()
