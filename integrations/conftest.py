from contextlib import closing

import pytest

from tests.support.postgres import Cluster
from tests.support.servers import Site

pytest.register_assert_rewrite("tests.support.server_cases")


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture
def neighbour(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("neighbour"))) as site:
        yield site


@pytest.fixture(params=["async", "fork"])
def mode(request):
    return request.param


@pytest.fixture(scope="session")
def own_cluster(postgres_binaries):
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def outage(own_cluster):
    """A PostgreSQL server that is down, and the URL of an empty database on it."""
    url = own_cluster.new_database()
    own_cluster.stop()
    yield own_cluster, url
    if not (own_cluster.data / "postmaster.pid").exists():
        own_cluster.start()
