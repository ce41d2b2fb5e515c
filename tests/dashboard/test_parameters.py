"""No route of the JSON API ignores a body or a query parameter."""

import httpx
import pytest

from inproc_queue.dashboard import Dashboard, api

ACTIONS = {
    "/api/jobs": [""],
    "/api/jobs/{id}/{action}": ["cancel", "retry", "run-now", "delete"],
    "/api/jobs/{action}": ["cancel", "retry", "run-now", "delete"],
    "/api/queues/{name:path}/{action}": ["pause", "resume", "limits", "empty"],
    "/api/schedules/{name:path}/{action}": ["pause", "resume", "run-now", "edit", "remove"],
    "/api/workers/{name:path}/{action}": ["claim", "heartbeat", "finish", "leave"],
}


@pytest.fixture
def jobs(sqlite_jobs):
    return sqlite_jobs


@pytest.mark.parametrize("options", [{"json": {"unknown": 1}}, {"content": b"unknown=1"}, {"params": {"unknown": 1}}])
def test_every_route_rejects_an_unknown_parameter(client, jobs, shop, options):
    job = shop.echo.using(delay=3600).enqueue("text")
    schedule = jobs.schedules.set("default", shop.echo, every=3600, args=("text",))
    for method, template, _ in api.routes:
        for action in ACTIONS[template] if method == "POST" else [""]:
            path = template.replace(":path", "").format(id=job.id, name="default", action=action)
            assert client.request(method, path[1:], **options).status_code == 400, (method, path)
    assert [job.state for job in jobs.find()] == ["scheduled"]
    assert jobs.schedules.all() == [schedule]
    assert not any(queue["paused"] for queue in client.get("api/queues").json())


@pytest.mark.parametrize("content", [b"", b"{}", b" { }\n", []], ids=["empty", "object", "whitespace", "chunked"])
def test_retry_accepts_only_an_empty_body(client, shop, content):
    job = shop.echo.enqueue("text")
    job.cancel()
    response = client.post(f"api/jobs/{job.id}/retry", json={"args": ["other"]})
    assert response.status_code == 400 and "takes no parameters" in response.json()["error"]
    assert job.refresh().state == "cancelled"
    assert client.post(f"api/jobs/{job.id}/retry", content=content).status_code == 200
    assert (job.refresh().state, job.args) == ("ready", ["text"])


def test_chunked_body_is_not_ignored_under_wsgi(jobs, shop):
    job = shop.echo.enqueue("text")
    transport = httpx.WSGITransport(Dashboard(jobs, authorize=lambda request: True).wsgi)
    with httpx.Client(transport=transport, base_url="http://testserver") as client:
        assert client.post(f"/api/jobs/{job.id}/cancel", content=[b'{"force": true}']).status_code == 411
    assert job.refresh().state == "ready"


def test_query_parameter_with_two_values_is_rejected(client):
    response = client.get("api/jobs?state=failed&state=ready")
    assert response.status_code == 400 and "'state' has more than one value" in response.json()["error"]
    assert client.get("api/jobs?state=failed&state=failed&queue=").status_code == 200
