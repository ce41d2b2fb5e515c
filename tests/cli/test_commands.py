"""The operators' commands, on both databases."""

import json
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from inproc_queue.cli import main
from tests.dashboard.shop import declare


@pytest.fixture
def shop(jobs):
    jobs.database.check()
    return declare(jobs)


@pytest.fixture
def run(jobs, shop, monkeypatch):
    """Runs `inproc-queue COMMAND TARGET ARGUMENTS`, and returns what it printed."""
    monkeypatch.setitem(sys.modules, "the_app", SimpleNamespace(jobs=jobs))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command, *arguments, status=0, typed=None):
        result = CliRunner().invoke(main, [*command.split(), "the_app:jobs", *arguments], typed, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def test_list(run, shop):
    assert run("jobs list") == "No job matches.\n"
    [failed] = shop.failed(("\x1b[2Jdisk\nfull", "hunter2"))
    many = shop.echo.enqueue_many([(n,) for n in range(250)])
    heading, row = run("jobs list", "--state", "failed").splitlines()
    assert heading.index("TASK") == row.index("fail ")
    assert failed.id in row and r"Abort: \x1b[2Jdisk full with '********'" in row and "hunter2" not in row
    assert [job["id"] for job in run("jobs list", "--task=echo", "--limit=230", "--json")] == [
        job.id for job in many[:19:-1]
    ]
    assert [job["id"] for job in run("jobs list", "--search=DISK", "--json")] == [failed.id]
    assert "raise --limit" in run("jobs list")


def test_json_cannot_steer_the_terminal(run, shop):
    job = shop.echo.enqueue("\x9b2J")
    assert run("jobs show", job.id, "--json")["args"] == ["\x9b2J"]
    assert CliRunner().invoke(main, ["jobs", "list", "the_app:jobs", "--json"]).stdout.count(r"\u009b2J") == 1


def test_show(run, shop):
    [failed] = shop.failed(("refused", "hunter2"))
    text = run("jobs show", failed.id)
    assert "Traceback" in text and "WARNING calling with ********" in text and "hunter2" not in text
    assert run("jobs show", failed.id, "--json")["args"] == ["refused", "********"]
    assert "No worker is running." in run("jobs show", shop.echo.enqueue("hi").id)
    assert "Expires:" in run("jobs show", shop.echo.using(expires=60).enqueue("hi").id)
    assert "there is no job 'abc'" in run("jobs show", "abc", status=1)


def test_actions_by_id(run, jobs, shop):
    job, other = shop.echo.using(delay=60).enqueue_many([("a",), ("b",)])
    for action, state in (("run-now", "ready"), ("cancel", "cancelled"), ("retry", "ready")):
        assert run(f"jobs {action}", job.id).endswith(" 1 job.\n")
        assert job.refresh().state == state
    assert "its state is ready" in run("jobs retry", job.id, status=1)
    assert "Deleted 2 jobs." in run("jobs delete", job.id, "missing", other.id, status=1)
    assert jobs.find() == []


def test_bulk_deletion_asks_first(run, jobs, shop):
    shop.echo.enqueue_many([(n,) for n in range(3)])
    kept = shop.mail.enqueue("a@example.com")
    assert "give either ids" in run("jobs delete", status=2)
    assert "give either ids" in run("jobs delete", kept.id, "--state=ready", status=2)
    for typed in ("n\n", ""):
        assert "Delete 3 jobs?" in run("jobs delete", "--task=echo", typed=typed, status=1)
    assert jobs.where().count() == 4
    assert "Deleted 3 jobs." in run("jobs delete", "--task=echo", typed="y\n")
    assert jobs.find() == [kept]
    assert run("jobs delete", "--all", "--yes", "--json") == {"changed": 1}


def test_failures(run, shop):
    shop.failed("order 1 is late", "order 2 is late", "disk full")
    group, count, *_ = run("jobs failures").splitlines()[1].split()
    assert (count, run("jobs retry", "--group", group)) == ("2", "Retried 2 jobs.\n")
    assert [group["error"] for group in run("jobs failures", "--json")] == ["Abort: disk full"]


def test_enqueue(run, jobs):
    job = jobs.get(run("enqueue", "echo", '--args=["hi"]', "--queue=q", "--run-at=2100-01-01T00:00:00Z").strip())
    assert (job.args, job.queue, job.run_at.year) == (["hi"], "q", 2100)
    for arguments, cause in (
        (["eco"], "did you mean 'echo'"),
        (["echo", "--args=hi"], "--args must be JSON"),
        (["echo", "--args={}"], "args"),
        (["echo", "--args=[1]", "--run-at=soon"], "run_at"),
        (["mail", "--args=[5]"], "argument 'to'"),
    ):
        assert cause in run("enqueue", *arguments, status=1)
    with jobs.running():
        assert run("enqueue", "mail", '--kwargs={"to": "a", "on": "2030-01-01"}', "--wait").endswith('"Tuesday"\n')
        assert "failed: Abort: no" in run("enqueue", "fail", '--args=["no"]', "--wait", status=1)


def test_queues(run, jobs, shop):
    job = shop.mail.enqueue("a@example.com")
    assert run("pause", "mail") == "Paused mail.\n"
    assert run("limit", "mail", "--concurrency=2", "--rate=5", "--per=60") == "mail: paused, 2 at once, 5 per 1 min\n"
    assert "paused, 2 at once" in run("queues") and "No worker is running" in run("queues")
    assert "or else --none" in run("limit", "mail", status=2)
    run("resume", "mail")
    assert run("limit", "mail", "--none") == "mail: no limits\n"
    assert [(q["name"], q["counts"]["ready"]) for q in run("queues", "--json")] == [("default", 0), ("mail", 1)]
    assert "did you mean 'mail'" in run("pause", "mial")
    assert "Delete 1 waiting job from mail?" in run("empty", "mail", typed="y\n")
    assert jobs.get(job.id) is None


def test_schedules(run, jobs, shop):
    assert run("schedules") == "There are no schedules.\n"
    jobs.schedules.set("digest", shop.echo, every=3600, args=("hi",))
    assert "every 1 h" in run("schedules list")
    assert run("schedules edit", "digest", "--cron=0 3 * * *") == "digest: 0 3 * * * (UTC)\n"
    run("schedules pause", "digest")
    assert run("schedules", "--json")[0]["paused"]
    run("schedules resume", "digest")
    assert jobs.get(run("schedules run-now", "digest").strip()).args == ["hi"]
    assert not jobs.schedules.get("digest").paused
    run("schedules remove", "digest")
    assert "there is no schedule" in run("schedules remove", "digest", status=1)
