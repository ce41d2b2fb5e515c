"""Two writers, two readers and one listener to a process, and none of them crosses a fork."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.postgres.app import App
from tests.support.waiting import wait_until

OURS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'inproc-queue'"

FORKING = """
import os, sys, psutil
from tests.postgres.app import App

def sockets():
    return {link.laddr.port for link in psutil.Process().net_connections("tcp")}

app = App(sys.argv[1])
with app.jobs.running():
    app.echo.enqueue().wait(20)
    for _ in range(5):
        if os.fork() == 0:
            inherited = sockets()
            app.echo.enqueue("child")
            app.jobs.close()
            os._exit(len(inherited))
        assert os.wait()[1] == 0, "the child inherited a connection"
        assert app.echo.enqueue("parent").wait(20) == "parent"
assert sum(app.jobs.counts().values()) == 11
"""


def ports(pid, cluster):
    links = psutil.Process(pid).net_connections("tcp")
    return {link.laddr.port for link in links if link.raddr and link.raddr.port == cluster.port}


def test_many_threads_share_five_connections(app, sql):
    seen = set()

    def use(number):
        assert app.echo.using(dedupe=str(number) if number % 2 else None).enqueue(number).wait(60) == number

    with app.jobs.running(threads=32), ThreadPoolExecutor(32) as threads:
        for _ in range(3):
            list(threads.map(use, range(32)))
            seen.update(sql(f"SELECT pid {OURS}"))
    assert 3 <= len(seen) <= 5


def test_a_process_that_only_enqueues_does_not_listen_and_close_ends_all(app, sql):
    app.echo.enqueue().refresh()
    assert len(sql(f"SELECT pid {OURS}")) == 2
    app.jobs.close()
    wait_until(lambda: not sql(f"SELECT pid {OURS}"))
    app.echo.enqueue()


def test_forked_children_have_connections_of_their_own(app, start, cluster):
    server = start("a", "--processes", "2", mode="fork")
    for job in app.whoami.enqueue_many([(0.01,)] * 50):
        job.wait(20)
    held = [ports(process.pid, cluster) for process in server.processes]
    assert all(len(own) <= 5 for own in held)
    assert sum(map(len, held)) == len(set().union(*held))


def test_a_fork_beside_a_running_worker_inherits_no_connection(postgres_url, tmp_path, pytestconfig):
    done = subprocess.run(
        [sys.executable, "-c", FORKING, postgres_url],
        cwd=pytestconfig.rootpath,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_an_idle_connection_that_the_server_closed_costs_no_error(app, sql):
    app.echo.enqueue().refresh()
    sql(f"SELECT pg_terminate_backend(pid, 20000) {OURS}")
    assert app.echo.enqueue().refresh().state == "ready"


def test_queues_in_two_schemas_are_separate(app, sql, postgres_url):
    sql("CREATE SCHEMA other")
    other = App(f"{postgres_url}?options=-csearch_path%3Dother")
    job = other.echo.enqueue()
    assert app.jobs.get(job.id) is None
    assert sql("SELECT id FROM other.ipq_jobs") == [job.id]
    other.jobs.close()


def test_first_use_from_many_connections_at_once(postgres_url):
    apps = [App(postgres_url) for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda app: app.echo.enqueue(), apps))
    assert apps[0].jobs.counts()["ready"] == 8
    for app in apps:
        app.jobs.close()
