"""Deleting lock files, as a cleaner of temporary directories does, neither repeats a job nor adds a leader."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from inproc_queue.runtime import recovery
from inproc_queue.store import processes
from tests.processes.harness import PATIENCE, outcomes

CANDIDATE = """
import sys
from pathlib import Path
from inproc_queue.runtime import peers

peers.RECHECK = 0
election = peers.Peers(Path(sys.argv[1]), lambda: Path(sys.argv[1]).parent.mkdir(exist_ok=True))
for line in sys.stdin:
    election.attend()
    print(election.volunteer(), flush=True)
"""


def recover_after_the_lease(site):
    site.jobs.database.clock_offset = 2 * processes.LEASE
    recovery.recover(site.jobs, trust_leases=True)
    site.jobs.database.clock_offset = 0


@pytest.mark.parametrize("is_killed", [False, True])
def test_job_is_recovered_only_if_its_process_is_dead(any_site, is_killed):
    site = any_site
    job = site.enqueue("hog", "a")
    supervisor = site.run()
    pid = site.hold_gil("a")
    if is_killed:
        os.killpg(supervisor.pid, signal.SIGKILL)
        supervisor.wait()
        site.await_roles("worker", "dead")
    shutil.rmtree(site.jobs.database.get_runtime_directory(), ignore_errors=True)
    recover_after_the_lease(site)
    if is_killed:
        assert outcomes(job) == ["crashed"]
    else:
        site.release_gil()
        assert (job.wait(PATIENCE), outcomes(job)) == (pid, [])


@pytest.fixture
def start_candidate(tmp_path):
    """Starts a process that takes part in the leader election. Calling the result runs one round in it."""
    started = []

    def start_candidate():
        command = [sys.executable, "-c", CANDIDATE, tmp_path / "run" / "server"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        started.append(process)

        def is_leader():
            print(file=process.stdin, flush=True)
            return {"True\n": True, "False\n": False}[process.stdout.readline()]

        is_leader.process = process
        return is_leader

    yield start_candidate
    for process in started:
        process.kill()
        process.communicate()


def test_standby_does_not_become_a_second_leader(start_candidate, tmp_path):
    first, second = start_candidate(), start_candidate()
    assert (first(), second()) == (True, False)
    for _ in range(2):
        shutil.rmtree(tmp_path / "run")
        assert (second(), first(), second()) == (False, True, False)
    assert not start_candidate()()
    first.process.kill()
    first.process.wait()
    assert second()


def test_leader_steps_down_for_a_process_that_started_while_its_file_was_missing(start_candidate, tmp_path):
    first, second = start_candidate(), start_candidate()
    assert (first(), second()) == (True, False)
    shutil.rmtree(tmp_path / "run")
    third = start_candidate()
    assert (third(), first(), second(), third()) == (True, False, False, True)
