"""The web app under test. A request is a list of [kind, key] orders; its answer lists the jobs now on disk."""

import asyncio
import json
import time
import zlib
from contextlib import contextmanager
from functools import partial

from inproc_queue import Concurrency, Dedupe, JobQueue, Rate, StorageError, current_job
from tests.soak import ledger

CONCURRENCY = 2
RATE, PER = 10, 0.5

jobs = JobQueue()
task = partial(jobs.task, backoff=0.05, retries=10)


class Planned(Exception):
    pass


def group_of(key, **_):
    return zlib.crc32(key.encode()) % 3


@contextmanager
def run(kind, key, detail="-"):
    ledger.write("start", kind, key, detail)
    try:
        yield
    except BaseException:
        ledger.write("raised", kind, key)
        raise
    ledger.write("done", kind, key)


@task
def plain(key):
    with run("plain", key):
        pass


@task
async def coroutine(key):
    with run("coroutine", key):
        await asyncio.sleep(0.02)


@task
def slow(key):
    with run("slow", key):
        time.sleep(0.2)


@task(concurrency=Concurrency(CONCURRENCY, key=group_of))
def limited(key):
    with run("limited", key, group_of(key)):
        time.sleep(0.01)


@task(rate=Rate(RATE, per=PER))
def rated(key):
    # The time of its claim: a process that is frozen just after claiming starts its jobs late, and all at once.
    with run("rated", key, jobs.get(current_job().id).started_at.timestamp()):
        pass


@task
def deduped(key):
    with run("deduped", key, current_job().id):
        pass


@task
def merge(key):
    with run("merge", key):
        assert [job.state for job in current_job().dependencies] == ["succeeded"] * 2


@task
def retried(key):
    with run("retried", key):
        if current_job().attempt == 1:
            raise Planned


@task
def stepped(key):
    with run("stepped", key):
        current_job().step("effect", lambda: ledger.write("effect", "stepped", key))
        ledger.write("saved", "stepped", key)
        if current_job().attempt == 1:
            raise Planned


@jobs.batch_task(20, wait=0.1)
def batched(keys: list[str]):
    for event in ("start", "done"):
        for key in keys:
            ledger.write(event, "batched", key)


@task
def tick():
    with run("tick", current_job().id):
        time.sleep(0.2)


for role in ("supervisor", "worker", "dispatcher"):
    jobs.on(f"{role}_start")(partial(ledger.write, "role", role))


def place(kind, key):
    """Return the keys of the jobs that it makes."""
    if kind == "flow":
        parts = [plain.enqueue(f"{key}.a"), coroutine.enqueue(f"{key}.b")]
        merge.using(after=parts).enqueue(key)
        return [f"{key}.a", f"{key}.b", key]
    if kind == "deduped":
        for _ in range(2):
            deduped.using(dedupe=Dedupe(key, throttle=3600)).enqueue(key)
    else:
        globals()[kind].enqueue(key)
    return [key]


def web(environ, start_response):
    orders = json.load(environ["wsgi.input"])
    try:
        if len(orders) == 1:
            status, keys = "200 OK", place(*orders[0])
        else:
            with jobs.transaction():
                status, keys = "200 OK", [made for order in orders for made in place(*order)]
    except StorageError:
        status, keys = "503 Service Unavailable", []
    body = json.dumps(keys).encode()
    start_response(status, [("Content-Length", str(len(body)))])
    return [body]
