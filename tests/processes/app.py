"""The app that these tests run. It notes what happens in the file `events`, and waits for files to appear."""

import asyncio
import ctypes
import fcntl
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from inproc_queue import JobQueue
from inproc_queue.hooks import PROCESS_EVENTS

jobs = JobQueue(timeout=float(os.environ.get("DATABASE_TIMEOUT", 10)))
ballast = []


def note(event, key="-"):
    with open("events", "a") as events:
        events.write(f"{event} {key} {os.getpid()}\n")


def is_open(key):
    return Path(f"open-{key}").exists() or Path("open-all").exists()


@jobs.task(name="echo")
def echo(key):
    note("start", key)
    return os.getpid()


@jobs.task(name="quick")
def quick(deadly=False):
    if deadly:
        os._exit(9)


def hold(key):
    with open(f"running-{key}", "w") as running:
        try:
            fcntl.lockf(running, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            note("overlap", key)
        note("start", key)
        while not is_open(key):
            time.sleep(0.02)
    note("end", key)
    return os.getpid()


jobs.task(hold, name="hold", retries=0)
jobs.task(hold, name="hold_once", on_crash="fail")
jobs.task(hold, name="hold_briefly", timeout=0.1, retries=0)


@jobs.task(name="hold_quietly", retries=0)
def hold_quietly(key):
    """Writes nothing once it has started."""
    note("start", key)
    while not is_open(key):
        time.sleep(0.02)


@jobs.task(name="ahold", retries=0)
async def ahold(key):
    note("start", key)
    while not is_open(key):
        await asyncio.sleep(0.02)
    note("end", key)
    return os.getpid()


@jobs.task(name="hold_in_pool", retries=0)
def hold_in_pool(key):
    with ThreadPoolExecutor() as pool:
        return pool.submit(hold, key).result()


def hog(key):
    """Keeps the GIL until something opens the named pipe `gil` for writing."""
    note("waiting", key)
    while not is_open(f"before-{key}"):
        time.sleep(0.02)
    # The note and the wait are one call, so the GIL is held from before the note appears.
    ctypes.PyDLL(None).system(f"echo start {key} {os.getpid()} >> events; cat gil".encode())
    return os.getpid()


jobs.task(hog, name="hog", retries=0)
jobs.task(hog, name="hog_briefly", timeout=2, retries=0)


@jobs.task(name="killer")
def killer(key, after=0.0):
    note("start", key)
    time.sleep(after)
    os.kill(os.getpid(), signal.SIGKILL)


@jobs.task(name="nap", retries=0)
def nap(seconds):
    time.sleep(seconds)


@jobs.task(name="grow")
def grow(megabytes):
    ballast.append(b"x" * (megabytes << 20))
    return os.getpid()


@jobs.task(name="broken", retries=0)
def broken():
    raise ValueError("broken")


@jobs.task(name="fork_and_terminate")
def fork_and_terminate():
    import multiprocessing

    context = multiprocessing.get_context("fork")
    ready = context.Event()
    process = context.Process(target=lambda: ready.set() or time.sleep(60))
    process.start()
    ready.wait()
    process.terminate()
    process.join()
    return process.exitcode


if os.environ.get("TICK"):
    jobs.task(lambda: note("tick"), name="tick", every=0.2)

for event in PROCESS_EVENTS:
    jobs.on(event)(partial(note, event))
jobs.on("failed")(lambda event: note("failed", event.task))
jobs.on("before_fork")(lambda: note("threads", threading.active_count()))


@jobs.on("worker_start")
def die_at_start():
    if Path("die-at-start").exists():
        note("died", time.monotonic())
        os._exit(3)


def make_faulty(role):
    """Its step raises for as long as a file named after it exists."""
    step = role.step

    def faulty(self, news):
        if Path(f"break-{role.name}").exists():
            note("broke", role.name)
            raise RuntimeError(f"a fault in the {role.name}")
        return step(self, news)

    role.step = faulty


if os.environ.get("FAULTY"):
    from inproc_queue.runtime import dispatcher, scheduler, worker

    for role in (worker.Worker, dispatcher.Dispatcher, scheduler.Scheduler):
        make_faulty(role)

if os.environ.get("LEASE"):
    from inproc_queue.runtime import dispatcher, presence
    from inproc_queue.store import processes

    processes.LEASE = float(os.environ["LEASE"])
    presence.HEARTBEAT = dispatcher.HEARTBEAT = processes.LEASE / 6
    dispatcher.ROUND = processes.LEASE / 10
