"""Password guesses are limited, and clients that have authenticated keep working."""

import itertools
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest

from inproc_queue import JobQueue
from inproc_queue.dashboard import Dashboard, throttle, throttle_state
from tests.dashboard.conftest import TestClient
from tests.dashboard.test_servers import FLASK, QUEUE, listening, start  # noqa: F401

PASSWORD = "sesame"
ASSET = "/static/icon.svg"
guess_numbers = itertools.count()


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.time(), monotonic=time.monotonic)
    clock.time = lambda: clock.now
    monkeypatch.setattr(throttle, "time", clock)
    return clock


@pytest.fixture
def dashboard(sqlite_jobs):
    return Dashboard(sqlite_jobs, password=PASSWORD)


def send_request(dashboard, password=PASSWORD, path=ASSET, *, peer="192.0.2.1", method="GET", **headers):
    """Send one request in this process, as a client without a cookie jar."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    client = TestClient(dashboard, client=(peer, 1234))
    return client.request(method, path, auth=password and ("admin", password), headers=headers)


def send_guesses(dashboard, count, **options):
    return [send_request(dashboard, f"guess {next(guess_numbers)}", **options).status_code for _ in range(count)]


def get_cookie(response):
    return response.headers["set-cookie"].partition(";")[0]


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/"), ("GET", "/metrics"), ("POST", "/api/workers/w/leave"), ("GET", "/unknown")]
)
def test_throttled_response_does_not_reveal_a_correct_password(dashboard, method, path):
    options = {"method": method, "path": path, "accept": "text/html"}
    assert send_guesses(dashboard, 11, **options) == [401] * 10 + [429]
    wrong, correct = (send_request(dashboard, password, **options) for password in ("wrong", PASSWORD))
    assert (correct.status_code, correct.headers["retry-after"]) == (429, "60")
    assert (correct.headers, correct.content) == (wrong.headers, wrong.content)


def test_health_counts_guesses_and_keeps_its_status(dashboard):
    assert "problems" in send_request(dashboard, path="/health", peer="192.0.2.2").json()
    assert send_guesses(dashboard, 11, path="/health") == [503] * 11
    assert send_request(dashboard, path="/health").json() == {"status": "unhealthy"}
    assert send_request(dashboard).status_code == 429


def test_limit_recovers_by_one_guess_per_minute(dashboard, clock, caplog):
    send_guesses(dashboard, 15)
    assert caplog.text.count("too many wrong passwords") == 1
    clock.now += 60
    assert send_guesses(dashboard, 2) == [401, 429]
    clock.now += 60
    assert send_request(dashboard).status_code == 200


def test_backward_clock_step_does_not_extend_throttling(dashboard, clock):
    send_request(dashboard, user_agent="Prometheus")
    send_guesses(dashboard, 10)
    clock.now -= 86400
    assert send_guesses(dashboard, 11) == [401] * 10 + [429]
    assert send_request(dashboard, user_agent="Prometheus").status_code == 200
    clock.now += 60
    assert send_request(dashboard).status_code == 200


def test_missing_credentials_and_a_repeated_password_are_not_guesses(dashboard):
    for _ in range(12):
        assert send_request(dashboard, None).status_code == 401
        assert send_request(dashboard, None, authorization="Bearer token").status_code == 401
        assert send_request(dashboard, "outdated").status_code == 401
    assert send_guesses(dashboard, 10) == [401] * 9 + [429]
    assert "www-authenticate" in send_request(dashboard, None).headers


def test_success_does_not_reset_the_limit(dashboard):
    statuses = []
    for _ in range(22):
        send_request(dashboard)
        statuses += send_guesses(dashboard, 1)
    assert statuses == [401] * 20 + [429] * 2  # The address's limit, then that of the known client.


@pytest.mark.parametrize(
    ("guesser", "same_client", "operator"),
    [
        ({"peer": "192.0.2.1"}, {"peer": "::ffff:192.0.2.1"}, {"peer": "192.0.2.2"}),
        ({"peer": "2001:db8::1"}, {"peer": "2001:db8::2"}, {"peer": "2001:db8:0:1::1"}),
        (
            {"x_forwarded_for": "203.0.113.1:1000"},
            {"x_forwarded_for": "203.0.113.2, 203.0.113.1:2000"},
            {"x_forwarded_for": "203.0.113.2"},
        ),
        ({"x_forwarded_for": "[2001:db8::1]:1000"}, {"x_forwarded_for": "2001:db8::2"}, {}),
    ],
)
def test_guesser_does_not_throttle_another_address(dashboard, guesser, same_client, operator):
    assert send_guesses(dashboard, 10, **guesser) + send_guesses(dashboard, 1, **same_client) == [401] * 10 + [429]
    assert send_request(dashboard, **operator).status_code == 200


def test_forged_forwarded_addresses_share_the_peers_limit(dashboard):
    statuses = [send_guesses(dashboard, 1, x_forwarded_for=f"203.0.113.{index}")[0] for index in range(52)]
    assert statuses == [401] * 50 + [429] * 2
    assert send_request(dashboard, peer="192.0.2.2", x_forwarded_for="203.0.113.1").status_code == 200
    assert send_request(dashboard).status_code == 200


def test_many_addresses_share_the_total_limit(dashboard):
    assert send_request(dashboard).status_code == 200
    statuses = [send_guesses(dashboard, 1, peer=f"203.0.113.{index}")[0] for index in range(102)]
    assert statuses == [401] * 100 + [429] * 2
    assert send_request(dashboard).status_code == 200


def test_workers_share_limits_and_known_clients(jobs):
    first_worker, second_worker, third_worker = (Dashboard(jobs, password=PASSWORD) for _ in range(3))
    assert send_request(first_worker, user_agent="Prometheus").status_code == 200
    assert send_guesses(first_worker, 6) + send_guesses(second_worker, 6) == [401] * 10 + [429] * 2
    assert send_request(third_worker).status_code == 429
    assert send_request(third_worker, user_agent="Prometheus").status_code == 200
    assert send_request(Dashboard(jobs, password="other"), "other").status_code == 200


def test_cookie_survives_an_identical_guesser_and_a_change_of_host(sqlite_jobs, dashboard):
    response = send_request(dashboard)
    assert "HttpOnly" in response.headers["set-cookie"]
    cookie = get_cookie(response)
    assert send_guesses(dashboard, 21)[-1] == 429
    response = send_request(dashboard, cookie=cookie)
    assert response.status_code == 200 and "set-cookie" not in response.headers

    (sqlite_jobs.database.get_runtime_directory() / throttle_state.FILE_NAME).unlink()
    other_host = Dashboard(sqlite_jobs, password=PASSWORD)
    assert send_guesses(other_host, 11)[-1] == 429
    assert send_request(other_host, cookie=cookie).status_code == 200
    assert send_request(other_host, None, cookie=cookie).status_code == 401
    assert send_guesses(other_host, 11, cookie=cookie, user_agent="other") == [401] * 10 + [429]


def test_cookie_cannot_be_derived_from_the_password(dashboard, tmp_path):
    name = get_cookie(send_request(dashboard, peer="192.0.2.2")).partition("=")[0]
    with closing(JobQueue(tmp_path / "other.db")) as other_jobs:
        value = get_cookie(send_request(Dashboard(other_jobs, password=PASSWORD))).partition("=")[2]
    send_guesses(dashboard, 10)
    for invalid_value in (value, "", ".", "é.é"):
        assert send_request(dashboard, cookie=f"{name}={invalid_value}".encode()).status_code == 429


def test_concurrent_guesses_do_not_exceed_the_limit(dashboard):
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda _: send_guesses(dashboard, 1)[0], range(24)))
    assert sorted(statuses) == [401] * 10 + [429] * 14


def test_state_is_bounded_private_and_free_of_passwords(sqlite_jobs, clock, monkeypatch):
    monkeypatch.setattr(throttle, "MAX_KNOWN_CLIENT_COUNT", 3)
    dashboard = Dashboard(sqlite_jobs, password=PASSWORD)
    for index in range(20):
        clock.now += 601
        send_request(dashboard, user_agent=f"{index}" * 1000)
        send_guesses(dashboard, 1, peer=f"203.0.113.{index}")
    [path] = sqlite_jobs.database.get_runtime_directory().glob(f"{throttle_state.FILE_NAME}*")
    content = path.read_text()
    assert {name: len(keys) for name, keys in json.loads(content).items()} == {"failures": 3, "known_clients": 3}
    assert len(content) < 500 and "guess" not in content and PASSWORD not in content
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("damage", [os.mkdir, lambda path: path.write_bytes(b'{"\xff')], ids=["unwritable", "corrupt"])
def test_unusable_state_file_does_not_disable_the_throttle(sqlite_jobs, dashboard, damage):
    sqlite_jobs.counts()
    damage(sqlite_jobs.database.run_folder() / throttle_state.FILE_NAME)
    assert send_request(dashboard, user_agent="Prometheus").status_code == 200
    assert send_guesses(dashboard, 11) == [401] * 10 + [429]
    assert send_request(dashboard, user_agent="Prometheus").status_code == 200


def test_unusable_database_does_not_disable_the_throttle(tmp_path):
    (tmp_path / "queue.db").write_text("not a database" * 100)
    dashboard = Dashboard(JobQueue(tmp_path / "queue.db"), password=PASSWORD)
    assert send_request(dashboard, path="/health", peer="192.0.2.2").json()["problems"]
    assert send_guesses(dashboard, 11) == [401] * 10 + [429]


def test_wsgi_peer_address_is_used_without_a_port(dashboard):
    def get_status(peer, password):
        with httpx.Client(transport=httpx.WSGITransport(dashboard.wsgi, remote_addr=peer)) as client:
            return client.get(f"http://testserver{ASSET}", auth=("admin", password)).status_code

    assert [get_status("192.0.2.1", f"guess {index}") for index in range(11)] == [401] * 10 + [429]
    assert get_status("192.0.2.2", PASSWORD) == 200


def test_limit_and_known_client_survive_gunicorn_worker_recycling(tmp_path, start):  # noqa: F811
    (tmp_path / "myapp.py").write_text(QUEUE + FLASK)
    with listening() as (descriptor, client):
        flags = [f"--bind=fd://{descriptor}", "--workers=2", "--max-requests=4", "--preload"]
        server = start(sys.executable, "-m", "gunicorn", "myapp:app", *flags, pass_fds=[descriptor])
        scraper = {"user-agent": "Prometheus"}
        assert client.get("metrics", headers=scraper).status_code == 200
        client.cookies.clear()
        statuses = [client.get("metrics", auth=("admin", f"guess {index}")).status_code for index in range(12)]
        assert statuses == [401] * 10 + [429] * 2
        assert client.get("metrics", headers=scraper).status_code == 200
        server.terminate()
        server.wait(60)
