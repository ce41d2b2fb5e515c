"""Delivery to other servers. A job can run twice, so each task is safe to repeat."""

from urllib.parse import urlsplit

import httpx
from storage import query

from inproc_queue import Abort, JobQueue, Rate, Snooze, current_job

jobs = JobQueue(lifespan=lambda: httpx.AsyncClient(timeout=10, trust_env=False))


@jobs.task(
    queue="delivery",
    rate=Rate(5, per=1, key=lambda inbox, **_: urlsplit(inbox).netloc),
    retries=12,
    backoff=1,
    retry_on=httpx.HTTPError,
)
async def deliver(inbox: str, activity: dict) -> None:
    """Each host has its own rate, so a slow or failing one delays no other. Receivers drop repeats by id."""
    response = await current_job().state.post(inbox, json=activity)
    if response.status_code == 429:
        wait = response.headers.get("Retry-After", "")
        raise Snooze(min(int(wait), 3600) if wait.isdecimal() else 60, hold="key")
    if response.status_code == 410:
        await drop_inbox.aenqueue(inbox)
    if response.is_client_error:
        raise Abort(f"{inbox} answered {response.status_code}")
    response.raise_for_status()


@jobs.task
def drop_inbox(inbox: str) -> None:
    query("DELETE FROM followers WHERE inbox = ?", inbox)


@jobs.task
def accept_follow(user: str, inbox: str) -> None:
    query("INSERT OR IGNORE INTO followers VALUES (?, ?)", user, inbox)
    deliver.enqueue(inbox, {"id": f"accept/{user}/{inbox}", "type": "Accept", "actor": user})


@jobs.task
def publish(user: str, text: str) -> None:
    post = current_job().id
    query("INSERT OR IGNORE INTO posts VALUES (?, ?, ?)", post, user, text)
    activity = {"id": post, "type": "Create", "actor": user, "content": text}
    followers = query("SELECT inbox FROM followers WHERE user = ?", user)
    deliver.enqueue_many((follower["inbox"], activity) for follower in followers)


@jobs.task
def export_posts(user: str) -> list[str]:
    return [post["text"] for post in query("SELECT text FROM posts WHERE user = ? ORDER BY id", user)]


@jobs.task
def export_followers(user: str) -> list[str]:
    return [row["inbox"] for row in query("SELECT inbox FROM followers WHERE user = ? ORDER BY inbox", user)]


@jobs.task
def bundle_export() -> dict:
    posts, followers = current_job().dependencies
    return {"posts": posts.result, "followers": followers.result}


@jobs.task(cron="0 3 * * *")
def nightly_statistics() -> None:
    query(
        """INSERT OR REPLACE INTO statistics
           SELECT date('now'), (SELECT count(*) FROM posts), (SELECT count(*) FROM followers)"""
    )
