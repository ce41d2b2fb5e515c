"""The format version has one record, on whichever connection a migration runs."""

import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import pytest

from inproc_queue import JobQueue, StorageError
from inproc_queue.store import schema
from tests.compatibility import databases

CONNECTION_OPTIONS = [{"isolation_level": level} for level in ("", "DEFERRED", "IMMEDIATE", "EXCLUSIVE", None)]
if sys.version_info >= (3, 12):
    CONNECTION_OPTIONS += [{"autocommit": True}, {"autocommit": False}]

ENQUEUE_SCRIPT = """
import sys
from inproc_queue import JobQueue

task = JobQueue(sys.argv[1]).remote("new")
print("ready", flush=True)
sys.stdin.read()
task.enqueue()
"""


@pytest.fixture(params=["empty", "release 0.1"])
def prepare_database(request):
    """Return a function that puts a database in its initial state."""
    return databases.restore_dump if request.param == "release 0.1" else lambda url: None


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    """Return a function that appends a migration, which fails if it is applied twice."""

    def append_migration():
        version = len(schema.MIGRATIONS) + 1
        (tmp_path / f"{version}.sql").write_text(f"CREATE TABLE ipq_added_{version} (id INTEGER PRIMARY KEY);")
        migration = schema.Migration(version, str(tmp_path / str(version)), usable_since=version)
        monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, migration])

    return append_migration


def count_new_jobs(url):
    """Open the database on the queue's own connection, which applies any missing migration."""
    with closing(JobQueue(url)) as jobs:
        return jobs.where(task="new").count()


def enqueue_on_connection(url, options, *, commit):
    """Return whether the job was committed: in autocommit mode there is no transaction to roll back."""
    with closing(JobQueue(url)) as jobs, closing(sqlite3.connect(url, **options)) as connection:
        jobs.remote("new").using(connection=connection).enqueue()
        is_committed = commit or not connection.in_transaction
        (connection.commit if commit else connection.rollback)()
    return is_committed


def assert_current_version(url):
    assert databases.query_rows(url, "SELECT version FROM ipq_schema") == [{"version": len(schema.MIGRATIONS)}]


def test_upgraded_schema_equals_fresh_schema(url, tmp_path, request):
    if databases.get_dialect(url) == "sqlite":
        fresh_url = str(tmp_path / "fresh.db")
    else:
        cluster = request.getfixturevalue("cluster")
        fresh_url = cluster.new_database()
        request.addfinalizer(lambda: cluster.drop_database(fresh_url))
    databases.restore_dump(url)
    assert count_new_jobs(url) == count_new_jobs(fresh_url) == 0
    assert databases.read_schema(url) == databases.read_schema(fresh_url)


def test_own_connection_applies_each_migration_once(url, prepare_database, add_migration):
    prepare_database(url)
    for _ in range(2):
        assert count_new_jobs(url) == count_new_jobs(url) == 0
        assert_current_version(url)
        add_migration()


@pytest.mark.parametrize("commit", [True, False], ids=["commit", "rollback"])
@pytest.mark.parametrize("options", CONNECTION_OPTIONS, ids=str)
def test_application_connection_applies_each_migration_once(
    sqlite_url, prepare_database, add_migration, options, commit
):
    prepare_database(sqlite_url)
    job_count = 0
    for _ in range(2):
        job_count += enqueue_on_connection(sqlite_url, options, commit=commit)
        add_migration()
        assert count_new_jobs(sqlite_url) == job_count
        assert_current_version(sqlite_url)
        add_migration()
    is_autocommit = options in ({"isolation_level": None}, {"autocommit": True})
    assert job_count == (2 if commit or is_autocommit else 0)


@pytest.mark.parametrize("begin", ["BEGIN", "BEGIN IMMEDIATE"])
def test_queue_stays_usable_after_its_migration_is_rolled_back(sqlite_url, prepare_database, begin):
    prepare_database(sqlite_url)
    expected_tables = databases.read_tables(sqlite_url)
    with closing(JobQueue(sqlite_url)) as jobs, closing(sqlite3.connect(sqlite_url)) as connection:
        task = jobs.remote("new")
        connection.execute(begin)
        task.using(connection=connection).enqueue("rolled back")
        connection.rollback()
        assert databases.read_tables(sqlite_url) == expected_tables
        with connection:
            task.using(connection=connection).enqueue("committed")
        assert [job.args for job in jobs.find(task="new")] == [["committed"]]
    assert_current_version(sqlite_url)


@pytest.mark.parametrize("commit", [True, False], ids=["commit", "rollback"])
def test_postgres_application_connection_applies_each_migration_once(
    postgres_url, prepare_database, add_migration, commit
):
    prepare_database(postgres_url)
    with closing(JobQueue(postgres_url)) as jobs, closing(databases.connect(postgres_url)) as connection:
        jobs.remote("new").using(connection=connection).enqueue()
        (connection.commit if commit else connection.rollback)()
    add_migration()
    assert count_new_jobs(postgres_url) == int(commit)
    assert_current_version(postgres_url)


@pytest.mark.parametrize("options", CONNECTION_OPTIONS, ids=str)
def test_failed_migration_changes_nothing(sqlite_url, add_migration, options):
    databases.restore_dump(sqlite_url)
    add_migration()
    databases.execute_script(sqlite_url, f"CREATE TABLE ipq_added_{len(schema.MIGRATIONS)} (id INTEGER)")
    expected_tables = databases.read_tables(sqlite_url)
    with closing(JobQueue(sqlite_url)) as jobs, closing(sqlite3.connect(sqlite_url, **options)) as connection:
        with pytest.raises(Exception, match="already exists"):
            jobs.remote("new").using(connection=connection).enqueue()
        connection.commit()
        with pytest.raises(Exception, match="already exists"):
            jobs.counts()
    assert databases.read_tables(sqlite_url) == expected_tables


@pytest.mark.parametrize("connection", ["own", "application"])
def test_upgrade_deletes_only_the_queues_sqlite_utils_record(sqlite_url, connection):
    databases.restore_dump(sqlite_url)
    databases.execute_script(sqlite_url, "INSERT INTO _sqlite_migrations (migration_set, name) VALUES ('shop', 'a')")
    if connection == "application":
        enqueue_on_connection(sqlite_url, {}, commit=True)
    count_new_jobs(sqlite_url)
    rows = databases.query_rows(sqlite_url, "SELECT migration_set FROM _sqlite_migrations")
    assert rows == [{"migration_set": "shop"}]


def test_database_without_a_sqlite_utils_record_is_upgraded(sqlite_url):
    """Release 0.1 wrote no such record when it created the tables on the application's connection."""
    databases.restore_dump(sqlite_url)
    databases.execute_script(sqlite_url, "DROP TABLE _sqlite_migrations")
    assert count_new_jobs(sqlite_url) == 0
    assert_current_version(sqlite_url)


def test_concurrent_processes_apply_each_migration_once(url, prepare_database):
    prepare_database(url)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        command = [sys.executable, "-c", ENQUEUE_SCRIPT, url]
        processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        assert [process.stdout.readline() for process in processes] == [b"ready\n"] * 3
        for process in processes:
            process.stdin.close()
    assert [process.returncode for process in processes] == [0] * 3
    assert count_new_jobs(url) == 3
    assert_current_version(url)


def test_application_connection_waits_for_a_concurrent_migration(sqlite_url, prepare_database):
    prepare_database(sqlite_url)
    databases.execute_script(sqlite_url, "PRAGMA journal_mode = WAL")

    def migrate_on_another_connection(statement):
        """Migrate just before the application's first CREATE TABLE, unless it holds the write lock by then."""
        if "CREATE TABLE" in statement:
            connection.set_trace_callback(None)
            with closing(JobQueue(sqlite_url, timeout=0.05)) as other_jobs, suppress(StorageError):
                other_jobs.counts()

    with (
        closing(JobQueue(sqlite_url)) as jobs,
        closing(sqlite3.connect(sqlite_url, isolation_level=None)) as connection,
    ):
        connection.set_trace_callback(migrate_on_another_connection)
        jobs.remote("new").using(connection=connection).enqueue()
    assert count_new_jobs(sqlite_url) == 1
    assert_current_version(sqlite_url)
