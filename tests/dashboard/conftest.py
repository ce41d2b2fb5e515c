import os
import shutil
import warnings

import pytest
from starlette.applications import Starlette

from inproc_queue import JobQueue
from inproc_queue.dashboard import Dashboard
from tests.dashboard.shop import declare

with warnings.catch_warnings(action="ignore"):  # It would rather have httpx2 than httpx.
    from starlette.testclient import TestClient


def client_of(jobs, **options):
    app = Starlette()
    app.mount("/ops/jobs", Dashboard(jobs, **options))
    return TestClient(app, base_url="http://testserver/ops/jobs/")


@pytest.fixture
def shop(jobs):
    tasks = declare(jobs)
    yield tasks
    tasks.release.set()


@pytest.fixture
def client(jobs, shop):
    with client_of(jobs, password="open sesame") as client:
        client.auth = ("admin", "open sesame")
        yield client


@pytest.fixture
def api(client):
    """GET without a body, and POST with one."""

    def call(path, body=None, status=None, **query):
        response = client.request("GET" if body is None else "POST", f"api/{path}", json=body, params=query)
        assert response.status_code == status if status else response.is_success, response.text
        return response.json()

    return call


@pytest.fixture
def sqlite_jobs(sqlite_url):
    queue = JobQueue(sqlite_url)
    yield queue
    queue.close()


def program(name):
    return shutil.which(name) or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
