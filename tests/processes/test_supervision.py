"""Pools, and the replacement of forked children."""

import json
import os
import signal
from itertools import pairwise

import pytest

from tests.processes.harness import PATIENCE, is_gone, outcomes
from tests.support.waiting import reach, wait_until


def test_queues_run_in_strict_order_and_match_prefixes(any_site):
    site = any_site
    for queue in ("low", "mail.b", "other", "urgent", "mail.a", "mai"):
        site.enqueue("echo", queue, queue=queue, priority=9 if queue == "low" else 0)
    site.run("--queues", "urgent,mail*,low", "--threads", 1)
    site.await_count("succeeded", 4)
    assert [key for event, key, _ in site.events() if event == "start"] == ["urgent", "mail.b", "mail.a", "low"]
    assert {job.queue for job in site.jobs.find(state="ready")} == {"other", "mai"}


def test_each_pool_has_its_own_queues_threads_and_processes(site):
    for queue in ("mail", "video"):
        for _ in range(5):
            site.enqueue("hold", queue, queue=queue)
    pools = [{"queues": "mail", "threads": 3}, {"queues": "video", "threads": 1, "processes": 2}]
    process = site.run("--workers", json.dumps(pools))
    video = 2 if site.mode == "fork" else 1
    site.started("mail", count=3), site.started("video", count=video)
    assert sorted((one.queues, len(one.jobs)) for one in site.roles("worker")) == [
        (["mail"], 3),
        *[(["video"], 1)] * video,
    ]
    if site.mode == "fork":
        assert len({process.pid, *site.pids("start")}) == 4
    else:
        assert set(site.pids("start")) == {process.pid}
        assert site.log.count("ignored in async mode") == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV], ids=lambda number: number.name)
def test_dead_children_are_replaced(forked, number):
    job = forked.enqueue("hold", "a")
    process = forked.run()
    worker, dispatcher = forked.started("a"), forked.await_event("dispatcher_start")
    for role in ("dispatcher", "scheduler"):  # A lock file without a row is tidied away only after an hour.
        forked.await_roles(role)
    os.kill(worker, number)
    os.kill(dispatcher, number)
    if number != signal.SIGTERM:
        forked.started("a", count=2)
    forked.open()
    job.wait(PATIENCE)
    assert outcomes(job) == ([] if number == signal.SIGTERM else ["crashed"])
    forked.await_event("worker_start", count=2)
    assert forked.enqueue("echo", "b", delay=0.05).wait(PATIENCE) != worker
    forked.stop(process)
    forked.assert_nothing_is_left()


def test_a_child_that_keeps_dying_is_replaced_ever_more_slowly(forked):
    (forked.folder / "die-at-start").touch()
    forked.run()
    forked.await_event("died", count=5)
    (forked.folder / "die-at-start").unlink()
    times = [float(key) for event, key, _ in forked.events() if event == "died"]
    for (earlier, later), least in zip(pairwise(times), (0.05, 0.1, 0.2, 0.4), strict=False):
        assert later - earlier >= least
    forked.enqueue("echo", "a").wait(PATIENCE)
    assert "exited with status 3" in forked.log


def test_children_finish_and_leave_when_the_supervisor_is_killed(any_forked):
    site = any_forked
    job = site.enqueue("hold", "a")
    process = site.run("--processes", 2)
    worker = site.started("a")
    site.await_roles("supervisor")
    process.kill()
    wait_until(lambda: not site.roles("worker", "working"), PATIENCE)
    site.open()
    assert (job.wait(PATIENCE), job.attempts) == (worker, 1)
    wait_until(lambda: all(map(is_gone, site.pids("worker_start") + site.pids("dispatcher_start"))), PATIENCE)
    process = site.run()
    site.await_roles("worker")
    site.stop(process)
    site.assert_nothing_is_left()


def test_max_jobs_is_exact(any_forked):
    batch = any_forked.jobs.remote("echo").enqueue_many([(number,) for number in range(20)])
    any_forked.run("--max-jobs", 5)
    pids = [job.wait(PATIENCE) for job in batch]
    assert [pids.count(pid) for pid in set(pids)] == [5] * 4
    assert {job.attempts for job in batch} == {1}


def test_max_memory_replaces_a_worker_without_stalling_behind_a_long_job(forked):
    long = forked.enqueue("hold", "long")
    forked.run("--max-memory", "120MB")
    first = forked.started("long")
    assert forked.enqueue("grow", 1).wait(PATIENCE) == first
    assert forked.enqueue("grow", 120).wait(PATIENCE) == first
    assert forked.enqueue("echo", "a").wait(PATIENCE) != first
    forked.open()
    assert (long.wait(PATIENCE), long.attempts) == (first, 1)
    wait_until(lambda: is_gone(first))


def test_a_stuck_thread_replaces_its_worker_once_the_neighbours_finish(any_forked):
    site = any_forked
    neighbour = site.enqueue("hold", "neighbour")
    site.run("--shutdown-timeout", 600)
    first = site.started("neighbour")
    stuck = site.enqueue("hold_briefly", "stuck")
    site.await_event("worker_start", count=2)
    assert site.enqueue("echo", "a").wait(PATIENCE) != first
    assert stuck.refresh().overdue
    site.open("neighbour")
    assert (neighbour.wait(PATIENCE), neighbour.attempts) == (first, 1)
    assert reach(stuck, "failed").error.startswith("TimeoutError")
    wait_until(lambda: is_gone(first))


def test_a_stuck_cancelled_thread_costs_its_neighbours_nothing(forked):
    stuck, long, once = (forked.enqueue(task, key) for task, key in [("hold", "a"), ("hold", "b"), ("hold_once", "c")])
    forked.run("--shutdown-timeout", 0)
    (first,) = {forked.started(key) for key in "abc"}
    stuck.cancel()
    forked.await_event("worker_start", count=2)
    forked.enqueue("nap", 1.5).wait(PATIENCE)  # Long enough for an impatient worker to have left.
    forked.open("c")
    assert once.wait(PATIENCE) == first
    reach(stuck, "cancelled")
    forked.open("b")
    assert long.wait(PATIENCE) != first
    assert (outcomes(long), long.row.crashes) == (["interrupted"], 0)


@pytest.mark.parametrize("reason", ["timeout", "cancel"])
def test_a_job_that_holds_the_gil_can_still_be_stopped(forked, reason):
    neighbour = forked.enqueue("hold", "neighbour")
    forked.run("--shutdown-timeout", 0)
    first = forked.started("neighbour")
    hog = forked.enqueue("hog_briefly" if reason == "timeout" else "hog", "a")
    forked.hold_gil("a")
    if reason == "cancel":
        hog.cancel()
    reach(hog, "failed" if reason == "timeout" else "cancelled")
    assert hog.error.startswith("TimeoutError" if reason == "timeout" else "Cancelled")
    forked.open("neighbour")
    assert neighbour.wait(PATIENCE) != first
    assert outcomes(neighbour) == ["interrupted"]
