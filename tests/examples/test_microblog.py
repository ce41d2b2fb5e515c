import runpy
from itertools import repeat

import pytest

from inproc_queue import JobQueue
from tests.support.waiting import wait_until

EXAMPLE = "microblog"


@pytest.fixture
def blog(example):
    """The running app, with a way to make an inbox that follows Ada."""
    inboxes, make = [], runpy.run_path(example.folder / "inboxes.py")["Inbox"]

    def follower(refusals=()):
        inboxes.append(make(0, refusals))
        assert example.http.post("/users/ada/followers", json={"inbox": inboxes[-1].url}).status_code == 202
        return inboxes[-1]

    example.follower, example.jobs = follower, JobQueue(example.folder / "inproc-queue.db")
    example.uvicorn("web:app")
    yield example
    example.jobs.close()
    for inbox in inboxes:
        inbox.shutdown()
        inbox.server_close()


def settle(jobs):
    wait_until(lambda: not any(jobs.counts()[state] for state in ("scheduled", "blocked", "ready", "running")), 60)


def test_each_host_keeps_its_own_rate_and_failures(blog):
    healthy, flaky, down = blog.follower(), blog.follower([503, 429]), blog.follower(repeat(503))
    wait_until(lambda: blog.jobs.counts(task="tasks.accept_follow")["succeeded"] == 3)
    posts = {blog.http.post("/users/ada/posts", json={"text": f"post {n}"}).json()["job"] for n in range(11)}
    for inbox in (healthy, flaky):
        wait_until(lambda inbox=inbox: len(inbox.accepted) == 12, 60)
        assert {activity["id"] for activity in inbox.accepted if activity["type"] == "Create"} == posts
    deliveries = blog.jobs.find(task="tasks.deliver")
    mine = [job for job in deliveries if job.args[0] == healthy.url]
    assert (max(job.started_at for job in mine) - min(job.created_at for job in mine)).total_seconds() >= 1.99
    failing = [job for job in deliveries if job.args[0] == down.url]
    assert (len(failing), down.accepted, any(job.finished for job in failing)) == (12, [], False)
    wait_until(lambda: any(len(job.refresh().errors) > 1 and "503" in job.errors[1].message for job in failing))


def test_follows_exports_and_statistics(blog):
    inbox = blog.follower()
    blog.follower(repeat(410))
    settle(blog.jobs)
    blog.http.post("/users/ada/followers", json={"inbox": inbox.url})
    assert blog.http.post("/users/ada/followers", json={"inbox": inbox.url + "/other"}).status_code == 422
    blog.http.post("/users/ada/posts", json={"text": "Hello"})
    settle(blog.jobs)
    assert [activity["type"] for activity in inbox.accepted] == ["Accept", "Create"]

    export = blog.http.post("/users/ada/exports").json()["job"]
    assert blog.answer(f"/jobs/{export}", "result") == {"posts": ["Hello"], "followers": [inbox.url]}

    assert wait_until(lambda: blog.jobs.schedules.get("tasks.nightly_statistics")).next_at.hour == 3
    blog.jobs.schedules.run_now("tasks.nightly_statistics").wait(30)
    today = blog.http.get("/statistics").json()[-1]
    assert (today["posts"], today["followers"]) == (1, 1)
