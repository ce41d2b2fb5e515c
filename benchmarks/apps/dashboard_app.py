"""A Starlette app with the queue inside it, and its dashboard."""

from starlette.applications import Starlette

from benchmarks.apps.tasks import jobs
from inproc_queue.dashboard import Dashboard
from inproc_queue.integrations.asgi import JobQueueMiddleware

app = Starlette()
app.add_middleware(JobQueueMiddleware, jobs=jobs)
app.mount("/jobs", Dashboard(jobs, password="bench"))
