"""The overview, queues, schedules, metrics and health, on both databases."""

import re

import pytest

from inproc_queue.manage import console
from inproc_queue.store import census, stats
from tests.support.waiting import reach, wait_until

PAGES = ["", "?range=day", "?range=week&queue=mail", "jobs", "queues", "failures", "schedules", "processes"]


def test_counts_and_warnings(api, client, jobs, shop):
    for path in PAGES:
        client.get(path).raise_for_status()
    assert api("overview")["warnings"][0]["text"] == "No worker is running, so no job will start."
    shop.failed("no")
    with jobs.running():
        held = reach(shop.hold.enqueue("a"), "running")
        shop.echo.using(after=held).enqueue("x")
        shop.mail.using(delay=60).enqueue("x")
        orphan = jobs.remote("video", queue="video").enqueue()
        wait_until(lambda: len(api("overview")["warnings"]) == 1)
        overview = api("overview")
        assert overview["counts"] == jobs.counts()
        assert overview["oldest"]["id"] == orphan.id
        assert overview["warnings"] == [
            {"text": "No running worker knows task video.", "queue": "video", "task": "video"}
        ]
        assert {queue["name"]: queue["workers"] for queue in api("queues")} == {"default": 1, "mail": 1, "video": 0}
        [worker] = [process for process in api("processes") if process["role"] == "worker"]
        assert worker["jobs"] == [held.id] and worker["memory"] > 0
        for path in PAGES:
            client.get(path).raise_for_status()
        shop.release.set()


def test_the_oldest_job_need_not_be_the_next(api, shop):
    options = [{"lifo": True, "priority": -1}, {}, {"lifo": True, "priority": -1}, {"priority": 2**31 - 1}, {}]
    for job in [shop.echo.using(**option).enqueue("x") for option in options]:
        assert api("overview")["oldest"]["id"] == job.id
        job.cancel()
    assert api("overview")["oldest"] is None


def test_costly_counts_are_shared_until_an_action(api, shop, monkeypatch):
    monkeypatch.setattr(console, "REST_PER_ROW", 1000)
    monkeypatch.setattr(console, "LONGEST_REST", 1000)
    job = shop.echo.enqueue("x")
    assert api("overview")["counts"]["ready"] == 1
    shop.echo.enqueue_many([("x",)] * 2)
    shop.echo.using(delay=60).enqueue("x")
    counts = api("overview")["counts"]
    assert (counts["ready"], counts["scheduled"]) == (1, 1)
    api(f"jobs/{job.id}/cancel", {})
    assert api("overview")["counts"]["ready"] == 2


def test_the_tabs_of_a_filtered_list_count_its_jobs_alone(client, jobs, shop, monkeypatch):
    monkeypatch.setattr(console, "REST_PER_ROW", 1000)

    def tabs(query):
        found = re.findall(r">(\w+) <span>(\d+)</span></a>", client.get(f"jobs?{query}").text)
        return {name: int(count) for name, count in found if count != "0"}

    shop.echo.enqueue_many([("x",)] * 2)
    shop.echo.using(queue="mail").enqueue("x")
    shop.mail.using(delay=60).enqueue("x")
    assert tabs("queue=mail") == {"All": 2, "Ready": 1, "Scheduled": 1}
    assert tabs("") == {"All": 4, "Ready": 3, "Scheduled": 1}
    assert tabs(f"task={shop.echo.name}&state=scheduled") == {"All": 3, "Ready": 3}


@pytest.mark.parametrize("queues", [census.FEW_LINES, census.FEW_LINES + 1])
def test_each_of_many_queues_has_its_own_counts(api, jobs, shop, queues):
    expected = {f"q'{number}%": number % 3 + 1 for number in range(queues)}
    with jobs.transaction():
        for queue, count in expected.items():
            for delay in (0, 60):
                shop.echo.using(queue=queue, delay=delay).enqueue_many([("x",)] * count)
    for state in ("ready", "scheduled"):
        assert {queue["name"]: queue["counts"][state] for queue in api("queues") if queue["counts"][state]} == expected


def test_history(api, jobs):
    minute = int(jobs.database.now() // 60)
    tallies = [
        (minute - 5, "mail", 3, 1, 0, 8.0),
        (minute - 5, "default", 4, 0, 2, 2.0),
        (minute - 90, "mail", 9, 0, 0, 0),
    ]
    jobs.database.write(stats.add, [stats.Tally(*tally) for tally in tallies])
    hour = api("history")
    [busy] = [period for period in hour if period["succeeded"]]
    assert len(hour) == 60
    assert (busy["succeeded"], busy["failed"], busy["retried"], busy["mean_wait"]) == (7, 1, 2, 1.0)
    assert sum(period["succeeded"] for period in api("history", range="day", queue="mail")) == 12
    assert sum(period["succeeded"] for period in api("history", range="week")) == 16


def test_a_queue_may_have_any_name(api, jobs, shop):
    shop.echo.using(queue="eu/mail #1").enqueue("x")
    api("queues/eu%2Fmail%20%231/pause", {})
    api("queues/eu%2Fmail%20%231/limits", {"rate": 5, "per": 60})
    [queue] = [queue for queue in api("queues") if queue["name"] == "eu/mail #1"]
    assert (queue["paused"], queue["rate"], queue["per"], queue["counts"]["ready"]) == (True, 5, 60, 1)


def test_schedules(api, jobs, shop):
    jobs.schedules.set("a/b", shop.echo, every=3600, args=("hi",), max_runs=3, overlap=False)
    edited = api("schedules/a%2Fb/edit", {"cron": "0 3 * * *", "timezone": "Asia/Tokyo"})
    assert (edited["when"], edited["call"]) == ("0 3 * * * (Asia/Tokyo)", 'text="hi"')
    assert edited["next_at"].endswith("T18:00:00Z")
    timing = jobs.schedules.get("a/b").timing
    assert (timing.every, timing.limit, timing.overlap) == (None, 3, False)
    assert "cron" in api("schedules/a%2Fb/edit", {"cron": "61 * * * *"}, status=400)["error"]
    job = api("schedules/a%2Fb/run-now", {}, status=201)
    api("schedules/a%2Fb/pause", {})
    assert [(row["paused"], row["last_job"]) for row in api("schedules")] == [(True, job["id"])]
    api("schedules/a%2Fb/remove", {})
    assert api("schedules") == []


def test_a_schedule_in_code_stays_there(api, jobs):
    jobs.task(lambda: None, name="tick", every=3600)
    with jobs.running():
        wait_until(lambda: api("schedules"))
        for action, body in (("edit", {"every": 5}), ("remove", {})):
            assert "declared in code" in api(f"schedules/tick/{action}", body, status=400)["error"]


def test_metrics(client, shop):
    shop.echo.using(queue='a"b\\c').enqueue("x")
    response = client.get("metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    samples = dict(line.rsplit(" ", 1) for line in response.text.splitlines() if not line.startswith("#"))
    assert samples[r'inproc_queue_jobs{queue="a\"b\\c",state="ready"}'] == "1"
    assert samples[r'inproc_queue_unserved_tasks{queue="a\"b\\c"}'] == "1"
    assert samples['inproc_queue_processes{role="worker",state="working"}'] == "0"
    assert all(float(value) >= 0 for value in samples.values())


def test_health_is_open_but_tells_only_the_trusted_why(client, jobs):
    response = client.get("health", auth=None)
    assert (response.status_code, response.json()) == (503, {"status": "unhealthy"})
    assert "no worker is running" in client.get("health").json()["problems"]
    with jobs.running():
        wait_until(lambda: client.get("health", auth=None).status_code == 200)
