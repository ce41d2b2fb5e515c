"""The Python side: it declares the task that Node runs, and serves the API that Node calls."""

import os

from starlette.applications import Starlette

from inproc_queue import JobQueue, current_job
from inproc_queue.dashboard import Dashboard
from inproc_queue.integrations.asgi import JobQueueMiddleware

jobs = JobQueue()
count_words = jobs.remote("text.count_words", retries=1, backoff=0.5)


@jobs.task
def add_up() -> int:
    """A Python task can wait for Node's jobs, and read their results."""
    return sum(job.result["words"] for job in current_job().dependencies)


app = Starlette()
app.add_middleware(JobQueueMiddleware, jobs=jobs)
app.mount("/jobs", Dashboard(jobs, password=os.environ["QUEUE_PASSWORD"]))
