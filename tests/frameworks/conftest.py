import os
import time
from importlib import import_module
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from inproc_queue.testing import isolated


@pytest.fixture
def shop(tmp_path_factory):
    """The Django project, with no orders."""
    from tests.frameworks import project

    zone = os.environ.get("TZ")
    project.set_up(tmp_path_factory.getbasetemp())
    os.environ.pop("TZ", None)  # Django has set it for the whole process.
    os.environ.update({"TZ": zone} if zone else {})
    time.tzset()
    tasks = import_module(f"{project.SHOP}.tasks")
    tasks.Order.objects.all().delete()
    yield SimpleNamespace(**vars(tasks))
    tasks.connections.close_all()


@pytest.fixture
def shop_queue(shop):
    with isolated(shop.jobs) as queue:
        yield queue


@pytest.fixture
def shop_postgres(shop, postgres_url):
    """Django's `postgres` alias, on an empty database, and with connections that it keeps for ever."""
    parts, entry = urlsplit(postgres_url), shop.connections.settings["postgres"]
    entry.update(NAME=parts.path[1:], USER=parts.username, HOST=parts.hostname, PORT=parts.port, CONN_MAX_AGE=None)
    return shop.connections["postgres"]
