"""The HTTP side only enqueues. It has no accounts or signatures, so keep it on your own machine."""

import re
from typing import Annotated

import tasks
from fastapi import Body, FastAPI, HTTPException
from storage import query
from tasks import jobs

from inproc_queue import Dedupe
from inproc_queue.integrations.asgi import JobQueueMiddleware

Text = Annotated[str, Body(embed=True, max_length=500)]

app = FastAPI()
app.add_middleware(JobQueueMiddleware, jobs=jobs)


@app.post("/users/{user}/followers", status_code=202)
def follow(user: str, inbox: Text):
    if not re.fullmatch(r"http://127\.0\.0\.1:[0-9]{4,5}/inbox", inbox):
        raise HTTPException(422, "this example delivers only to http://127.0.0.1:<port>/inbox")
    # Servers resend a follow until they hear back; those of one minute are one job.
    job = tasks.accept_follow.using(dedupe=Dedupe(f"{user} {inbox}", throttle=60)).enqueue(user, inbox)
    return {"job": job.id}


@app.post("/users/{user}/posts", status_code=202)
def post(user: str, text: Text):
    return {"job": tasks.publish.enqueue(user, text).id}


@app.post("/users/{user}/exports", status_code=202)
def export(user: str):
    with jobs.transaction():
        parts = [tasks.export_posts.enqueue(user), tasks.export_followers.enqueue(user)]
        bundle = tasks.bundle_export.using(after=parts).enqueue()
    return {"job": bundle.id}


@app.get("/jobs/{job_id}")
def status(job_id: str):
    job = jobs.get(job_id)
    if job is None:
        raise HTTPException(404)
    return {"state": job.state, "result": job.result if job.state == "succeeded" else None}


@app.get("/statistics")
def statistics():
    return query("SELECT * FROM statistics ORDER BY day")
