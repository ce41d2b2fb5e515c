"""What a new user gets wrong, in real processes."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from inproc_queue import JobQueue
from tests.support.waiting import wait_until

APP = """
import asyncio, time
from inproc_queue import JobQueue, lookout

lookout.PAUSE = 0.05
jobs = JobQueue()
ping = jobs.task(lambda: "pong", name="ping")

def looked():
    while not jobs.lookout.is_idle:
        time.sleep(0.01)

def wsgi(environ, start_response):
    ping.enqueue()
    looked()
    start_response("200 OK", [])
    return []
"""
RUN = ("-m", "inproc_queue", "run", "myapp:jobs")


@pytest.fixture
def home(tmp_path):
    folder = tmp_path.resolve() / "home"
    folder.mkdir()
    (folder / "myapp.py").write_text(APP)
    return folder


@pytest.fixture
def python(home):
    def python(*arguments, cwd=home, **variables):
        environment = os.environ | {"PYTHONPATH": str(home)} | variables
        line = [sys.executable, *arguments]
        return subprocess.run(line, cwd=cwd, env=environment, capture_output=True, text=True, timeout=60)

    return python


@pytest.fixture
def script(python):
    def script(code):
        done = python("-c", f"from myapp import *\n{code}")
        assert done.returncode == 0, done.stderr
        return done.stderr

    return script


@pytest.fixture
def start(home):
    """Start a process, and return its log once that has the text."""
    with ExitStack() as stack:

        def start(*arguments, until, **variables):
            log = home / "log"
            with log.open("w") as stream:
                process = subprocess.Popen(
                    [sys.executable, *arguments], cwd=home, env=os.environ | variables, stderr=stream
                )
            stack.enter_context(process)
            stack.callback(process.terminate)
            wait_until(lambda: until in log.read_text(), 60, log.read_text)
            return log

        yield start


def test_a_server_without_the_config_line_warns_once(start, home):
    log = start("-m", "gunicorn", "--bind=127.0.0.1:0", "myapp:wsgi", until="Booting worker", HOME=str(home))
    address = re.search(r"http://127.0.0.1:\d+", log.read_text())[0]
    for _ in range(3):
        httpx.get(address, timeout=60, trust_env=False).raise_for_status()
    assert log.read_text().count(f"Jobs are waiting in {home / 'inproc-queue.db'}, but no worker is running") == 1


def test_an_async_enqueue_of_a_delayed_job_warns_too(script):
    assert "no worker is running" in script("asyncio.run(ping.using(delay=60).aenqueue()); looked()")


def test_with_a_worker_elsewhere_only_what_it_leaves_is_reported(start, script):
    start(*RUN, "--mode=async", "--queues=default", until="started")
    assert script("ping.enqueue().wait(30)\nwith jobs.running(mode='off'): ping.enqueue(); looked()") == ""
    said = script("jobs.task(lambda: 1, name='new').enqueue(); ping.using(queue='mail').enqueue(); looked()")
    assert "Jobs of 'new' are waiting, but no running worker knows that task" in said
    assert "Jobs of 'ping' are waiting in queue 'mail'" in script("ping.using(queue='mail').enqueue(); looked()")


@pytest.mark.parametrize(
    "code",
    [
        "import pytest; ping.enqueue()",
        "import unittest as u; u.TextTestRunner().run(u.FunctionTestCase(ping.enqueue))",
        "import eager",
        "from inproc_queue.integrations.gunicorn import install; install('myapp:jobs'); ping.enqueue(); looked()",
        "jobs.pause('default'); ping.enqueue(); looked()",
    ],
    ids=["pytest", "unittest", "import", "boot", "paused"],
)
def test_no_false_alarm(script, home, code):
    (home / "eager.py").write_text("import myapp; myapp.ping.enqueue()")
    assert "waiting" not in script(f"{code}\nassert jobs.lookout._watch is None")


def test_a_blocking_wait_on_an_event_loop_is_named(script):
    said = script("async def view(): ping.enqueue().wait(30)\nwith jobs.running(): asyncio.run(view())")
    assert "use `await job.await_result()`" in said


@pytest.mark.parametrize("mode", ["async", "fork"])
def test_a_blocking_wait_in_an_async_task_is_named(script, home, mode):
    (home / "myapp.py").write_text(f"{APP}\n@jobs.task\nasync def nested(): ping.enqueue().wait(30)")
    said = script(f"with jobs.running(mode={mode!r}): nested.enqueue().wait(30)")
    assert "use `await job.await_result()`" in said


@pytest.mark.parametrize("url", ["", "sqlite:///inproc-queue.db"])
def test_run_from_another_folder_makes_no_second_database(python, script, home, url):
    script("ping.enqueue()")
    (other := home.with_name("other")).mkdir()
    done = python(*RUN, cwd=other, INPROC_QUEUE_URL=url)
    assert done.returncode == 1
    assert f"at {other / 'inproc-queue.db'}, but the app has one at {home / 'inproc-queue.db'}" in done.stderr
    assert f"Run this from {home}" in done.stderr
    assert list(other.iterdir()) == []


def test_another_database_can_be_had_on_purpose(python, script, home):
    script("ping.enqueue()")
    (other := home.with_name("other")).mkdir()
    check = ("-m", "inproc_queue", "check", "myapp:jobs")
    done = python(*check, cwd=other, INPROC_QUEUE_URL=str(other / "inproc-queue.db"))
    assert (done.returncode, done.stderr) == (0, "")
    python("-c", "import myapp; myapp.ping.enqueue()", cwd=other)
    done = python(*check, cwd=other)
    assert done.returncode == 0
    assert f"the app has another at {home / 'inproc-queue.db'}" in done.stderr


def test_run_sets_django_up_for_a_bare_queue(start, python, home):
    (home / "settings.py").write_text("INSTALLED_APPS = ['django.contrib.contenttypes']")
    (home / "myapp.py").write_text(f"import django.contrib.contenttypes.models\n{APP}")
    assert "DJANGO_SETTINGS_MODULE" in python(*RUN).stderr
    assert "No module named 'setings'" in python(*RUN, DJANGO_SETTINGS_MODULE="setings").stderr
    start(*RUN, until="started", DJANGO_SETTINGS_MODULE="settings")
    jobs = JobQueue(home / "inproc-queue.db")
    assert jobs.remote("ping").enqueue().wait(30) == "pong"
    jobs.close()


def test_other_apps_never_import_django(script):
    script("with jobs.running(): import sys; assert 'django' not in sys.modules and not jobs.hooks.wrappers")
