"""Each kind of worker, and what holds under every server."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.support.server_cases import ServerCases
from tests.support.servers import ASGI_WORKERS, PATIENCE, is_alive
from tests.support.waiting import reach

UVICORN = "uvicorn_worker.UvicornWorker"
KINDS = ["sync", "gthread", "gevent", *ASGI_WORKERS]


class TestGunicorn(ServerCases):
    def serve(self, site, *flags, **options):
        return site.gunicorn(*flags, **options)

    @pytest.mark.parametrize("kind", KINDS)
    def test_an_ordinary_life(self, site, kind, mode):
        site.gunicorn(kind=kind, mode=mode)
        self.check_work_and_stop(site, mode, on_server_loop=kind in ASGI_WORKERS)
        assert site.process.returncode == 0
        assert len(site.noted("startup", "app")) == len(site.noted("shutdown", "app")) == (kind in ASGI_WORKERS)

    def test_preloaded_workers_fire_each_slot_once(self, site):
        site.configure(EVERY=1)
        self.check_schedule(site.gunicorn("--workers=4", "--preload"))

    @pytest.mark.parametrize(("kind", "workers"), [*((kind, 1) for kind in KINDS), ("sync", 2)])
    def test_max_requests_waits_for_a_job(self, site, kind, workers):
        site.gunicorn("--max-requests=5", f"--workers={workers}", kind=kind, shutdown_timeout=0)
        self.check_recycling_waits_for_a_job(site)


def test_ctrl_c_while_the_worker_boots_still_drains(site):
    slow = "from shop import *\njobs.on('supervisor_start')(lambda: hold('boot'))"
    site.write("slow.py", slow + "\njobs.on('supervisor_stop')(lambda: note('stopped'))")
    site.gunicorn(app="slow:wsgi", below="def worker_int(_): import shop; shop.note('int')", wait=False)
    worker = site.started("boot")
    site.signal(signal.SIGINT)
    site.until(lambda: site.noted("int"))
    site.release("boot")
    site.ended()
    assert (site.noted("stopped"), site.registered()) == ([worker], [])


def test_max_requests_waits_no_longer_than_recycle_timeout(site):
    job, host = site.gunicorn("--max-requests=5", recycle_timeout=0.3, shutdown_timeout=600).hold()
    site.until(lambda: site.get()["pid"] != host)
    assert site.finish(job) == ["interrupted"]


def test_the_fork_supervisor_outlives_recycled_workers(site):
    job, worker = site.gunicorn("--max-requests=3", mode="fork").hold()
    supervisor = site.supervisor()
    assert len({site.get()["pid"] for _ in range(7)}) == 3
    assert site.finish(job) == []
    assert (site.supervisor(), site.run("who")["pid"]) == (supervisor, worker)


def test_a_worker_timeout_loses_nothing_and_holds_up_no_successor(site, mode):
    site.gunicorn("--timeout=3", "--graceful-timeout=600", mode=mode, shutdown_timeout=500)
    job, _ = site.hold()
    with closing(site.connect("/wait/request")):
        web = site.started("request")
        site.until(lambda: not is_alive(web))
    assert site.get()["pid"] != web
    assert site.finish(job) == (["interrupted"] if mode == "async" else [])


def test_quit_drains_no_longer_than_graceful_timeout(site, mode):
    job, _ = site.gunicorn("--graceful-timeout=2", mode=mode, shutdown_timeout=600).hold()
    site.signal(signal.SIGQUIT)
    site.ended()
    site.gunicorn()
    assert site.finish(job) == ["interrupted"]


def test_a_job_that_kills_its_process_fails_alone(site, mode):
    site.jobs.pause("default")
    site.gunicorn(mode=mode)
    healthy = {name: site.put("hold", name) for name in "abc"}
    killer = site.put("die")
    site.jobs.resume("default")
    site.until(lambda: len(killer.refresh().errors) >= 2)
    assert all("failed" not in site.finish(job, name) for name, job in healthy.items())
    assert [attempt.outcome for attempt in reach(killer, "failed", timeout=PATIENCE).errors] == ["crashed"] * 5
    assert site.run("who")


def test_jobs_outlive_a_client_that_hangs_up(site):
    with closing(site.gunicorn().connect("/order/request")):
        site.started("request")
    site.release("request")
    site.until(lambda: [site.jobs.counts()[state] for state in ("failed", "succeeded")] == [1, 2])


@pytest.mark.parametrize(
    ("kind", "mode"), [("sync", "async"), ("gevent", "async"), (UVICORN, "async"), ("sync", "fork")]
)
def test_nothing_outlives_a_killed_master(site, kind, mode):
    job, pid = site.gunicorn("--timeout=8", kind=kind, mode=mode).hold()
    site.signal(signal.SIGKILL)
    site.draining(pid)
    assert site.finish(job) == []
    site.ask()  # A sync worker looks for its master only between requests.
    site.ended()
    assert site.registered() == []


@pytest.mark.parametrize("kind", ["gthread", "gevent", *ASGI_WORKERS])
def test_ctrl_c_spends_no_retry(site, kind):
    site.gunicorn(kind=kind)
    (plain, pid), (coroutine, _) = site.hold("a"), site.hold("b", "ahold")
    # gthread can deadlock in its own handler when the master's QUIT lands on the terminal's INT.
    (os.kill if kind == "gthread" else os.killpg)(site.master, signal.SIGINT)
    site.draining(pid)
    assert site.finish(plain) == []
    if kind == "asgi":  # It clears its loop at once.
        assert [attempt.outcome for attempt in reach(coroutine, "ready").errors] == ["interrupted"]
    else:
        assert site.finish(coroutine, "b") == []
    site.ended()


@pytest.mark.parametrize(("kind", "flags"), [("gevent", []), ("gevent", ["--preload"]), (UVICORN, [])])
def test_a_blocked_database_does_not_freeze_the_worker(site, kind, flags):
    job, _ = site.gunicorn(*flags, kind=kind).hold()
    with closing(sqlite3.connect(site.url, isolation_level=None, timeout=PATIENCE)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        site.release()
        # More than gevent's own pool has threads; fewer than the ASGI app's has.
        waiting = [site.connect("/noted/put/awho") for _ in range(12 if kind == "gevent" else 3)]
        site.until(lambda: len(site.noted("asked")) == len(waiting))
        for _ in range(20):
            site.get("/resolve")
        blocker.execute("ROLLBACK")
    for connection in waiting:
        with closing(connection):
            assert connection.getresponse().status == 200
    assert site.finish(job) == []
    site.until(lambda: site.jobs.counts()["succeeded"] == 1 + len(waiting))


def test_an_app_that_patches_for_gevent_and_enqueues_before_the_fork(site, mode):
    site.write("patched.py", "from gevent import monkey; monkey.patch_all()\nfrom shop import *\nwho.enqueue()")
    job, pid = site.gunicorn("--preload", kind="gevent", app="patched:wsgi", mode=mode).hold()
    assert site.run("awho")["pid"] == pid
    site.signal(signal.SIGTERM)
    site.draining(pid)
    assert site.finish(job) == []
    site.until(lambda: not is_alive(pid))


def test_a_gevent_worker_exits_while_a_job_runs_on(site):
    site.gunicorn("--graceful-timeout=600", kind="gevent", shutdown_timeout=0).hold()
    site.run("awho")
    site.signal(signal.SIGTERM)
    assert site.ended() == 0


@pytest.mark.parametrize("kind", ASGI_WORKERS)
def test_the_config_line_and_the_middleware_run_one_queue(site, kind):
    site.configure(OPTIONS={"threads": 2, "coroutines": 7})
    site.gunicorn(kind=kind, app="shop:with_middleware()", threads=3)
    assert site.run("awho")["on_server_loop"]
    assert site.log.count("inproc-queue started") == site.log.count("3 threads and 7 coroutines") == 1
    assert "ERROR" not in site.log


@pytest.mark.parametrize("kind", ASGI_WORKERS)
def test_the_middleware_alone_knows_gunicorn(site, kind):
    site.write("bare.py", "control_socket_disable = True")
    site.gunicorn("--config=bare.py", "--max-requests=5", kind=kind, app="shop:with_middleware()")
    TestGunicorn().check_recycling_waits_for_a_job(site)


@pytest.mark.parametrize("kind", ["asgi", "quiet.Worker"])
def test_a_worker_without_lifespan_still_drains(site, kind):
    site.write("quiet.py", f"import uvicorn_worker\nclass Worker({UVICORN}): CONFIG_KWARGS = {{'lifespan': 'off'}}")
    job, pid = site.gunicorn(kind=kind, app="shop:asgi", above="asgi_lifespan = 'off'").hold("a", "ahold")
    site.signal(signal.SIGTERM)
    site.draining(pid)
    assert site.finish(job) == []
    site.ended()
    assert site.noted("startup", "app") == []
