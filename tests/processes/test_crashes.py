"""Processes that die, and processes that only seem to have."""

import os
import signal

from tests.processes.harness import PATIENCE, is_gone, outcomes
from tests.support.waiting import reach, wait_until


def keep_running(site, condition, *flags):
    """Do what systemd would: start it again whenever it dies."""
    process = site.run(*flags)

    def tend():
        nonlocal process
        if process.poll() is not None:
            process = site.run(*flags)
        return condition()

    wait_until(tend, 100, site.jobs.counts)


def test_a_killed_job_runs_again_and_spends_no_retry(any_site):
    site = any_site
    held = [site.enqueue("hold", "thread"), site.enqueue("ahold", "coroutine")]  # Neither has any retries.
    process = site.run()
    first = site.started("thread")
    site.started("coroutine")
    wait_until(lambda: len(site.roles()) == 4, PATIENCE)  # One killed as it registers leaves a file for an hour.
    os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: is_gone(first))
    site.open()
    process = site.run()
    for job in held:
        assert job.wait(PATIENCE) != first
        assert (job.attempts, outcomes(job)) == (2, ["crashed"])
        assert f":{first}:" in job.errors[0].worker
    site.stop(process)
    site.assert_nothing_is_left()


def test_jobs_are_recovered_while_every_slot_is_busy(site):
    site.enqueue("hold", "busy")
    site.run("--threads", 1)
    site.started("busy")
    victim = site.enqueue("hold", "victim")
    other = site.run()
    site.started("victim")
    os.killpg(other.pid, signal.SIGKILL)
    reach(victim, "ready")
    site.open()
    assert victim.wait(PATIENCE) == site.started("busy")


def test_a_job_that_kills_its_process_fails_alone(site):
    with site.jobs.transaction():
        healthy = [site.enqueue("nap", 0.5) for _ in range(3)]
        killer = site.enqueue("killer", "k", 0.05)
    keep_running(site, lambda: killer.refresh().finished and all(job.refresh().finished for job in healthy))
    assert (killer.state, outcomes(killer)) == ("failed", ["crashed"] * 5)
    assert "died 5 times" in killer.error
    assert [job.state for job in healthy] == ["succeeded"] * 3
    assert len(site.pids("start", "k")) == 5
    site.await_event("failed", "killer")


def test_a_healthy_job_survives_a_stream_of_killers(forked):
    with forked.jobs.transaction():
        healthy = forked.enqueue("nap", 1.0)
        for number in range(6):
            forked.enqueue("killer", f"k{number}", 0.02)
    forked.run("--threads", 2)
    assert reach(healthy, "succeeded", "failed", timeout=PATIENCE).state == "succeeded"


def test_jobs_claimed_ahead_of_a_killer_do_not_fail(any_forked):
    site = any_forked
    batch = site.jobs.remote("quick").enqueue_many([(number == 700,) for number in range(1000)])
    site.run("--threads", 2)
    site.await_count("failed", 1)
    site.await_count("succeeded", 999)
    assert outcomes(batch[700]) == ["crashed"] * 5


def test_on_crash_fail_runs_at_most_once(any_site):
    site = any_site
    job = site.enqueue("hold_once", "a")
    process = site.run()
    site.started("a")
    os.killpg(process.pid, signal.SIGKILL)
    site.run()
    assert outcomes(reach(job, "failed")) == ["crashed"]
    assert len(site.pids("start", "a")) == 1
    site.open()
    assert job.retry()
    job.wait(PATIENCE)


def outlive_five_leases(site, job):
    """Watch a second process, whose leases last a moment, report for that long without taking the job."""
    site.run("--queues", "default,other", env={"LEASE": "0.3"})
    (peer,) = wait_until(lambda: [one for one in site.roles("worker") if "other" in one.queues], PATIENCE)
    wait_until(lambda: any(one.id == peer.id and one.progress_at > peer.progress_at + 1.5 for one in site.roles()))
    assert (job.refresh().state, job.attempts) == ("running", 1)


def test_a_stopped_process_keeps_its_jobs(any_site):
    site = any_site
    job = site.enqueue("hold", "a")
    process = site.run()
    pid = site.started("a")
    site.jobs.database.transact(lambda tx: os.killpg(process.pid, signal.SIGSTOP))  # So that it holds no lock.
    outlive_five_leases(site, job)
    os.killpg(process.pid, signal.SIGCONT)
    site.open()
    assert (job.wait(PATIENCE), outcomes(job)) == (pid, [])


def test_a_job_that_holds_the_gil_keeps_its_claim(site):
    job = site.enqueue("hog", "a")
    site.run()
    site.hold_gil("a")
    outlive_five_leases(site, job)
    site.release_gil()
    assert (job.wait(PATIENCE), outcomes(job)) == (site.started("a"), [])


def test_a_failing_job_does_not_harm_those_enqueued_with_it(site):
    with site.jobs.transaction():
        first, *others = site.enqueue("broken"), site.enqueue("echo", "a"), site.enqueue("echo", "b")
    site.run("--threads", 1)
    assert [reach(job, "succeeded").attempts for job in others] == [1, 1]
    reach(first, "failed")


def test_each_role_outlives_its_own_faults(site):
    roles = ("worker", "dispatcher", "scheduler")
    held = site.enqueue("hold", "a")
    process = site.run(env={"FAULTY": "1", "TICK": "1"})
    pid = site.started("a")
    for role in roles:
        (site.folder / f"break-{role}").touch()
    delayed = site.enqueue("echo", "b", delay=0.1)
    for role in roles:
        site.await_event("broke", role, count=2)
    site.open()
    site.await_event("end", "a")
    ticks = site.jobs.counts(task="tick")["succeeded"] + site.jobs.counts(task="tick")["ready"]
    for role in roles:
        (site.folder / f"break-{role}").unlink()
    assert (held.wait(PATIENCE), held.attempts) == (pid, 1)
    delayed.wait(PATIENCE)
    site.await_event("tick", count=ticks + 2)
    site.stop(process)
    site.assert_nothing_is_left()
    assert all(f"RuntimeError: a fault in the {role}" in site.log for role in roles)
