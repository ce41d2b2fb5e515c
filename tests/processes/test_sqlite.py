"""One file, many processes, and a disk that fills up."""

import os
import resource
import signal
import sqlite3
import subprocess
from contextlib import closing

import psutil
import pytest

from inproc_queue import StorageError
from tests.processes.harness import PATIENCE, Site, outcomes
from tests.support.waiting import wait_until

ENQUEUE_AND_WORK = """
import sys, time
from tests.processes.app import echo, jobs

print(flush=True)
sys.stdin.read()
with jobs.running(threads=2):
    for number in range(500):
        echo.enqueue(f"{sys.argv[1]}-{number}")
    while jobs.counts()["succeeded"] < 4000:
        time.sleep(0.1)
"""


def integrity(site):
    return site.jobs.database.read(lambda session: session.run("PRAGMA integrity_check")[1])


def test_eight_processes_open_one_new_file_at_once(threaded):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [threaded.spawn("-c", ENQUEUE_AND_WORK, number, **pipes) for number in range(8)]
    for process in processes:
        with process.stdout:
            process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait(100) for process in processes] == [0] * 8
    keys = [key for event, key, _ in threaded.events() if event == "start"]
    assert len(keys) == len(set(keys)) == 4000
    assert "ERROR" not in threaded.log and threaded.log.count("Created the queue's database") == 1
    assert integrity(threaded) == "ok"


def test_jobs_enqueued_before_the_fork_are_kept(forked):
    (forked.folder / "eager.py").write_text(
        "from tests.processes.app import echo, jobs\n"
        "echo.enqueue('import')\n"
        "jobs.on('worker_start')(lambda: [echo.enqueue(n) for n in range(50)])\n"
    )
    process = forked.run("--processes", 2, target="eager:jobs")
    forked.await_event("start", count=101)
    forked.stop(process)
    assert (forked.jobs.counts()["succeeded"], integrity(forked)) == (101, "ok")


def test_work_resumes_after_a_frozen_process_lets_go_of_the_lock(site):
    job = site.enqueue("hold", "a")
    process = site.run(env={"DATABASE_TIMEOUT": "0.1"})
    site.started("a")

    def hold_the_lock(tx):
        site.open()
        wait_until(lambda: "The worker is waiting for its database: another connection" in site.log, PATIENCE)

    site.jobs.database.transact(hold_the_lock)
    job.wait(PATIENCE)
    assert (job.attempts, process.poll()) == (1, None)


FILL_THE_DISK = """
import resource, signal
from inproc_queue import StorageError
from tests.processes.app import echo

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
echo.using(delay=3600).enqueue("opens the file")
resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
try:
    echo.enqueue("refused")
except StorageError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
echo.enqueue("accepted")
"""


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_work_resumes_unaided_after_a_full_disk(site):
    """A limit on the size of files, unlike a small filesystem, needs no privilege."""
    job = site.enqueue("hold_quietly", "a")
    process = site.run(stderr=subprocess.PIPE, text=True)  # A log file could not grow either.
    site.started("a")
    wait_until(lambda: len(site.roles()) == 4, PATIENCE)

    def limit_files(size):
        for one in (supervisor := psutil.Process(process.pid), *supervisor.children()):
            one.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit_files(1)
    site.open()
    assert any("The worker is waiting for its database" in line for line in process.stderr)
    client = site.spawn("-c", FILL_THE_DISK, stdout=subprocess.PIPE, text=True)
    assert site.url in client.communicate(timeout=PATIENCE)[0] and client.returncode == 0
    limit_files(resource.RLIM_INFINITY)
    job.wait(PATIENCE)
    site.started("accepted")
    assert (job.attempts, outcomes(job), site.pids("start", "refused")) == (1, [], [])
    os.kill(process.pid, signal.SIGTERM)
    process.communicate(timeout=PATIENCE)
    assert (process.returncode, integrity(site)) == (0, "ok")


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("mode", ["fork", "async"])
def test_a_crash_and_a_restart_on_a_full_disk_lose_nothing(tmp_path, small_disk, mode):
    with Site(tmp_path, str(small_disk / "queue.db"), mode) as site:
        accepted = [site.enqueue("hold", "a")]
        process = site.run("--threads", 1)
        site.started("a")
        wait_until(lambda: len(site.roles()) == 4, PATIENCE)
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(8 << 20))
        with pytest.raises(StorageError, match="is full"):
            while True:
                accepted.append(site.enqueue("echo", "b"))
        os.killpg(process.pid, signal.SIGKILL)
        process = site.run()
        wait_until(lambda: "The worker is waiting for its database" in site.log, PATIENCE)
        assert site.command("health")[0] == 1
        (small_disk / "filler").unlink()
        site.open()
        site.await_count("succeeded", len(accepted))
        site.stop(process)
        site.assert_nothing_is_left()
        assert (sum(site.jobs.counts().values()), integrity(site)) == (len(accepted), "ok")


def test_a_backup_taken_in_mid_job_can_be_restored(forked):
    job = forked.enqueue("hold", "a")
    forked.run()
    forked.started("a")
    (restored := forked.folder / "restored").mkdir()
    with closing(sqlite3.connect(forked.url)) as database:
        database.execute("VACUUM INTO ?", [str(restored / "queue.db")])
    with Site(restored, str(restored / "queue.db")) as site:
        site.open()
        site.run(env={"LEASE": "1.5"})
        assert site.jobs.get(job.id).wait(PATIENCE) == site.started("a")
