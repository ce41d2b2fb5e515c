"""TERM, INT and QUIT."""

import os
import signal

import pytest

from tests.processes.harness import PATIENCE, outcomes
from tests.support.waiting import reach, wait_until


def test_term_five_times_lets_jobs_finish(any_site):
    site = any_site
    held = [site.enqueue("hold", "a"), site.enqueue("ahold", "b")]
    process = site.run()
    site.started("a"), site.started("b")
    for _ in range(5):
        process.terminate()
        site.await_roles("worker", "draining")
    late = site.enqueue("echo", "late")
    site.open()
    assert process.wait(PATIENCE) == 0
    assert [(job.refresh().state, job.attempts) for job in held] == [("succeeded", 1)] * 2
    assert (late.refresh().state, late.attempts) == ("ready", 0)
    site.assert_nothing_is_left()
    assert "ERROR" not in site.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "systemd"])
def test_a_signal_to_the_whole_group_drains(site, number):
    job = site.enqueue("hold", "a")
    process = site.run()
    site.started("a")
    os.killpg(process.pid, number)
    site.await_roles("worker", "draining")
    site.open()
    assert process.wait(PATIENCE) == 0
    assert (job.refresh().state, job.attempts) == ("succeeded", 1)
    site.assert_nothing_is_left()


@pytest.mark.parametrize(("number", "timeout"), [(signal.SIGTERM, 0.1), (signal.SIGQUIT, 600)], ids=["term", "quit"])
def test_a_job_that_is_cut_off_runs_again_free_of_charge(site, number, timeout):
    held = {task: site.enqueue(task, task) for task in ("hold", "ahold", "hold_in_pool")}
    once = site.enqueue("hold_once", "hold_once")
    process = site.run("--shutdown-timeout", timeout)
    (first,) = {site.started(key) for key in (*held, "hold_once")}
    site.run()
    site.await_roles("worker", count=2)
    process.send_signal(number)
    site.started("hold", count=2)
    assert process.wait(PATIENCE) == 0
    site.open()
    for job in held.values():
        assert job.wait(PATIENCE) != first
        assert (outcomes(job), job.row.crashes) == (["interrupted"], 0)
    assert outcomes(reach(once, "failed")) == ["interrupted"]
    assert first not in site.pids("end") and site.pids("overlap") == []


def test_quit_cuts_a_drain_short(site):
    site.enqueue("hold", "a")
    process = site.run("--shutdown-timeout", 600)
    site.started("a")
    process.terminate()
    site.await_roles("worker", "draining")
    site.stop(process, signal.SIGQUIT)


def test_term_then_kill_is_never_a_crash(site):
    job = site.enqueue("hold", "a")
    deploys = 6  # More than the crashes that fail a job.
    for deploy in range(1, deploys + 1):
        process = site.run()
        site.started("a", count=deploy)
        process.terminate()
        site.await_roles("worker", "draining")
        os.killpg(process.pid, signal.SIGKILL)
    site.open()
    site.run()
    job.wait(PATIENCE)
    assert outcomes(job) == ["interrupted"] * deploys


def test_a_worker_whose_gil_is_held_is_stopped_without_a_crash(forked):
    job = forked.enqueue("hog", "a")
    process = forked.run("--shutdown-timeout", 0.1)
    forked.hold_gil("a")
    forked.stop(process)
    assert (outcomes(job), job.state) == (["interrupted"], "ready")
    assert forked.pids("dispatcher_stop")
    forked.release_gil()
    forked.assert_nothing_is_left()


def test_the_previous_signal_handlers_are_restored(site):
    script = f"""
import os, signal
from inproc_queue.options import resolve
from inproc_queue.runtime import standalone
from tests.processes.app import jobs

numbers = signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD
signal.signal(signal.SIGTERM, print)
before = list(map(signal.getsignal, numbers))
jobs.on("supervisor_start")(lambda: os.kill(os.getpid(), signal.SIGTERM))
standalone.run(jobs, resolve({{"mode": "{site.mode}"}}))
assert list(map(signal.getsignal, numbers)) == before
assert signal.set_wakeup_fd(-1) == -1 and not signal.pthread_sigmask(signal.SIG_BLOCK, [])
"""
    assert site.spawn("-c", script).wait(PATIENCE) == 0


def test_a_process_that_a_job_forks_dies_of_term(site):
    job = site.enqueue("fork_and_terminate")
    site.run()
    assert (job.wait(PATIENCE), job.attempts) == (-signal.SIGTERM, 1)


def test_the_pidfile_belongs_to_one_supervisor(site):
    pidfile = site.folder / "queue.pid"
    pidfile.write_text("1\n")  # As a killed supervisor leaves it.
    process = site.run("--pidfile", pidfile)
    site.await_roles("worker")
    status, output = site.command("run", "--pidfile", pidfile)
    assert status == 1 and "still running" in output
    assert pidfile.read_text() == f"{process.pid}\n"
    site.stop(process)
    assert list(site.folder.glob("queue.pid*")) == []


def test_a_pidfile_that_cannot_be_written_stops_the_boot(forked):
    status, output = forked.command("run", "--pidfile", "missing/queue.pid")
    assert status == 1 and "cannot write the pidfile" in output and "Traceback" not in output


def test_hooks_fire_once_each_in_their_own_process(site):
    process = site.run()
    for role in ("worker", "dispatcher", "scheduler", "supervisor"):
        (registered,) = site.await_roles(role)
        assert site.pids(f"{role}_start") == [registered.pid]
    site.stop(process)
    events = [event for event, _, _ in site.events()]
    assert (events[0], events[-1]) == ("supervisor_start", "supervisor_stop")
    for role in ("worker", "dispatcher", "scheduler", "supervisor"):
        assert site.pids(f"{role}_stop") == site.pids(f"{role}_start")
    forks = [process.pid] * (2 if site.mode == "fork" else 0)
    assert site.pids("before_fork") == site.pids("threads", "1") == forks


def test_reload_runs_new_code_and_survives_a_typo(forked):
    source = "from inproc_queue import JobQueue\njobs = JobQueue()\njobs.task(lambda: {}, name='version')\n"
    module = forked.folder / "edited.py"
    module.write_text(source.format("1"))
    process = forked.run("--reload", "--threads", 3, target="edited:jobs")
    assert forked.enqueue("version").wait(PATIENCE) == 1
    module.write_text(source.format("(("))
    wait_until(lambda: "SyntaxError" in forked.log, PATIENCE)
    job = forked.enqueue("version")
    module.write_text(source.format("333"))
    assert job.wait(PATIENCE) == 333
    assert forked.log.count("3 threads") >= 2
    forked.stop(process)
    forked.assert_nothing_is_left()


def test_a_locked_database_does_not_keep_it_from_stopping(site):
    job = site.enqueue("hold", "a")
    process = site.run("--shutdown-timeout", 0, env={"DATABASE_TIMEOUT": "0.3"})
    site.started("a")
    site.jobs.database.transact(lambda tx: site.stop(process))
    site.open()
    site.run()
    job.wait(PATIENCE)


def test_a_supervisor_that_its_server_dismisses_waits_only_once_for_a_hung_database(forked):
    script = """
from inproc_queue.errors import StorageError
from inproc_queue.options import resolve
from inproc_queue.runtime import standalone
from tests.processes.app import is_open, jobs, note

def counted(*arguments, run=jobs.database._lend):
    try:
        return run(*arguments)
    except StorageError:
        note("waited")
        raise

def count_waits():
    jobs.database._lend = counted

standalone.run(jobs, resolve({"mode": "fork"}), should_stop=lambda: is_open("stop"), on_drain=count_waits)
"""
    process = forked.spawn("-c", script, env={"DATABASE_TIMEOUT": "0.5"})
    for role in ("supervisor", "worker", "dispatcher"):
        forked.await_roles(role)
    assert forked.jobs.database.transact(lambda tx: forked.open("stop") or process.wait(PATIENCE)) == 0
    assert forked.pids("waited") == [process.pid]
