"""Preloading, dropping privileges, and configurations that must not boot."""

import os
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import inproc_queue
from inproc_queue import ConfigError
from inproc_queue.integrations import gunicorn
from tests.support.postgres import unprivileged
from tests.support.servers import ASGI_WORKERS, Site

EAGER = "from shop import *\nfor _ in range(5): who.enqueue()"


def test_jobs_enqueued_at_import_under_preload_are_all_kept(site, mode):
    site.write("eager.py", EAGER)
    site.gunicorn("--preload", "--workers=2", "--max-requests=8", app="eager:wsgi", mode=mode)
    for _ in range(30):
        site.get("/put/who")
    imports = 2 if mode == "fork" else 1
    site.until(lambda: site.jobs.counts()["succeeded"] == 30 + 5 * imports)
    assert site.master not in {row.pid for row in site.registered()}
    site.process.terminate()
    site.ended()
    with closing(sqlite3.connect(site.url)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert sum(site.jobs.counts().values()) == 30 + 5 * imports


def test_eight_workers_create_one_database_and_enqueue_while_working(site):
    site.write("eager.py", "from shop import *\nfor _ in range(100): who.enqueue()")
    site.gunicorn("--workers=8", app="eager:wsgi")
    site.until(lambda: site.jobs.counts()["succeeded"] == 800)
    assert "ERROR" not in site.log


def test_importing_the_app_and_the_config_starts_nothing(site):
    site.write("line.py", "from inproc_queue.integrations.gunicorn import install; install('shop:jobs')")
    script = "import line, shop, threading; shop.with_middleware(); print(threading.active_count())"
    site.launch([sys.executable, "-c", script])
    assert (site.ended(), site.log, Path(site.url).exists()) == (0, "1\n", False)


@pytest.fixture(scope="module")
def public_python():
    """An interpreter of this version that another user may run; one in root's home is not."""
    if os.geteuid() != 0:
        pytest.skip("only root can change user")
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        try:
            subprocess.run([python, "-c", "import sqlite3"], check=True, cwd="/", **unprivileged())
        except (OSError, subprocess.CalledProcessError):
            continue
        return python
    pytest.skip("no interpreter is open to other users")


@pytest.fixture
def nobodys_site():
    folder = Path(tempfile.mkdtemp(prefix="ipq-site-"))
    shutil.chown(folder, "nobody")
    site = Site(folder)
    (folder / "ledger").chmod(0o666)
    site.environment["PYTHONPATH"] = f"{Path(inproc_queue.__file__).parents[1]}:{sysconfig.get_path('purelib')}"
    yield site
    site.close()
    shutil.rmtree(folder)


def test_jobs_run_as_the_configured_user(public_python, nobodys_site, mode):
    site, nobody = nobodys_site, unprivileged()
    site.write("eager.py", EAGER)
    flags = ["--preload", f"--user={nobody['user']}", f"--group={nobody['group']}"]
    site.gunicorn(*flags, app="eager:wsgi", python=public_python, mode=mode)
    assert site.run("who")["uid"] == nobody["user"]
    assert Path(site.url).stat().st_uid == nobody["user"]
    assert "ERROR" not in site.log


def test_a_run_folder_of_another_user_stops_the_boot(public_python, nobodys_site):
    Path(f"{nobodys_site.url}-run").mkdir(mode=0o755)
    nobodys_site.gunicorn("--user=nobody", python=public_python, wait=False)
    assert nobodys_site.ended() != 0
    assert f"must be able to write {nobodys_site.url}-run" in nobodys_site.log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"thread": 2}, "unknown run option thread; did you mean 'threads'?"),
        ({"below": "install('shopp:jobs')"}, "cannot import 'shopp'"),
        ({"below": "install('shop:job')", "mode": "fork"}, "did you mean 'jobs'?"),
        ({"below": "raw_env = ['INPROC_QUEUE_THREADS=0']"}, "INPROC_QUEUE_THREADS must be a whole number"),
        ({"app": "late:wsgi"}, "too late; put it in gunicorn.conf.py"),
    ],
)
def test_a_wrong_configuration_stops_the_boot(site, arguments, message):
    site.write("late.py", "from shop import *\nfrom inproc_queue.integrations.gunicorn import *\ninstall('shop:jobs')")
    assert site.gunicorn(wait=False, **arguments).ended() != 0
    assert message in site.log


@pytest.mark.parametrize("kind", ["sync", *ASGI_WORKERS])
def test_a_file_that_is_no_database_stops_the_boot(site, kind):
    site.write("queue.db", "a shopping list\n" * 100)
    assert site.gunicorn(kind=kind, wait=False).ended() != 0
    assert "is not a SQLite database" in site.log


def test_a_gunicorn_without_the_hook_is_refused(monkeypatch):
    monkeypatch.delattr(gunicorn.Arbiter, "setup")
    monkeypatch.setattr(gunicorn, "_for_good", {})
    with pytest.raises(ConfigError, match=r"no Arbiter\.setup"):
        gunicorn.install("shop:jobs")


def test_mode_off_only_enqueues(site):
    site.environment["INPROC_QUEUE_MODE"] = "off"
    job = site.gunicorn(mode="fork").put("who")
    site.process.terminate()
    assert site.ended() == 0
    assert job.refresh().state == "ready"
    assert "inproc-queue started" not in site.log


def test_the_config_to_copy_works(site):
    site.write("myapp.py", "from shop import jobs, wsgi as app")
    site.write("copied.py", Path(__file__).with_name("gunicorn.conf.py").read_text() + "control_socket_disable = True")
    assert site.gunicorn("--config=copied.py", app="myapp:app").run("who")
