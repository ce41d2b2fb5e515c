import os
import sys
import tempfile
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from inproc_queue import ConfigError, JobQueue, Retention, Snooze
from inproc_queue.loading import load_queue

SHOP = """
from inproc_queue import JobQueue
queue = JobQueue()
def create(): return queue
def broken(): raise KeyError("SECRET_KEY")
"""


@pytest.fixture
def shop(write, tmp_path, monkeypatch):
    write("api_shop.py", SHOP)
    write("api_needy.py", "import api_not_installed")
    write("api_garbled.py", "def (")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("api_shop", None)


def test_a_target_is_a_variable_or_a_factory(shop):
    assert load_queue("api_shop:queue") is load_queue("api_shop:create()") is load_queue(" api_shop.py:queue ")


@pytest.mark.parametrize(
    ("target", "why"),
    [
        ("api_shop", 'must look like "myapp:jobs"'),
        ("api_shpo:jobs", "cannot import 'api_shpo' from /"),
        ("api_needy:jobs", "No module named 'api_not_installed'"),
        ("api_garbled:jobs", "SyntaxError"),
        ("api_shop:jobs", "did you mean 'queue'"),
        ("api_shop:create", r"add \(\)"),
        ("api_shop:broken()", "KeyError: 'SECRET_KEY'"),
    ],
)
def test_a_target_that_does_not_load(shop, target, why):
    with pytest.raises(ConfigError, match=why):
        load_queue(target)


def test_a_worker_needs_its_tasks(local):
    local.remote("elsewhere")
    with pytest.raises(ConfigError, match="knows no task"), local.running():
        pass
    local.configure(include="shop.taks")
    with pytest.raises(ConfigError, match=r"cannot import 'shop.taks', named in include="), local.running():
        pass


def test_two_tasks_with_one_name(local):
    def make():
        return lambda: None

    first = local.task(make(), name="send", aliases="post")
    for options in ({"name": "send"}, {"name": "post"}, {"name": "other", "aliases": ["send"]}):
        with pytest.raises(ConfigError, match=r"two tasks are named .*test_bad_input.py:\d+ and "):
            local.task(make(), **options)
    assert set(local.definitions.values()) == {first.definition}


@pytest.mark.parametrize(
    ("mistake", "why"),
    [
        (lambda jobs: jobs.task(print, retires=3), "unknown task option 'retires'; did you mean 'retries'"),
        (lambda jobs: jobs.task("name"), "options go by keyword"),
        (lambda jobs: jobs.task(lambda: (yield)), "is a generator"),
        (lambda jobs: jobs.task(print, retries=-1), "retries must be a whole number"),
        (lambda jobs: jobs.task(print, backoff="2"), "backoff must be seconds"),
        (lambda jobs: jobs.task(print, retry_on=ValueError()), "retry_on must be an exception class"),
        (lambda jobs: jobs.task(print, queue="a,b"), "cannot contain"),
        (lambda jobs: jobs.task(print, name=""), "a task's name must be"),
        (lambda jobs: jobs.task(print, retention=3600), r"must be a Retention\("),
        (lambda jobs: jobs.remote("x").using(run_at=datetime(2030, 1, 1)), "no time zone"),
        (lambda jobs: jobs.remote("x").using(delay=1, run_at=datetime.now(UTC)), "not both"),
        (lambda jobs: jobs.remote("x").using(delay=-1), "delay must be at least 0"),
        (lambda jobs: jobs.remote("x").using(priority=2**40), "priority must be"),
        (lambda jobs: jobs.find(state="faild"), "did you mean 'failed'"),
        (lambda jobs: jobs.get(7), "id is a string"),
        (lambda jobs: Retention(age=-1), "age must be"),
        (lambda jobs: Snooze("soon"), "delay must be seconds"),
    ],
)
def test_a_wrong_option_is_named(local, mistake, why):
    with pytest.raises(ConfigError, match=why):
        mistake(local)


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("", "needs a file"),
        ("sqlite:///:memory:", "needs a file"),
        ("sqlite://queue.db", "sqlite:///relative.db"),
        ("sqlite:queue.db", "none of them"),
        ("sqlite:///queue.db?mode=ro", "parameter 'mode' is not supported"),
        ("redis://:hunter2@localhost", "unknown kind of database 'redis'"),
        ("postgresql:/me:hunter2@localhost/app", "none of them"),
        ("me:hunter2@localhost/app", "none of them"),
        ("dbname=app user=me", "none of them"),
        (".", "is a folder"),
        ("missing/queue.db", "folder does not exist"),
        (5, "string or a path"),
    ],
)
def test_a_wrong_location_creates_nothing(tmp_path, monkeypatch, url, why):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=why) as refusal:
        JobQueue(url).counts()
    assert "hunter2" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["name,price\n" * 500, "short"])
def test_a_file_that_is_not_a_database_is_left_alone(write, tmp_path, text):
    path = write("prices.csv", text)
    jobs = JobQueue(path)
    with pytest.raises(ConfigError, match=r"prices.csv is not a SQLite database"):
        jobs.task(lambda: None).enqueue()
    with pytest.raises(ConfigError, match="not a SQLite database"), jobs.running():
        pass
    assert path.read_text() == text and list(tmp_path.iterdir()) == [path]


def test_a_read_only_folder(script):
    with tempfile.TemporaryDirectory() as folder:  # Unlike the test's own, other users can reach this one.
        os.chmod(folder, 0o555)
        source = f"""
            import os
            from inproc_queue import JobQueue
            task = JobQueue("{folder}/queue.db").remote("x")
            task.jobs.database
            if os.geteuid() == 0:
                os.seteuid(65534)
            try:
                task.enqueue()
            except Exception as error:
                print(repr(error))
            """
        assert script(source).stdout.startswith(f"ConfigError('{os.path.realpath(folder)} is read-only for user")


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs"])
def test_a_network_filesystem(tmp_path, monkeypatch, kind):
    (tmp_path / "disk").mkdir()
    mounts = {"/": "ext4", str(tmp_path): kind, str(tmp_path / "disk"): "xfs"}
    partitions = [SimpleNamespace(mountpoint=folder, fstype=fstype) for folder, fstype in mounts.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: partitions)
    with pytest.raises(ConfigError, match=rf"network filesystem \({kind}\).*PostgreSQL"):
        JobQueue(tmp_path / "queue.db").counts()
    assert not (tmp_path / "queue.db").exists()
    assert JobQueue(tmp_path / "disk" / "queue.db").find() == []
