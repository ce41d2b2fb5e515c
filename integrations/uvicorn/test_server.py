"""uvicorn's processes and signals, and what holds under every server."""

import os
import signal
from contextlib import closing

import pytest

from tests.support.server_cases import ServerCases
from tests.support.servers import PATIENCE, is_alive


class TestUvicorn(ServerCases):
    def serve(self, site, *flags, **options):
        return site.uvicorn(*flags, **options)

    def test_an_ordinary_life(self, site, mode):
        self.check_work_and_stop(site.uvicorn(mode=mode), mode, on_server_loop=True)
        assert site.noted("startup", "app") == site.noted("shutdown", "app") == [site.master]

    def test_the_request_limit_waits_for_a_job(self, site):
        site.uvicorn("--workers=2", "--limit-max-requests=5", shutdown_timeout=0)
        self.check_recycling_waits_for_a_job(site)


@pytest.mark.parametrize("how", ["--reload", "--workers=2"])
def test_a_reload_or_hup_runs_new_code_and_loses_nothing(site, mode, how):
    job, old = site.uvicorn(how, "--timeout-worker-healthcheck=60", mode=mode).hold()
    assert site.master not in {row.pid for row in site.registered()}
    site.change_code()
    if how == "--reload":
        site.keep_changing_code(lambda: "Reloading" in site.log)
    else:
        site.signal(signal.SIGHUP)
    site.draining(old)
    assert site.finish(job) == []
    site.until(lambda: site.jobs.remote("who").enqueue().wait(timeout=PATIENCE)["version"] == "newer")
    site.signal(signal.SIGTERM)
    site.ended()
    assert site.registered() == []


def test_an_open_request_holds_off_the_lifespan_but_not_the_drain(site, mode):
    job, pid = site.uvicorn(mode=mode).hold("a", "ahold")
    with closing(site.connect("/wait/request")) as stream:
        site.started("request")
        site.signal(signal.SIGTERM)
        site.draining(pid)
        assert site.finish(job) == []
        site.until(lambda: site.registered() == [])
        assert site.noted("shutdown", "app") == []
        site.release("request")
        assert stream.getresponse().status == 200
    site.ended()
    assert site.noted("shutdown", "app")


def test_a_second_ctrl_c_stops_at_once_and_spends_no_retry(site):
    site.uvicorn(shutdown_timeout=600)
    (plain, pid), (coroutine, _) = site.hold("a"), site.hold("b", "ahold")
    site.signal(signal.SIGINT)
    site.draining(pid)
    site.signal(signal.SIGINT)
    site.ended()
    site.uvicorn()
    assert site.finish(plain, "a") == site.finish(coroutine, "b") == ["interrupted"]


def test_the_fork_supervisor_ends_with_a_killed_server(site):
    job, pid = site.uvicorn(mode="fork").hold()
    site.signal(signal.SIGKILL)
    site.draining(pid)
    assert site.finish(job) == []
    site.ended()
    assert site.registered() == []


def test_workers_that_outlive_their_parent_keep_a_queue_until_they_stop(site):
    supervisor = site.uvicorn("--workers=2", mode="fork").supervisor()
    site.until(lambda: len(site.noted("startup", "app")) == 2)
    site.signal(signal.SIGKILL)
    site.until(lambda: not is_alive(supervisor))
    assert site.run("who")
    for pid in site.noted("startup", "app"):
        os.kill(pid, signal.SIGTERM)
    site.ended()


def test_a_task_that_stalls_the_loop_is_named(site):
    job = site.uvicorn().jobs.remote("stall").enqueue("a")
    site.logged(f"Job {job.id} (stall) has blocked the event loop")
    assert site.finish(job) == []


def test_a_loop_of_its_own_keeps_a_stalling_task_from_requests(site):
    assert not site.uvicorn(loop="own").run("awho")["on_server_loop"]
    job, pid = site.hold("a", "stall")
    assert site.get()["pid"] == pid
    assert site.finish(job) == []


def test_mode_off_only_enqueues(site):
    job = site.uvicorn(mode="off").put("who")
    site.signal(signal.SIGTERM)
    site.ended()
    assert job.refresh().state == "ready"
    assert site.noted("shutdown", "app")


@pytest.mark.parametrize("flags", [[], ["--workers=2"]])
def test_a_wrong_option_stops_the_boot(site, flags):
    status = site.uvicorn(*flags, thread=2, wait=False).ended()
    assert "unknown run option thread; did you mean 'threads'?" in site.log
    assert "failed to start" in site.log if flags else status != 0
