"""The middleware in Starlette, FastAPI and Django."""

import signal

import pytest

from tests.support.servers import PATIENCE

COMMON = """
import asyncio, contextlib, settings, shop
from inproc_queue.integrations.asgi import JobQueueMiddleware

@contextlib.asynccontextmanager
async def lifespan(app):
    shop.loops.append(asyncio.get_running_loop())
    shop.note("startup", sum(shop.jobs.counts().values()), shop.jobs.counts()["ready"])
    yield {"greeting": "hello"}
    shop.note("shutdown", shop.jobs.counts()["running"])

async def answer(path):
    return (await shop.awho.aenqueue()).id if path == "/async" else await asyncio.to_thread(shop.answer, path)
"""
STARLETTE = """
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

async def view(request):
    return JSONResponse(request.state.greeting if request.url.path == "/state" else await answer(request.url.path))

app = Starlette(routes=[Route("/{path:path}", view)], lifespan=lifespan)
app.add_middleware(JobQueueMiddleware, jobs=shop.jobs, **settings.OPTIONS)
"""
FASTAPI = """
from fastapi import FastAPI, Request

app = FastAPI(lifespan=lifespan)
app.add_middleware(JobQueueMiddleware, jobs=shop.jobs, **settings.OPTIONS)

@app.get("/{path:path}")
async def view(request: Request):
    return request.state.greeting if request.url.path == "/state" else await answer(request.url.path)
"""
DJANGO = """
import django.conf
from django.core.asgi import get_asgi_application
from django.http import JsonResponse
from django.urls import re_path

async def view(request):
    return JsonResponse(await answer(request.path), safe=False)

django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])
urlpatterns = [re_path("", view)]
app = JobQueueMiddleware(get_asgi_application(), jobs=shop.jobs, **settings.OPTIONS)

@shop.jobs.task(name="ready")
def ready():
    return django.apps.apps.ready
"""


def serve(site, source, *flags, **options):
    site.write("web.py", COMMON + source)
    return site.uvicorn(*flags, app="web:app", **options)


@pytest.mark.parametrize("source", [STARLETTE, FASTAPI], ids=["starlette", "fastapi"])
def test_the_queue_runs_inside_the_apps_own_lifespan(site, source):
    early = site.jobs.remote("awho").enqueue()
    serve(site, source)
    assert site.noted("startup", "1", "1")
    assert early.wait(timeout=PATIENCE)["on_server_loop"]
    assert site.get("/state") == "hello"
    assert site.jobs.get(site.get("/async")).wait(timeout=PATIENCE)["on_server_loop"]
    job, pid = site.hold("a", "ahold")
    site.signal(signal.SIGTERM)
    site.draining(pid)
    assert site.finish(job) == []
    site.ended()
    assert site.noted("shutdown", "0")


def test_django_needs_no_lifespan_of_its_own(site, mode):
    job, pid = serve(site, DJANGO, mode=mode).hold()
    assert site.jobs.remote("ready").enqueue().wait(timeout=PATIENCE) is True
    site.signal(signal.SIGTERM)
    site.draining(pid)
    assert site.finish(job) == []
    site.ended()
    assert "Application shutdown complete" in site.log
    assert "unsupported" not in site.log


def test_the_middleware_on_a_mounted_app_says_that_no_job_runs(site):
    mounted = STARLETTE + 'app = Starlette(routes=[Mount("", app)])'
    job = serve(site, mounted).put("who")
    assert site.log.count("Add it to the outermost app") == 1
    assert (job.refresh().state, site.registered()) == ("ready", [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("**settings.OPTIONS", "mode='frok'"), "did you mean 'fork'?"),
        (("jobs=shop.jobs", "jobs='shop:jobs'"), "needs jobs= to be a JobQueue, not 'shop:jobs'"),
        (("jobs=shop.jobs", "jobs=shop.JobQueue()"), "this queue knows no task"),
        (("lifespan=lifespan", "lifespan=lambda app: 1 / 0"), "ZeroDivisionError"),
    ],
)
def test_a_fault_at_startup_stops_the_boot(site, change, message):
    assert serve(site, STARLETTE.replace(*change), wait=False).ended() != 0
    assert message in site.log
    assert "inproc-queue started" not in site.log


@pytest.mark.parametrize("then", ["return", "await send({'type': 'lifespan.shutdown.failed'}); 1 / 0"])
def test_the_queue_goes_on_when_the_apps_lifespan_ends_early(site, then):
    source = f"""
async def brief(scope, receive, send):
    if scope["type"] != "lifespan":
        return await shop.asgi(scope, receive, send)
    await receive()
    await send({{"type": "lifespan.startup.complete"}})
    {then}

app = JobQueueMiddleware(brief, jobs=shop.jobs)
"""
    job, pid = serve(site, source).hold("a", "ahold")
    site.signal(signal.SIGTERM)
    site.draining(pid)
    assert site.finish(job) == []
    site.ended()
    assert ("ZeroDivisionError" in site.log) == (then != "return")
