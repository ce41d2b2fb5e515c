import pytest

from tests.processes.harness import Site


@pytest.fixture(params=["fork", "async"])
def site(request, tmp_path, sqlite_url):
    """Each mode, on SQLite."""
    with Site(tmp_path, sqlite_url, request.param) as site:
        yield site


@pytest.fixture(params=["fork", "async"])
def any_site(request, tmp_path, url):
    """Each mode, on each database."""
    with Site(tmp_path, url, request.param) as site:
        yield site


@pytest.fixture
def forked(tmp_path, sqlite_url):
    with Site(tmp_path, sqlite_url) as site:
        yield site


@pytest.fixture
def any_forked(tmp_path, url):
    with Site(tmp_path, url) as site:
        yield site


@pytest.fixture
def threaded(tmp_path, sqlite_url):
    with Site(tmp_path, sqlite_url, "async") as site:
        yield site
