"""The app that the server tests serve, from a copy in their own folder, beside a `settings.py`.

It needs no framework, so that a server boots quickly. `/put/TASK/ARG` enqueues; any other path names the process.
"""

import asyncio
import fcntl
import json
import os
import signal
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import settings

from inproc_queue import JobQueue

jobs = JobQueue(settings.URL)
loops = []


def note(*words):
    with open("ledger", "a") as ledger:
        ledger.write(" ".join(map(str, [*words, os.getpid()])) + "\n")


@contextmanager
def alone(name):
    with open(f"{name}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlap", name)
        note("start", name)
        yield Path(f"{name}.go")


def describe():
    return {"pid": os.getpid(), "uid": os.geteuid(), "version": settings.VERSION}


@jobs.task(name="who")
def who():
    return describe()


@jobs.task(name="awho")
async def awho():
    await jobs.acounts()
    return describe() | {"on_server_loop": asyncio.get_running_loop() in loops}


@jobs.task(name="hold", retries=0)
def hold(name):
    with alone(name) as go:
        while not go.exists():
            time.sleep(0.02)
    return describe()


@jobs.task(name="ahold", retries=0)
async def ahold(name):
    with alone(name) as go:
        while not go.exists():
            await asyncio.sleep(0.02)
    return describe()


@jobs.task(name="stall")
async def stall(name):
    hold(name)


@jobs.task(name="fail", retries=0)
def fail():
    raise RuntimeError("out of stock")


@jobs.task(name="die")
def die():
    os.kill(os.getpid(), signal.SIGKILL)


@jobs.task(name="tick", every=settings.EVERY)
def tick():
    pass


TASKS = {task.__name__: task for task in (who, awho, hold, ahold, stall, fail, die)}


def answer(path):
    match path.split("/")[1:]:
        case ["put", task, *args]:
            return TASKS[task].enqueue(*args).id
        case ["order", name]:
            hold(name)
            return [task.enqueue().id for task in (fail, who, who)]
        case ["wait", name]:
            return hold(name)
        case ["noted", *rest]:
            note("asked")
            return answer("/".join(["", *rest]))
        case ["resolve"]:
            return socket.gethostbyname("localhost")
        case ["signals"]:
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            return sorted({handler.__module__.partition(".")[0] for handler in handlers if callable(handler)})
    return describe()


def wsgi(environ, start_response):
    body = json.dumps(answer(environ["PATH_INFO"])).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        loops.append(asyncio.get_running_loop())
        for stage in ("startup", "shutdown"):
            await receive()
            note(stage, "app")
            await send({"type": f"lifespan.{stage}.complete"})
        return
    body = json.dumps(await asyncio.to_thread(answer, scope["path"])).encode()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
    await send({"type": "http.response.body", "body": body})


def with_middleware():
    from inproc_queue.integrations.asgi import JobQueueMiddleware

    return JobQueueMiddleware(asgi, jobs=jobs, **settings.OPTIONS)
