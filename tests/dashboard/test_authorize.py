"""Only `True` authorizes a request, and every exception is logged."""

import re
from types import SimpleNamespace

import flask
import httpx
import pytest
from django.http import HttpResponseRedirect
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser, UnauthenticatedUser
from starlette.exceptions import HTTPException
from starlette.middleware.authentication import AuthenticationMiddleware

from inproc_queue.dashboard import Dashboard
from inproc_queue.manage import totals
from tests.dashboard.conftest import TestClient


@pytest.fixture(params=["asgi", "wsgi"])
def create_client(request, sqlite_jobs):
    def create_client(authorize):
        dashboard = Dashboard(sqlite_jobs, authorize=authorize)
        if request.param == "asgi":
            return TestClient(dashboard)
        return httpx.Client(transport=httpx.WSGITransport(dashboard.wsgi), base_url="http://testserver")

    return create_client


async def deny_request(request):
    return False


async def return_unawaited_coroutine(request):
    coroutine = deny_request(request)
    coroutine.close()  # Suppresses the warning that it was never awaited.
    return coroutine


def raise_lookup_error(*arguments):
    raise LookupError("no session store")


INVALID_FUNCTIONS = {
    "coroutine": return_unawaited_coroutine,
    "bound method": lambda request: request.cookies.get,
    "generator": lambda request: (role == "staff" for role in ()),
    "Flask redirect": lambda request: flask.redirect("/login"),
    "Django redirect": lambda request: HttpResponseRedirect("/login", content_type="text/html", charset="utf-8"),
    "Flask tuple": lambda request: ("Forbidden", 403),
    "status code": lambda request: 403,
    "returned exception": lambda request: HTTPException(403),
    "anonymous user": lambda request: UnauthenticatedUser(),
    "string": lambda request: "token-1234",
}


@pytest.mark.parametrize("name", INVALID_FUNCTIONS)
def test_truthy_result_other_than_true_authorizes_nobody(create_client, caplog, name):
    client = create_client(INVALID_FUNCTIONS[name])
    assert client.get("/api/overview").status_code == 500
    assert "TypeError: authorize returned an object of type" in caplog.text
    assert "token-1234" not in caplog.text
    assert "problems" not in client.get("/health").json()


@pytest.mark.parametrize("result", [False, None, "", 0])
def test_false_result_returns_403(create_client, result):
    assert create_client(lambda request: result).get("/api/overview").status_code == 403


@pytest.mark.parametrize("source", ["authorize", "handler"])
def test_exception_is_logged_with_its_traceback(create_client, caplog, monkeypatch, source):
    monkeypatch.setattr(totals, "overview", raise_lookup_error)
    client = create_client(raise_lookup_error if source == "authorize" else lambda request: True)
    response = client.get("/api/overview")
    assert (response.status_code, response.json()) == (500, {"error": "internal error; see the server's log"})
    assert "content-security-policy" in response.headers
    assert [(record.name, record.levelname) for record in caplog.records if record.exc_info] == [
        ("inproc_queue", "ERROR")
    ]
    assert "GET '/api/overview'" in caplog.text and "in raise_lookup_error" in caplog.text


def test_health_responds_when_authorize_raises(create_client, caplog):
    response = create_client(raise_lookup_error).get("/health")
    assert (response.status_code, response.json()) == (503, {"status": "unhealthy"})
    assert "LookupError: no session store" in caplog.text


def test_documented_example_authorizes_only_staff(sqlite_jobs, pytestconfig):
    class RoleBackend(AuthenticationBackend):
        async def authenticate(self, connection):
            role = connection.headers.get("x-role")
            return (AuthCredentials(["authenticated", role]), SimpleUser("ada")) if role else None

    page = (pytestconfig.rootpath / "docs" / "dashboard.md").read_text(encoding="utf-8")
    example = SimpleNamespace(app=Starlette(), jobs=sqlite_jobs, Dashboard=Dashboard)
    example.app.add_middleware(AuthenticationMiddleware, backend=RoleBackend())
    exec(re.search(r"```python\n(def is_staff.*?)```", page, re.DOTALL)[1], vars(example))
    client = TestClient(example.app)
    statuses = [client.get("/status/", headers={"x-role": role}).status_code for role in ("", "customer", "staff")]
    assert statuses == [403, 403, 200]
