"""Who takes over a job, and when. Tests of what must not happen let leases pass by waiting for a delayed job."""

import os
import signal

from inproc_queue.health import registry
from tests.postgres.hosts import LEASE
from tests.support.waiting import reach, wait_until


def test_a_peer_on_the_same_host_does_not_wait_for_the_lease(app, start, mark):
    first = start("a", LEASE=3600)
    job = app.hold.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    second = start("a", LEASE=3600)
    mark.release(2)
    first.kill()
    assert job.wait(20) == 2
    assert mark.pids == [first.pid, second.pid]
    assert [attempt.outcome for attempt in job.errors] == ["crashed"]


def test_a_dead_host_loses_its_jobs_when_its_lease_ends(app, start, mark, sql):
    first = start("a", LEASE=LEASE)
    job = app.hold.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    second = start("b", LEASE=LEASE)
    mark.release(2)
    first.kill()
    [renewed] = sql(f"SELECT seen_at FROM ipq_processes WHERE role = 'worker' AND pid = {first.pid}")
    assert job.wait(60) == 2
    assert job.started_at.timestamp() >= renewed + LEASE
    assert mark.pids == [first.pid, second.pid]
    wait_until(lambda: {process.pid for process in registry(app.jobs)} == {second.pid})


def test_a_frozen_host_loses_its_job_and_its_late_writes_are_refused(app, start, mark):
    first = start("a", "--threads", "1", LEASE=LEASE)
    job = app.hold_then_step.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    start("b", "--threads", "1", LEASE=LEASE)
    first.signal(signal.SIGSTOP)
    wait_until(lambda: len(mark.pids) == 2, 60)
    mark.release(1)
    first.signal(signal.SIGCONT)

    # The only free slot is the thawed host's, once it has dealt with its lost run.
    assert app.whoami.enqueue().wait(20) == first.pid
    assert mark.has("refused")
    assert (job.refresh().state, job.progress, job.logs()) == ("running", None, [])
    mark.release(2)
    assert job.wait(20) == 2
    assert [line.message for line in job.logs()] == ["attempt 2"]


def test_a_host_that_is_cut_off_loses_its_job_and_its_outcome_is_refused(app, start, network, postgres_url, mark):
    first = start("a", "--threads", "1", url=network.url(postgres_url), LEASE=LEASE)
    job = app.hold.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    start("b", "--threads", "1", LEASE=LEASE)
    network.down = True
    wait_until(lambda: len(mark.pids) == 2, 60)
    mark.release(1)
    wait_until(lambda: mark.has("ended"))
    network.down = False

    assert app.whoami.enqueue().wait(30) == first.pid
    assert job.refresh().state == "running"
    mark.release(2)
    assert job.wait(20) == 2


def test_a_job_that_holds_the_gil_for_five_leases_runs_once(app, start, mark):
    start("a", mode="fork", LEASE=LEASE)
    os.mkfifo(f"{mark.path}.pipe")
    job = app.hog.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    start("b", LEASE=LEASE)
    app.echo.using(delay=5 * LEASE).enqueue().wait(60)
    with open(f"{mark.path}.pipe", "w") as pipe:
        pipe.write(".")
    assert reach(job, "succeeded").attempts == 1
    assert len(mark.pids) == 1


def test_a_frozen_process_keeps_its_jobs_while_a_peer_on_its_host_vouches_for_it(app, start, mark):
    first = start("a", LEASE=LEASE)
    job = app.hold.enqueue(mark.path)
    wait_until(lambda: mark.pids)
    start("a", LEASE=LEASE)
    start("b", LEASE=LEASE)
    first.signal(signal.SIGSTOP)
    app.echo.using(delay=1.5 * LEASE).enqueue().wait(60)
    first.signal(signal.SIGCONT)
    mark.release()
    assert job.wait(20) == 1
