"""Paths, mounts, modes and owners."""

import os
import re
import sqlite3
import stat
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import psutil
import pytest

from inproc_queue import ConfigError, JobQueue
from inproc_queue.health import problems
from tests.support.waiting import wait_until

SERVICE_ID = 54321
root_only = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@contextmanager
def use_umask(mask):
    previous_mask = os.umask(mask)
    try:
        yield
    finally:
        os.umask(previous_mask)


@contextmanager
def use_service_user():
    os.seteuid(SERVICE_ID)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.fixture
def service_directory():
    """Not under `tmp_path`, which only its owner can enter."""
    with TemporaryDirectory() as directory:
        os.chown(directory, SERVICE_ID, SERVICE_ID)
        yield Path(directory).resolve()


def read_file_statuses(directory):
    """Return the status of every file that a running queue keeps in `directory`."""
    jobs = JobQueue(directory / "queue.db")
    task = jobs.task(lambda: None, name="noop")
    with jobs.running():
        task.enqueue().wait(20)
        topics = []
        pipe_path = wait_until(lambda: next(directory.glob("*/*.bell"), None))
        jobs.database.bell.subscribe(topics.append)
        wait_until(lambda: pipe_path.write_text("w") and topics)  # The pipe has been set up once it is read.
        jobs.database.bell.unsubscribe(topics.append)
        statuses = {path: path.stat() for path in directory.rglob("*")}
    jobs.close()
    assert {".db", ".db-wal", ".db-shm", ".db-run", ".bell", ".alive"} <= {path.suffix for path in statuses}
    return statuses


@pytest.mark.parametrize(
    ("directory_mode", "umask", "expected_mode"),
    [(0o755, 0o022, 0o600), (0o1777, 0o000, 0o600), (0o2770, 0o002, 0o660), (0o775, 0o000, 0o660)],
)
def test_new_files_give_no_access_to_others(tmp_path, directory_mode, umask, expected_mode):
    tmp_path.chmod(directory_mode)
    with use_umask(umask):
        statuses = read_file_statuses(tmp_path)
    assert {status.st_mode & 0o667 for status in statuses.values()} == {expected_mode}


def test_runtime_files_follow_the_mode_of_an_existing_database(tmp_path):
    (tmp_path / "queue.db").touch()
    (tmp_path / "queue.db").chmod(0o660)
    with use_umask(0o077):
        statuses = read_file_statuses(tmp_path)
    assert {status.st_mode & 0o667 for status in statuses.values()} == {0o660}
    assert stat.S_IMODE(statuses[tmp_path / "queue.db-run"].st_mode) == 0o2770


@root_only
def test_files_that_root_creates_belong_to_the_service_user(service_directory):
    statuses = read_file_statuses(service_directory)
    assert {(status.st_uid, status.st_gid) for status in statuses.values()} == {(SERVICE_ID, SERVICE_ID)}


def test_inspecting_creates_nothing(jobs, echo, tmp_path):
    jobs.database.check_permissions()
    assert jobs.database.find_problems() == [] == list(tmp_path.iterdir())
    echo.enqueue()
    jobs.database.check_permissions()
    assert problems(jobs)
    jobs.close()
    assert os.listdir(tmp_path) == ["queue.db"]


@root_only
@pytest.mark.parametrize("mode", [0o755, 0o722])
@pytest.mark.parametrize("name", ["queue.db", "queue.db-wal", "queue.db-shm", "queue.db-run", "."])
def test_check_permissions_names_the_path_that_the_user_cannot_use(service_directory, name, mode):
    database = JobQueue(service_directory / "queue.db").database
    with use_service_user():
        database.check_permissions()
    path = service_directory / name
    path.mkdir() if name.endswith("-run") else path.touch()
    os.chown(path, 0, 0)
    path.chmod(mode)
    with use_service_user(), pytest.raises(ConfigError, match=f"{re.escape(str(path))} is .* for user {SERVICE_ID}"):
        database.check_permissions()


def test_check_permissions_rejects_files_of_the_wrong_type(jobs, url):
    Path(f"{url}-run").touch()
    with pytest.raises(ConfigError, match="-run is not a directory"):
        jobs.database.check_permissions()
    os.mkfifo(url)
    with pytest.raises(ConfigError, match="is not a regular file"):
        jobs.database.check_permissions()


def test_old_sqlite_is_rejected(jobs, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 33, 0))
    with pytest.raises(ConfigError, match=r"needs SQLite 3\.34 or newer"):
        jobs.database.check_permissions()


def test_bind_mount_of_only_the_file_is_rejected(tmp_path, mount):
    (source := tmp_path / "host.db").touch()
    (target := tmp_path / "my queue.db").touch()
    mount("--bind", source, target)
    jobs = JobQueue(target)
    with closing(sqlite3.connect(target)) as connection:
        task = jobs.remote("echo")
        for call in (jobs.database.check_permissions, task.enqueue, task.using(connection=connection).enqueue):
            with pytest.raises(ConfigError, match="mount its directory instead"):
                call()
    assert source.stat().st_size == 0


@pytest.mark.parametrize("filesystem_type", ["9p", "virtiofs"])
def test_filesystem_shared_with_a_virtual_machine_is_rejected(echo, tmp_path, monkeypatch, filesystem_type):
    partition = SimpleNamespace(mountpoint=str(tmp_path), fstype=filesystem_type)
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [partition])
    with pytest.raises(ConfigError, match=rf"\({filesystem_type}\).*named volume"):
        echo.enqueue()


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("queue\0.db", "NUL character"),
        ("x" * 250, "too long"),
        ("x" * 300 + "/queue.db", "too long"),
        ("directory/" * 1000 + "queue.db", "too long"),
        ("~no-such-user/queue.db", "unknown user"),
        ("loop", "symbolic link loop"),
        ("loop/queue.db", "symbolic link loop"),
        ("queue\ud800.db", "encoding"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_invalid_path_gives_one_line_that_names_the_cause(tmp_path, monkeypatch, path, cause):
    monkeypatch.chdir(tmp_path)
    os.symlink("loop", "loop")
    with pytest.raises(ConfigError, match=cause) as caught:
        JobQueue(path).counts()
    assert str(caught.value).isprintable() and len(str(caught.value)) < 250


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_forked_child_must_reopen_the_application_connection(jobs, echo, url):
    echo.enqueue()
    jobs.close()
    connection = sqlite3.connect(url, isolation_level=None)
    connection.execute("CREATE TABLE orders (id)")
    if (child_pid := os.fork()) == 0:
        try:
            with pytest.raises(ConfigError, match="close the connection before the fork"):
                echo.using(connection=connection).enqueue()
            connection.close()
            echo.using(connection=sqlite3.connect(url, isolation_level=None)).enqueue()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child_pid, 0)[1] == 0
    connection.close()
    assert jobs.counts()["ready"] == 2
