import os

import pytest

from inproc_queue import JobQueue
from tests.support.postgres import Cluster, find_binaries


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("INPROC_QUEUE_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def postgres_binaries():
    if find_binaries() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")


@pytest.fixture(scope="session")
def cluster(postgres_binaries):
    """Shared: a test that stops the server makes a Cluster of its own."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(cluster):
    url = cluster.new_database()
    yield url
    cluster.drop_database(url)


@pytest.fixture
def sqlite_url(tmp_path):
    return str(tmp_path / "queue.db")


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    """An empty database of each kind."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def jobs(url):
    queue = JobQueue(url)
    yield queue
    queue.close()
