"""A Starlette app with the queue inside it."""

from starlette.applications import Starlette

from benchmarks.apps.tasks import jobs
from inproc_queue.integrations.asgi import JobQueueMiddleware

app = Starlette()
app.add_middleware(JobQueueMiddleware, jobs=jobs)
