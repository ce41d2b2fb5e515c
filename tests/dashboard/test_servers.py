"""Under real servers: the WSGI form, the Node worker and the demo."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.dashboard.conftest import program
from tests.support.strays import kill_survivors, marked, survivors
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
QUEUE = """
from inproc_queue import JobQueue
from inproc_queue.dashboard import Dashboard

jobs = JobQueue()
jobs.task(lambda text: text.upper(), name="shout")
dashboard = Dashboard(jobs, password="sesame")
"""
FLASK = """
from flask import Flask

app = Flask(__name__)
app.get("/jobsite")(lambda: "home")
app.wsgi_app = dashboard.beside(app.wsgi_app, "/jobs")
"""
DJANGO = """
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
urlpatterns = [path("jobsite", lambda request: HttpResponse("home"))]
app = dashboard.beside(get_wsgi_application(), "/jobs/")
"""


@pytest.fixture
def start(tmp_path):
    def start(*command, cwd=tmp_path, variables=None, **options):
        environment = os.environ | marked(tmp_path) | {"XDG_RUNTIME_DIR": str(tmp_path)} | (variables or {})
        return subprocess.Popen(command, cwd=cwd, env=environment, text=True, **options)

    yield start
    kill_survivors(tmp_path)


@contextmanager
def listening():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        base = f"http://127.0.0.1:{listener.getsockname()[1]}/jobs/"
        with httpx.Client(base_url=base, auth=("admin", "sesame"), timeout=60, trust_env=False) as client:
            yield listener.fileno(), client


def ended(client, job):
    return wait_until(lambda: (found := client.get(f"api/jobs/{job}").json())["finished_at"] and found, 60)


@pytest.mark.parametrize(
    ("framework", "flag"),
    [(FLASK, "--preload"), (FLASK, "--worker-class=gevent"), (DJANGO, "--threads=2")],
    ids=["flask-preload", "flask-gevent", "django-threads"],
)
def test_the_wsgi_form(tmp_path, start, framework, flag):
    (tmp_path / "myapp.py").write_text(QUEUE + framework)
    (tmp_path / "gunicorn.conf.py").write_text(
        'from inproc_queue.integrations.gunicorn import install; install("myapp:jobs")'
    )
    with listening() as (fd, client):
        server = start(sys.executable, "-m", "gunicorn", "myapp:app", f"--bind=fd://{fd}", flag, pass_fds=[fd])
        assert client.get(client.base_url.join("/jobsite")).text == "home"
        response = client.get(client.base_url.join("/jobs?range=day"), follow_redirects=True)
        assert (response.url.path, "24 hours ago" in response.text) == ("/jobs/", True)
        assert client.get("", auth=None).status_code == 401
        assert client.post("api/queues/mail/limits", content=iter([b'{"rate": 1}'])).status_code == 411
        job = client.post("api/jobs", json={"task": "shout", "args": ["é" * 100_000]}).json()["id"]
        assert ended(client, job)["result"] == "É" * 100_000
        assert 'href="../static/app.css' in client.get(f"jobs/{job}").text
        client.close()
        server.terminate()
        assert server.wait(60) == 0


def test_the_node_worker(tmp_path, start):
    node, folder = program("node"), EXAMPLES / "node-worker"
    with listening() as (fd, client):
        variables = {"QUEUE_PASSWORD": "sesame", "QUEUE_API": f"{client.base_url}api", "HEARTBEAT_SECONDS": "0.1"}
        variables["INPROC_QUEUE_URL"] = str(tmp_path / "queue.db")
        command = (sys.executable, "-m", "uvicorn", "app:app", f"--fd={fd}", "--no-access-log")
        server = start(*command, cwd=folder, variables=variables, pass_fds=[fd])

        def enqueue(task, *args, **more):
            return client.post("api/jobs", json={"task": task, "args": args, **more}).raise_for_status().json()["id"]

        parts = [enqueue("text.count_words", text) for text in ("one two", "three four five")]
        total, bad = enqueue("app.add_up", after=parts), enqueue("text.count_words", 5)
        long = enqueue("text.count_words", "x", kwargs={"pause": 600})
        worker = start(node, "worker.mjs", cwd=folder, variables=variables)
        assert ended(client, total)["result"] == 5
        failed = ended(client, bad)
        assert (failed["error"], failed["attempts"]) == ("TypeError: text must be a string", 2)
        assert "worker.mjs" in failed["history"][0]["traceback"]
        wait_until(lambda: client.get(f"api/jobs/{long}").json()["progress"])
        assert f"pid {worker.pid}" in client.get("processes").text
        client.post(f"api/jobs/{long}/cancel")
        assert ended(client, long)["state"] == "cancelled"
        worker.terminate()
        assert worker.wait(60) == 0
        assert "remote" not in {process["mode"] for process in client.get("api/processes").json()}
        server.terminate()
        server.wait(60)  # With the client's connection still open, as a browser's would be.


def test_the_demo(tmp_path, start):
    demo = start(sys.executable, EXAMPLES / "demo/run.py", "--port=0", stdout=subprocess.PIPE, start_new_session=True)
    output = ""
    while "Ctrl-C" not in output:
        output += demo.stdout.readline() or pytest.fail(f"the demo ended:\n{output}")
    assert output.count(" succeeded") == 9
    assert re.search(r"order=2\) +will be retried.*order=2\) +succeeded on attempt 2", output, re.DOTALL)
    with httpx.Client(base_url=re.search(r"http://\S+/jobs/", output)[0], timeout=60, trust_env=False) as client:
        assert "Throughput" in client.get("").text
        wait_until(lambda: client.get("api/overview").json()["counts"]["succeeded"] > 9)
        os.killpg(demo.pid, signal.SIGINT)
        assert (demo.communicate(timeout=60)[0].strip(), demo.returncode) == ("Stopping.", 0)
    assert survivors(tmp_path) == []
