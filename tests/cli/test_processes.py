"""The commands that keep running, or that need a terminal."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from inproc_queue import JobQueue
from tests.dashboard.shop import declare

APP = """
from inproc_queue import JobQueue

jobs = JobQueue("queue.db")
jobs.task(lambda message, api_key=None: None, name="fail")
"""


@pytest.fixture
def jobs(tmp_path):
    queue = JobQueue(tmp_path / "queue.db")
    queue.database.check()
    yield queue
    queue.close()


@pytest.fixture
def start(tmp_path):
    (tmp_path / "myapp.py").write_text(APP)
    with ExitStack() as stack:

        def start(command, *arguments, stderr=subprocess.PIPE, **variables):
            line = [sys.executable, "-m", "inproc_queue", *command.split(), "myapp:jobs", *arguments]
            process = subprocess.Popen(
                line, cwd=tmp_path, env=os.environ | variables, stdout=subprocess.PIPE, stderr=stderr, text=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def test_tail(start, jobs):
    tail = start("tail", "--state=failed", "--json")
    assert tail.stderr.readline().startswith("Waiting")
    shop = declare(jobs)
    shop.echo.enqueue("hi")
    [failed] = shop.failed(("refused", "hunter2"))
    line = json.loads(tail.stdout.readline())
    assert (line["id"], line["error"]) == (failed.id, "Abort: refused with '********'")
    tail.terminate()
    assert tail.wait(60) == 0
    assert jobs.database.read(lambda session: session.value("SELECT count(*) FROM ipq_followers")) == 0


@pytest.mark.parametrize("given", ["", "sesame"])
def test_dashboard(start, jobs, given):
    server = start("dashboard", "--port=0", "--read-only", INPROC_QUEUE_DASHBOARD_PASSWORD=given)
    address, user, printed = (server.stdout.readline().split(maxsplit=1)[1].strip() for _ in range(3))
    assert address.startswith("http://127.0.0.1:") and len(printed) >= 20 and "sesame" not in printed
    with httpx.Client(base_url=address, auth=(user, given or printed), timeout=60, trust_env=False) as client:
        assert client.get("", auth=None).status_code == 401
        assert "Read-only" in client.get("").text
        server.send_signal(signal.SIGTERM)
        assert server.communicate(timeout=60) == ("", "")


def test_dashboard_names_a_port_that_is_taken(start, jobs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = start("dashboard", f"--port={taken.getsockname()[1]}")
        assert re.match(r"Error: cannot listen on .* in use", server.communicate()[1])


@pytest.mark.parametrize("command", ["dashboard", "jobs list", "tail"])
def test_inspecting_creates_no_database(start, tmp_path, command):
    process = start(command)
    assert "queue.db" in process.communicate()[1] and process.returncode == 1
    assert not list(tmp_path.glob("queue.db*"))


def test_a_terminal_shows_progress(start, jobs):
    declare(jobs).fail.enqueue_many([("x",)] * 1200)
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        process = start("jobs delete", "--all", "--yes", stderr=stderr)
        assert process.communicate()[0] == "Deleted 1,200 jobs.\n"
        assert b"500/1200" in shown.read(10_000)
