"""Upgrading from format 1 while other sessions use the database."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from inproc_queue import StorageError
from inproc_queue.store import schema
from tests.support.waiting import wait_until


@pytest.mark.parametrize("url_fixture", ["postgres_url", "url_ignoring_options"])
def test_concurrent_upgrades_apply_each_migration_once(
    create_app, create_format_1, postgres_url, sql, request, url_fixture
):
    create_format_1(postgres_url)
    url = request.getfixturevalue(url_fixture)
    apps = [create_app(url) for _ in range(6)]
    with ThreadPoolExecutor(len(apps)) as executor:
        list(executor.map(lambda app: app.echo.enqueue(), apps))
    assert sql("SELECT version FROM ipq_schema") == [len(schema.MIGRATIONS)]
    assert apps[0].jobs.counts()["ready"] == len(apps)


def test_blocked_upgrade_names_the_transaction_and_lets_others_proceed(
    create_app, create_format_1, postgres_url, sql, caplog
):
    create_format_1(postgres_url)
    with ThreadPoolExecutor(1) as executor, psycopg.connect(postgres_url, application_name="report") as blocker:
        blocker.execute("SELECT FROM ipq_jobs")
        expected = f"pid {blocker.info.backend_pid} (queue, report, idle in transaction)"
        with pytest.raises(StorageError, match="migration") as caught:
            create_app(postgres_url, timeout=0.3).echo.enqueue()
        assert expected in str(caught.value)

        future = executor.submit(create_app(postgres_url, timeout=60).echo.enqueue)
        wait_until(lambda: sql("SELECT pid FROM pg_locks WHERE NOT granted"))
        assert sql("SELECT count(*) FROM ipq_jobs") == [0]
        wait_until(lambda: expected in caplog.text)
        assert sql("SELECT version FROM ipq_schema") == [1]
        blocker.rollback()
        assert future.result().refresh().state == "ready"


def test_new_tables_get_the_owner_and_grants_of_the_existing_ones(
    create_app, create_format_1, create_user, postgres_url, sql
):
    (owner, owner_url), (worker, worker_url) = create_user("owner"), create_user("worker")
    sql(f"GRANT CREATE ON SCHEMA public TO {owner}")
    create_format_1(owner_url)
    sql(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {worker}")
    create_app(postgres_url).jobs.counts()
    assert sql("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'public'") == [owner]
    app = create_app(worker_url)
    app.jobs.database.check_permissions()
    with app.jobs.running():
        assert app.echo.enqueue(1).wait(20) == 1
