"""Listing, searching, masking and acting, on both databases."""

import pytest

from inproc_queue.dashboard import api as api_module
from inproc_queue.manage import failures, searching
from tests.dashboard.conftest import client_of
from tests.support.waiting import reach, wait_until


@pytest.fixture(params=["few", "many"])
def either_way(request, monkeypatch):
    """Matches are found through the indexes if they are few, and by reading in order if not."""
    if request.param == "many":
        monkeypatch.setattr(searching, "FEW", 0)


def every(api, **query):
    page = api("jobs", **query)
    found = page["jobs"]
    while page["next"]:
        page = api("jobs", **query, cursor=page["next"])
        found += page["jobs"]
    return [job["id"] for job in found]


def ids(jobs):
    return [job.id for job in jobs]


def test_filters_and_pages(api, shop, either_way):
    failed = shop.failed("one", "two")
    echoes = shop.echo.enqueue_many([(n,) for n in range(7)])
    urgent = shop.echo.using(priority=1).enqueue("first")
    later = shop.mail.using(delay=60).enqueue("a@example.com")
    assert every(api, limit=3) == ids([*failed, *echoes, urgent, later])[::-1]
    assert every(api, limit=3, state="ready") == ids([urgent, *echoes])
    assert every(api, limit=2, task="echo") == ids([*echoes, urgent])[::-1]
    assert every(api, queue="mail") == every(api, state="Scheduled") == [later.id]
    assert every(api, queue="mail", state="ready") == every(api, queue="nowhere") == []


def test_search(api, shop, either_way):
    [failed] = shop.failed(("Disk Full", "k"))
    texts = ["Ünïcode Straße", "100% sure", "100 sure", 'say "hi" \\ bye', "a_b", "axb", "x" * 9000 + " needle"]
    jobs = dict(zip(texts, ids(shop.echo.enqueue_many([(text,) for text in texts])), strict=True))
    searches = ["üNÏcode", "100%", "100 s", '"hi" \\', "a_b", "axb", "NEEDLE"]
    for search, text in zip(searches, texts, strict=True):
        assert every(api, search=search) == every(api, search=search, state="ready") == [jobs[text]], search
    for search in ("abort: disk", failed.id, failed.id.upper(), failed.id[-12:]):
        assert every(api, search=search, queue="default") == [failed.id]
    assert every(api, search=failed.id, state="ready") == []


def test_a_search_that_runs_out_of_time_can_go_on(api, shop, monkeypatch):
    monkeypatch.setattr(searching, "SEARCH_TIME", 0)
    needle = shop.echo.enqueue("needle")
    shop.echo.enqueue_many([("hay",)] * 4500)
    first = api("jobs", search="needle")
    assert first["jobs"] == [] and first["next"]
    assert every(api, search="needle") == [needle.id]


def test_secrets_are_masked_everywhere(api, client, jobs, shop):
    [failed] = shop.failed(("refused", "hunter2-key"))
    dependent = shop.echo.using(after=failed).enqueue("x")
    nested = {"user": "ann", "accessToken": "hunter2-a", "max_tokens": 5, "db": "postgres://ann:hunter2-b@db/x"}
    shown = [shop.echo.enqueue("hi", "hunter2-c"), shop.echo.enqueue([nested], client_secret={"a": "hunter2-d"})]
    shown.append(jobs.remote("gone").enqueue("hunter2-e", 7))
    del jobs.definitions["gone"]
    jobs.schedules.set("nightly", shop.echo, every=3600, args=("hi", "hunter2-f"))
    paths = ["jobs", "failures", "schedules", *(f"jobs/{job.id}" for job in (failed, dependent, *shown))]
    for path in (*paths, *(f"api/{path}" for path in paths)):
        assert "hunter2" not in client.get(path).raise_for_status().text, path
    assert api(f"jobs/{shown[1].id}")["args"] == [
        [{"user": "ann", "accessToken": "********", "max_tokens": 5, "db": "postgres://ann:********@db/x"}]
    ]
    assert api(f"jobs/{failed.id}")["logs"][0]["message"] == "calling with ********"
    assert every(api, search="hunter2") == []
    assert api("jobs/delete", {"search": "hunter2"})["changed"] == 0
    assert every(api, search='"ann"') == [shown[1].id]


def test_more_names_can_be_masked(jobs, shop):
    job = shop.echo.enqueue("hi", customerIban="DE89", author="ann")
    with client_of(jobs, authorize=bool, mask=["iban"]) as client:
        assert client.get(f"api/jobs/{job.id}").json()["kwargs"] == {"customerIban": "********", "author": "ann"}


def test_a_damaged_job_can_be_seen_and_deleted(api, client, jobs, shop):
    job = shop.echo.enqueue("hi")
    jobs.database.write(lambda tx: tx.execute("UPDATE ipq_jobs SET args = '{', progress = '{', history = '{'"))
    assert "cannot be read" in client.get(f"jobs/{job.id}").text
    assert every(api) == [job.id]
    assert api(f"jobs/{job.id}/delete", {})["changed"] == 1


def test_enqueue_rebuilds_typed_arguments(api, jobs):
    new = {"task": "mail", "args": ["a@example.com"], "kwargs": {"on": "2030-01-01"}, "priority": 3, "dedupe": "k"}
    job = api("jobs", new, status=201)
    assert (job["queue"], job["priority"]) == ("mail", 3)
    assert api("jobs", new)["id"] == job["id"]
    with jobs.running():
        jobs.get(job["id"]).wait(20)
    detail = api(f"jobs/{job['id']}")
    assert (detail["result"], [attempt["outcome"] for attempt in detail["history"]]) == ("Tuesday", ["succeeded"])


def test_actions_on_one_job(api, jobs, shop):
    job = shop.echo.using(delay=3600).enqueue("hi")
    assert "its state is scheduled" in api(f"jobs/{job.id}/retry", {}, status=409)["error"]
    for action, state in (("run-now", "ready"), ("cancel", "cancelled"), ("retry", "ready")):
        api(f"jobs/{job.id}/{action}", {})
        assert job.refresh().state == state
    api(f"jobs/{job.id}/delete", {})
    assert jobs.get(job.id) is None


def test_a_bulk_action_goes_in_steps_and_spares_later_jobs(api, jobs, shop, monkeypatch, either_way):
    monkeypatch.setattr(api_module, "ACTION_TIME", 0)
    kept = shop.mail.enqueue("a@example.com")
    shop.echo.enqueue_many([(n,) for n in range(20)])
    gap = shop.mail.enqueue_many([("gap",)] * 5)
    shop.echo.enqueue_many([(n,) for n in range(500)])
    done = api("jobs/delete", {"task": "echo"})
    assert done["changed"] == 500
    assert all(job.delete() for job in gap)
    late = shop.echo.enqueue("late")
    assert api("jobs/delete", {"task": "echo", "cursor": done["next"]}) == {"changed": 20, "next": None}
    assert ids(jobs.find()) == [late.id, kept.id]


def test_emptying_a_queue_keeps_its_history(api, jobs, shop, monkeypatch):
    monkeypatch.setattr(api_module, "ACTION_TIME", 0)
    [failed], other = shop.failed("no"), shop.mail.enqueue("a@example.com")
    ready = shop.echo.enqueue_many([(n,) for n in range(600)])
    later = shop.echo.using(delay=60).enqueue("later")
    shop.echo.using(after=[ready[0], later]).enqueue("blocked")
    steps = [api("queues/default/empty", {})]
    while steps[-1]["next"]:
        steps.append(api("queues/default/empty", {"cursor": steps[-1]["next"]}))
    assert len(steps) > 1 and sum(step["changed"] for step in steps) == 602
    assert ids(jobs.find()) == [other.id, failed.id]


def test_failures_are_grouped_and_retried_by_group(api, shop, either_way):
    *orders, disk = shop.failed("order 1 of a@example.com is late", "order 22 of b@example.org is late", "disk full")
    groups = api("failures")
    assert [(group["jobs"], group["partial"]) for group in groups] == [(2, False), (1, False)]
    assert groups[0]["error"] == "Abort: order 22 of b@example.org is late"
    assert every(api, group=groups[0]["group"]) == ids(orders)[::-1]
    assert api("jobs/retry", {"group": groups[0]["group"]})["changed"] == 2
    assert [job.refresh().state for job in (*orders, disk)] == ["ready", "ready", "failed"]
    assert [group["sample"] for group in api("failures")] == [disk.id]


def test_a_flood_of_failures_does_not_hide_a_rare_one(api, shop, monkeypatch):
    monkeypatch.setattr(failures, "FAILURES_READ", 60)
    [failed] = shop.failed("rare")
    shop.echo.using(after=failed).enqueue_many([(n,) for n in range(100)])
    assert [(group["task"], group["partial"]) for group in api("failures")] == [("echo", True), ("fail", False)]


def test_why_a_job_is_not_running(api, jobs, shop):
    def why(job):
        return " ".join(api(f"jobs/{job.id}")["waiting_because"])

    first = shop.hold.enqueue("a")
    assert why(first) == "No worker is running."
    with jobs.running(queues="default"):
        reach(first, "running")
        reach(shop.slow.enqueue(), "succeeded")
        assert why(first) == ""
        assert why(shop.hold.enqueue("a")) == "Its key is at its concurrency limit of 1 job."
        assert why(shop.slow.enqueue()).startswith("Its task is at its rate limit of 1 per 1 h")
        assert why(shop.echo.using(delay=7200).enqueue("x")) == "It is due in 2 h."
        assert why(shop.echo.using(after=first).enqueue("x")) == "It depends on 1 unfinished job (hold)."
        assert why(shop.mail.enqueue("x")) == "No worker that knows task mail takes queue mail."
        assert why(jobs.remote("video").enqueue()) == "No running worker knows task video."
        api("queues/default/limits", {"concurrency": 1})
        job = shop.echo.enqueue("x")
        assert why(job) == "Queue default is at its concurrency limit of 1 job."
        api("queues/default/pause", {})
        api("queues/default/limits", {})
        assert why(job) == "Queue default is paused."
        wait_until(lambda: api(f"jobs/{first.id}")["progress"] == {"done": 1, "total": 4})
        shop.release.set()


def test_a_wide_flow_is_cut_to_its_nearest_jobs(api, client, shop):
    parts = shop.echo.enqueue_many([(n,) for n in range(50)])
    merge = shop.echo.using(after=parts).enqueue("merge")
    last = shop.echo.using(after=[merge, parts[0]]).enqueue("last")
    flow = api(f"jobs/{merge.id}/flow")
    assert flow["partial"] and len(flow["jobs"]) == 10
    assert [merge.id, last.id] in flow["edges"] and [parts[0].id, last.id] in flow["edges"]
    assert client.get(f"jobs/{merge.id}").text.count('class="edge"') == len(flow["edges"])
