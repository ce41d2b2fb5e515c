"""The master's signals: reloads, upgrades and scaling."""

import os
import signal

import psutil

from tests.support.servers import PATIENCE, is_alive


def test_hup_runs_new_code_and_loses_nothing(site, mode):
    job, old = site.gunicorn("--workers=2", mode=mode).hold()
    site.change_code()
    site.signal(signal.SIGHUP)
    site.draining(old)
    site.until(lambda: site.jobs.remote("who").enqueue().wait(timeout=PATIENCE)["version"] == "newer")
    assert site.finish(job) == []
    assert job.wait()["version"] == "old"
    site.until(lambda: not is_alive(old))
    site.supervisor()
    assert site.run("who")["version"] == "newer"


def test_the_users_hooks_run_above_and_below_the_line_across_hup(site):
    hook = "def {name}({parameters}):\n    import shop; shop.note({name!r})\n"
    site.gunicorn(
        above=hook.format(name="post_fork", parameters="server, worker"),
        below=hook.format(name="post_worker_init", parameters="worker"),
    )
    first = site.run("who")["pid"]
    site.signal(signal.SIGHUP)
    second = site.supervisor(other_than=first)
    assert site.noted("post_fork") == site.noted("post_worker_init") == [first, second]


def test_hup_without_the_line_stops_the_queue(site):
    supervisor = site.gunicorn(mode="fork").supervisor()
    site.write("gunicorn.conf.py", "control_socket_disable = True")
    site.signal(signal.SIGHUP)
    site.until(lambda: not is_alive(supervisor))
    site.until(lambda: set(site.pids()) == {site.master, site.ask()})
    assert site.registered() == []


def test_hup_keeps_a_line_whose_module_is_not_run_again(site):
    site.write("shared.py", "from inproc_queue.integrations.gunicorn import install; install('shop:jobs')")
    site.write("own.py", "import sys; sys.path.append('.'); import shared; control_socket_disable = True")
    first = site.gunicorn("--config=own.py").supervisor()
    site.signal(signal.SIGHUP)
    assert site.supervisor(other_than=first) == site.run("who")["pid"]


def test_usr2_upgrades_a_daemon(site, mode):
    site.gunicorn("--daemon", "--pid=master.pid", "--error-logfile=error.log", mode=mode, wait=False)

    def pid_in(name):
        return int(site.until(lambda: (site.folder / name).exists() and site.read(name)))

    site.master = pid_in("master.pid")
    job, old = site.ready().hold()
    site.change_code()
    site.signal(signal.SIGUSR2)
    successor = pid_in("master.pid.2")
    site.logged("inproc-queue started", 2, "error.log")
    site.signal(signal.SIGTERM)
    site.draining(old)
    assert site.run("who")["version"] == "newer"
    assert site.finish(job) == []
    site.until(lambda: not is_alive(site.master))
    failed = site.put("fail")
    site.logged(failed.id, file="error.log")
    os.kill(successor, signal.SIGTERM)
    site.ended()
    assert site.registered() == []


def test_ttin_and_ttou_lose_nothing(site, mode):
    job, pid = site.gunicorn(mode=mode).hold()
    oldest, supervisor = site.get()["pid"], site.supervisor()
    site.signal(signal.SIGTTIN)
    site.until(lambda: len(list(site.jobs.database.run_folder().glob("*.member"))) == 2)
    site.signal(signal.SIGTTOU)
    site.draining(pid) if mode == "async" else site.until(lambda: not is_alive(oldest))
    assert site.run("who")["pid"] != oldest
    assert site.finish(job) == []
    site.until(lambda: not is_alive(oldest))
    assert (site.supervisor(other_than=oldest) == supervisor) == (mode == "fork")


def test_reload_runs_new_code_and_waits_out_a_syntax_error(site, mode):
    job, old = site.gunicorn("--reload", "--reload-engine=poll", mode=mode).hold()

    def touched_until_draining():  # The reloader misses a change that comes before its first look.
        os.utime(site.folder / "settings.py")
        return any(row.draining for row in site.registered("worker") if row.pid == old)

    site.write("settings.py", "def (")
    site.until(touched_until_draining)
    assert site.finish(job) == []
    site.logged("SyntaxError")
    site.keep_changing_code(lambda: site.log.count("Worker reloading") >= 2)
    assert site.jobs.remote("who").enqueue().wait(timeout=PATIENCE)["version"] == "newer"


def test_a_supervisor_that_starts_after_a_log_rotation_writes_to_the_new_file(site):
    supervisor = site.gunicorn("--error-logfile=error.log", mode="fork").supervisor()
    web = psutil.Process(site.get()["pid"])
    (site.folder / "error.log").rename(site.folder / "error.old")
    site.signal(signal.SIGUSR1)
    site.until(lambda: any(file.path.endswith("error.log") for file in web.open_files()))
    os.kill(supervisor, signal.SIGKILL)
    site.logged("inproc-queue started", file="error.log")
