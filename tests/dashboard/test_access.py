import asyncio
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import HTTPException
from starlette.responses import RedirectResponse

from inproc_queue import ConfigError, JobQueue
from inproc_queue.dashboard import Dashboard, api, exchange, pages
from tests.dashboard.conftest import client_of

ROUTES = [(method, re.sub(r"{.*?}", "x", path[1:])) for method, path, _ in (*pages.routes, *api.routes)]


@pytest.fixture
def jobs(sqlite_jobs):
    return sqlite_jobs


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"password": ""},
        {"password": " "},
        {"password": 5},
        {"authorize": True},
        {"password": "x", "authorize": bool},
    ],
)
def test_it_cannot_be_made_without_a_guard(jobs, options):
    with pytest.raises(ConfigError, match=r"password|authorize"):
        Dashboard(jobs, **options)


@pytest.mark.parametrize("auth", [None, ("admin", "wrong"), ("root", "sésame"), ("admin", "")])
def test_every_route_demands_the_password(jobs, auth):
    with client_of(jobs, password="sésame") as client:
        for method, path in [*ROUTES, ("GET", "metrics"), ("GET", "nowhere"), ("PUT", "api/jobs")]:
            response = client.request(method, path, auth=auth)
            assert response.status_code == 401, path
            assert response.headers["www-authenticate"].startswith("Basic")
        assert client.get("", auth=("admin", "sésame")).status_code == 200
        assert client.get("", headers={"authorization": b"Basic \xff="}).status_code == 401


def is_staff(request):
    return request.cookies.get("role") == "staff"


async def is_staff_async(request):
    return is_staff(request)


@pytest.mark.parametrize("authorize", [is_staff, is_staff_async, lambda request: is_staff_async(request)])
def test_authorize_decides(jobs, authorize):
    with client_of(jobs, authorize=authorize) as client:
        assert client.get("api/overview").status_code == 403
        assert client.get("api/overview", headers={"cookie": "role=staff"}).status_code == 200


def test_a_response_from_authorize_is_a_refusal(jobs):
    with client_of(jobs, authorize=lambda request: RedirectResponse("/login")) as client:
        assert client.get("api/overview", follow_redirects=False).headers["location"] == "/login"
        assert "problems" not in client.get("health").json()


def test_authorize_may_raise_fastapis_exception(jobs):
    def authorize(request):
        raise HTTPException(401, {"reason": "expired"})

    with client_of(jobs, authorize=authorize) as client:
        assert client.get("").status_code == 401


def test_a_method_that_authorize_forgot_to_call_admits_nobody(jobs):
    with client_of(jobs, authorize=lambda request: request.cookies.get) as client:
        assert client.get("").status_code == 500


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site", "x-inproc-queue": "1"}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://testserver"}, 200),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 200),
        ({"origin": "http://proxy.example", "x-inproc-queue": "1"}, 200),
    ],
)
def test_other_sites_cannot_act(client, shop, headers, status):
    job = shop.echo.enqueue("hi")
    assert client.post(f"api/jobs/{job.id}/cancel", json={}, headers=headers).status_code == status
    assert job.refresh().state == ("cancelled" if status == 200 else "ready")


def test_actions_are_never_gets(client, shop):
    job = shop.echo.enqueue("hi")
    for path in (f"api/jobs/{job.id}/delete", "api/jobs/delete?all=true", "api/queues/default/empty"):
        assert client.get(path).status_code in (404, 405)
    assert job.refresh().state == "ready"


def test_read_only_refuses_every_action_and_shows_no_button(jobs, shop):
    [job] = shop.failed("no")
    jobs.schedules.set("nightly", shop.echo, every=3600, args=("hi",))
    with client_of(jobs, authorize=lambda request: True, read_only=True) as client:
        for path in (path for method, path in ROUTES if method == "POST"):
            assert client.post(path).json() == {"error": "this dashboard is read-only"}
        for path in ("", "jobs?state=failed", f"jobs/{job.id}", "queues", "failures", "schedules"):
            text = client.get(path).raise_for_status().text
            assert "data-post" not in text and "<dialog" not in text


def test_every_answer_has_the_security_headers(client):
    for path in ("", "api/overview", "nowhere", "jobs?limit=x", "health", "static/app.js"):
        headers = client.get(path).headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("jobs?state=faild", None, 400, "did you mean 'failed'"),
        ("jobs?limit=201", None, 400, "limit"),
        ("jobs?limit=ten", None, 400, "limit"),
        ("jobs?cursor=zz", None, 400, "cursor"),
        ("jobs?state=ready&cursor=o99999", None, 400, "offset"),
        ("jobs?search=%00", None, 400, "search"),
        ("jobs?sate=failed", None, 400, "sate"),
        ("jobs/nothing", None, 404, "no job"),
        ("history?range=year", None, 400, "range"),
        ("schedules?offset=-1", None, 400, "offset"),
        ("jobs", b"{", 400, "body"),
        ("jobs", b"\xff", 400, "body"),
        ("jobs", b'{"task": "echo", "args": ' + b"[" * 100_000, 400, "body"),
        ("jobs", b'{"task": "eco"}', 400, "did you mean 'echo'"),
        ("jobs", b'{"task": "echo"}', 400, "text"),
        ("jobs", b'{"task": "mail", "args": ["a"], "kwargs": {"on": "soon"}}', 400, "'on'"),
        ("jobs", b'{"task": "echo", "args": [1], "run_at": "2030-01-01T00:00:00"}', 400, "time zone"),
        ("jobs", b'{"task": "echo", "args": [1], "delay": -1}', 400, "delay"),
        ("jobs", b" " * (2 << 20), 413, "larger"),
        ("jobs/delete", b"{}", 400, "say which jobs"),
        ("jobs/delete", b'{"state": "ready", "qeue": "mail"}', 400, "qeue"),
        ("jobs/delete", b'{"state": "ready", "queue": ""}', 400, "queue"),
        ("jobs/delete?queue=mail", b'{"all": true}', 400, "body"),
        ("jobs/delete", b'{"all": true, "cursor": "x"}', 400, "cursor"),
        ("jobs/explode", b'{"all": true}', 400, "action"),
        ("queues/mail/limits", b'{"concurrency": 0}', 400, "concurrency"),
        ("queues/mail/limits", b'{"per": 60}', 400, "rate"),
        ("queues/mail/limits?concurrency=2", b"{}", 400, "body"),
        ("queues/a*/pause", b"{}", 400, "'*'"),
        ("schedules/none/pause", b"{}", 404, "no schedule"),
        ("schedules/none/remove", b"{}", 404, "no schedule"),
        ("workers/w/claim", b'{"tasks": ["echo"]}', 400, "jobs.remote"),
        ("workers/w/claim", b"{}", 400, "tasks"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_its_cause(client, path, body, status, cause):
    response = client.request("POST" if body else "GET", f"api/{path}", content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


def test_a_body_that_stalls_is_given_up(jobs, monkeypatch):
    monkeypatch.setattr(exchange, "LONGEST_STALL", 0.01)
    scope = {"type": "http", "method": "POST", "path": "/api/jobs", "headers": [], "query_string": b""}
    sent = asyncio.Queue()
    with ThreadPoolExecutor() as pool:  # Playwright may have left a loop running in this thread.
        pool.submit(asyncio.run, Dashboard(jobs, authorize=bool)(scope, asyncio.Queue().get, sent.put)).result()
    assert sent.get_nowait()["status"] == 408


def test_a_page_explains_its_error(client):
    response = client.get("jobs?state=faild", headers={"accept": "text/html"})
    assert response.status_code == 400
    assert "<html" in response.text and "did you mean" in response.text


def test_an_unusable_database_is_a_503_without_its_password():
    jobs = JobQueue("postgresql://queue:hunter2@%2Fno%2Fsuch%2Ffolder/jobs", timeout=0.2)
    with client_of(jobs, authorize=lambda request: True) as client:
        for path in ("api/overview", "health"):
            response = client.get(path)
            assert response.status_code == 503
            assert "hunter2" not in response.text


def test_an_app_that_does_not_mount_it_imports_none_of_it():
    code = (
        "import sys, inproc_queue.integrations.asgi, inproc_queue.integrations.gunicorn, inproc_queue.cli\n"
        "print([name for name in ('inproc_queue.dashboard', 'starlette', 'jinja2', 'a2wsgi') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
