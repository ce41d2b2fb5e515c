"""`check_permissions` fails wherever a worker would, and `find_problems` names what blocks one."""

import os
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from inproc_queue import ConfigError
from inproc_queue.store import schema
from tests.support.waiting import wait_until

GRANT_ALL = "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {}"


@pytest.fixture
def user_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"inproc-queue-{os.geteuid()}"


def get_error_message(function):
    with pytest.raises(ConfigError) as caught:
        function()
    assert "hunter2" not in str(caught.value) and "\n" not in str(caught.value)
    return str(caught.value)


def test_checks_create_and_migrate_nothing(create_app, create_format_1, postgres_url, sql, user_directory):
    database = create_app(postgres_url).jobs.database
    database.check_permissions()
    assert sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    create_format_1(postgres_url)
    database.check_permissions()
    assert sql("SELECT version FROM ipq_schema") == [1]
    assert database.find_problems() == []
    assert database.get_runtime_directory().parent == user_directory
    assert not user_directory.exists()


def test_privileges_for_creating_and_upgrading(create_app, create_format_1, create_user, postgres_url, sql):
    user, user_url = create_user()
    database = create_app(user_url).jobs.database

    def assert_both_fail(expected):
        assert expected in get_error_message(database.check_permissions)
        assert get_error_message(database.check) == get_error_message(database.check_permissions)

    assert_both_fail("needs CREATE on it to create the tables")
    create_format_1(postgres_url)
    sql(GRANT_ALL.format(user))
    assert_both_fail("must be owner of table ipq_")
    sql("; ".join(f"ALTER TABLE {name} OWNER TO {user}" for name in schema.get_table_names(1)))
    assert_both_fail("needs CREATE on it to upgrade the tables from format 1")
    sql(f"GRANT CREATE ON SCHEMA public TO {user}")
    database.check_permissions()
    database.check()


def test_missing_table_privilege_or_table(app, create_app, create_user, sql):
    user, user_url = create_user()
    database = create_app(user_url).jobs.database
    sql(f"CREATE TABLE ipq_backup (); {GRANT_ALL.format(user)}; REVOKE ALL ON ipq_backup FROM {user}")
    database.check_permissions()
    sql(f"REVOKE UPDATE, DELETE ON ipq_logs FROM {user}")
    assert f"table ipq_logs; grant UPDATE, DELETE on it to {user}" in get_error_message(database.check_permissions)
    sql("DROP TABLE ipq_logs")
    assert "table ipq_logs is missing" in get_error_message(database.check_permissions)


def test_newer_format(app, sql):
    sql("UPDATE ipq_schema SET version = 1000")
    app.jobs.database.check_permissions()
    sql("UPDATE ipq_schema SET usable_since = 1000")
    assert "newer inproc-queue" in get_error_message(app.jobs.database.check_permissions)


def test_row_level_security(app, create_app, create_user, sql):
    user, user_url = create_user()
    database = create_app(user_url).jobs.database
    sql(f"{GRANT_ALL.format(user)}; ALTER TABLE ipq_jobs ENABLE ROW LEVEL SECURITY")
    app.jobs.database.check_permissions()  # The owner is exempt.
    sql("CREATE POLICY reads ON ipq_jobs FOR SELECT USING (true)")
    assert "row-level security restricts table ipq_jobs" in get_error_message(database.check_permissions)
    assert "row-level security" in database.find_problems()[0]
    sql(f"CREATE POLICY everything ON ipq_jobs TO {user} USING (true)")
    database.check_permissions()
    sql("CREATE POLICY one_queue ON ipq_jobs AS RESTRICTIVE USING (queue = 'mail')")
    assert "row-level security" in get_error_message(database.check_permissions)
    sql("DROP POLICY one_queue ON ipq_jobs; ALTER TABLE ipq_schema ENABLE ROW LEVEL SECURITY")
    assert "row-level security restricts table ipq_schema" in get_error_message(create_app(user_url).jobs.counts)


def test_no_writable_temporary_directory(app, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: [str(tmp_path / "missing")])
    database = app.jobs.database
    assert "no writable temporary directory" in get_error_message(database.check_permissions)
    assert get_error_message(database.run_folder) == get_error_message(database.check_permissions)
    assert not database.get_runtime_directory().exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="chown needs root")
@pytest.mark.parametrize("is_parent", [True, False])
def test_runtime_directory_of_another_user(app, user_directory, is_parent):
    database = app.jobs.database
    runtime_directory = database.run_folder()
    directory = user_directory if is_parent else runtime_directory
    os.chown(directory, 65534, 65534)
    assert f"{directory} belongs to another user" in get_error_message(database.check_permissions)
    assert get_error_message(database.run_folder) == get_error_message(database.check_permissions)


def test_symlink_as_runtime_directory(app, user_directory, tmp_path):
    user_directory.symlink_to(tmp_path)
    for function in (app.jobs.database.check_permissions, app.jobs.database.run_folder):
        assert "is not a directory" in get_error_message(function)


def test_runtime_directory_is_private(app, user_directory):
    directories = [user_directory, app.jobs.database.run_folder()]
    for _ in range(2):
        assert [stat.S_IMODE(directory.stat().st_mode) for directory in directories] == [0o700, 0o700]
        for directory in directories:
            directory.chmod(0o777)
        app.jobs.database.run_folder()


def test_long_lock_holder_is_reported(app, create_app, postgres_url):
    database = create_app(postgres_url, timeout=0.3).jobs.database
    with ThreadPoolExecutor(1) as executor, psycopg.connect(postgres_url) as blocker:
        blocker.execute("LOCK TABLE ipq_jobs IN SHARE MODE")
        future = executor.submit(app.echo.enqueue)
        [problem] = wait_until(database.find_problems)
        assert f"lock held by pid {blocker.info.backend_pid}" in problem
        blocker.rollback()
        future.result()
    assert database.find_problems() == []
