"""`status`, `health` and `check`."""

import json
import os
import signal

import pytest

from inproc_queue.health import problems
from tests.processes.harness import PATIENCE, Site
from tests.support.waiting import wait_until


def test_status_shows_every_role_and_queue(any_site):
    site = any_site
    job = site.enqueue("hold", "a", queue="mail")
    site.enqueue("echo", "b", queue="other")
    process = site.run("--queues", "mail*")
    pid = site.started("a")
    wait_until(lambda: len(site.roles()) == 4, PATIENCE)
    shown = json.loads(site.command("status", "--json")[1])
    roles = {one["role"]: one for one in shown["processes"]}
    assert roles.keys() == {"supervisor", "worker", "dispatcher", "scheduler"}
    assert roles["supervisor"]["pid"] == process.pid
    expected = {"pid": pid, "host": os.uname().nodename, "mode": site.mode, "queues": ["mail*"], "jobs": [job.id]}
    assert expected.items() <= roles["worker"].items() and roles["worker"]["memory"] > 1 << 20
    assert (shown["queues"]["mail"]["running"], shown["queues"]["other"]["ready"]) == (1, 1)
    os.killpg(process.pid, signal.SIGKILL)
    site.await_roles(None, "dead", count=4)
    status, table = site.command("status")
    assert status == 0 and ["worker", os.uname().nodename, str(pid), site.mode, "dead", "mail*", "1"] in [
        line.split()[:7] for line in table.splitlines()
    ]


def test_health_follows_the_workers(site):
    site.jobs.counts()
    assert site.command("health") == (1, "no worker is running\nno dispatcher is running\n")
    process = site.run()
    wait_until(lambda: not problems(site.jobs), PATIENCE)
    site.enqueue("unknown")
    assert site.command("health") == (0, "OK\n")
    status, output = site.command("health", "--patience", 0)
    assert status == 1 and "no worker takes task 'unknown'" in output
    site.jobs.pause("default")
    assert problems(site.jobs, patience=0) == []
    os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: "no worker is running" in problems(site.jobs))


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr("inproc_queue.health.LEASE", 1.0)
    return {"LEASE": "1"}


def test_health_notices_a_worker_that_only_fails(threaded, short_lease):
    threaded.run(env={"FAULTY": "1", **short_lease})
    threaded.await_roles("worker")
    (threaded.folder / "break-worker").touch()
    wait_until(lambda: any("the worker" in reason and "no progress" in reason for reason in problems(threaded.jobs)))
    (threaded.folder / "break-worker").unlink()
    wait_until(lambda: not problems(threaded.jobs), PATIENCE)


def test_health_notices_a_frozen_worker(forked, short_lease):
    forked.run(env=short_lease)
    (worker,) = forked.await_roles("worker")
    forked.jobs.database.transact(lambda tx: os.kill(worker.pid, signal.SIGSTOP))
    forked.await_roles("worker", "stalled")
    assert any(f"the worker {worker.pid} " in reason for reason in problems(forked.jobs))
    os.kill(worker.pid, signal.SIGCONT)
    wait_until(lambda: not problems(forked.jobs), PATIENCE)


def test_health_notices_that_overdue_jobs_fill_every_slot(threaded):
    stuck, waiting = threaded.enqueue("hold_briefly", "a"), threaded.enqueue("echo", "b")
    threaded.run("--threads", 1)
    wait_until(lambda: stuck.refresh().overdue, PATIENCE)
    assert any("overdue" in reason for reason in problems(threaded.jobs, patience=0))
    assert waiting.refresh().state == "ready"
    threaded.open()
    waiting.wait(PATIENCE)
    wait_until(lambda: not problems(threaded.jobs, patience=0))


def test_inspecting_creates_no_database(tmp_path, url, request):
    with Site(tmp_path, url) as site:
        for command in ("status", "health"):
            status, output = site.command(command)
            assert status == 1 and "no queue" in output and "Traceback" not in output
        status, output = site.command("check")
        assert status == 0 and "will be created" in output and output.endswith("OK\n")
        assert site.events() == []
    assert list(tmp_path.glob("queue.db*")) == []
    if url.startswith("postgres"):
        tables = "SELECT 1 FROM pg_tables WHERE tablename LIKE 'ipq%'"
        assert request.getfixturevalue("cluster").execute(tables, url.rpartition("/")[2]) == []


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_wrong_configuration_is_named(forked, command):
    (forked.folder / "empty.py").write_text("from inproc_queue import JobQueue\njobs = JobQueue()\n")
    for (status, output), cause in [
        (forked.command(command, "--threads", "0"), "--threads"),
        (forked.command(command, target="empty:jobs"), "knows no task"),
    ]:
        assert status == 1 and cause in output and "Traceback" not in output
    assert list(forked.folder.glob("queue.db*")) == []


def test_check_warns_of_a_queue_that_no_worker_takes(forked):
    status, output = forked.command("check", "--queues", "mail")
    assert status == 0 and "no worker takes queue 'default'" in output
    assert "fork mode: 1 x 8 threads and 100 coroutines for queues mail" in output
