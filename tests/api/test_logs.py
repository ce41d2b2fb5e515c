import pytest

APP = """
import logging, logging.config
from inproc_queue import JobFailed, JobQueue
{setup}
jobs = JobQueue()

@jobs.task(retries=1, backoff=0)
def charge(card):
    raise ValueError("declined \\x1b[2J")

with jobs.running(threads=3):
    job = charge.enqueue("4111-1111")
    try:
        job.wait(60)
    except JobFailed:
        print(job.id)
"""


@pytest.mark.parametrize(
    "setup",
    ["", "logging.basicConfig()", "logging.config.dictConfig({'version': 1})"],
    ids=["no logging", "basicConfig", "dictConfig"],
)
def test_the_start_and_every_failure_are_logged_once(script, tmp_path, setup):
    done = script(APP.format(setup=setup))
    job, log = done.stdout.strip(), done.stderr
    assert log.count(f"Created the queue's database at {tmp_path / 'inproc-queue.db'}") == 1
    (start,) = [line for line in log.splitlines() if "started in async mode" in line]
    assert "3 threads" in start and str(tmp_path / "inproc-queue.db") in start
    assert log.count(f"Job {job} (script.charge) failed on attempt 1, and is retried") == 1
    assert log.count(f"Job {job} (script.charge) failed on attempt 2\nTraceback") == 1
    assert log.count("ValueError: declined") == 2
    assert "4111-1111" not in log
    assert "basicConfig" in setup or "\x1b" not in log


def test_the_app_can_turn_the_log_down(script):
    log = script(APP.format(setup="logging.getLogger('inproc_queue').setLevel('ERROR')")).stderr
    assert "attempt 2" in log and "attempt 1" not in log and "started" not in log
