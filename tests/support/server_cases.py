"""What must hold under every server. A subclass supplies `serve(site, *flags, **options)`."""

import itertools
import os
import signal

from tests.support.servers import PATIENCE, is_alive
from tests.support.waiting import reach


class ServerCases:
    def test_kill_and_restart_completes_the_job(self, site, mode):
        job, _ = self.serve(site, mode=mode).hold()
        site.kill()
        self.serve(site, mode=mode)
        assert site.finish(job) == ["crashed"]

    def test_term_then_kill_is_never_a_crash(self, site, mode):
        job, pid = self.serve(site, mode=mode).hold()
        for deploy in (2, 3):
            site.signal(signal.SIGTERM)
            site.draining(pid)
            site.kill()
            pid = self.serve(site, mode=mode).started(times=deploy)
        assert site.finish(job) == ["interrupted"] * 2

    def test_jobs_that_outlast_the_shutdown_run_again_free_of_charge(self, site, mode):
        self.serve(site, mode=mode, shutdown_timeout=0.2)
        (plain, _), (coroutine, _) = site.hold("a"), site.hold("b", "ahold")
        site.signal(signal.SIGTERM)
        site.ended()
        assert f"Job {plain.id} (hold) outlasted the shutdown" in site.log
        self.serve(site, mode=mode)
        assert site.finish(plain, "a") == site.finish(coroutine, "b") == ["interrupted"]

    def test_ctrl_c_lets_a_job_finish(self, site, mode):
        job, pid = self.serve(site, "--workers=2", mode=mode).hold()
        os.killpg(site.master, signal.SIGINT)
        site.draining(pid)
        assert site.finish(job) == []
        site.ended()
        assert site.registered() == []

    def test_four_workers_share_one_supervisor_and_fire_each_slot_once(self, site, mode):
        site.configure(EVERY=1)
        self.serve(site, "--workers=4", mode=mode)
        self.check_schedule(site)

    def check_schedule(self, site):
        run_folder = site.jobs.database.run_folder()
        site.until(lambda: len(list(run_folder.glob("*.member"))) == 4)
        site.until(lambda: site.jobs.counts(task="tick")["succeeded"] >= 4)
        site.supervisor()
        assert site.log.count("inproc-queue started") == len(site.registered("worker")) == 1
        made = [job.created_at.timestamp() for job in site.jobs.find(task="tick")]
        assert len(made) <= max(made) - min(made) + 2

    def test_deleted_lock_files_add_no_leader(self, site, mode):
        job, worker_pid = self.serve(site, "--workers=3", mode=mode).hold()
        leader_pid = site.supervisor()
        runtime_directory = site.jobs.database.get_runtime_directory()
        site.until(lambda: len(list(runtime_directory.glob("*.member"))) == 3)
        for path in list(runtime_directory.iterdir()):
            path.unlink(missing_ok=True)
        site.until(lambda: len(list(runtime_directory.glob("*.member"))) == 3 and any(runtime_directory.glob("*.host")))
        assert site.run("who")["pid"] == worker_pid
        assert site.finish(job) == []
        assert site.supervisor() == leader_pid
        assert site.log.count("inproc-queue started") == 1

    def test_a_killed_host_is_succeeded(self, site):
        job, host = self.serve(site, "--workers=2").hold()
        os.kill(host, signal.SIGKILL)
        assert site.started(times=2) == site.supervisor(other_than=host)
        assert site.finish(job) == ["crashed"]

    def test_a_draining_host_is_succeeded_while_its_job_runs_on(self, site):
        job, host = self.serve(site, "--workers=2").hold()
        os.kill(host, signal.SIGTERM)
        site.draining(host)
        assert site.jobs.remote("who").enqueue().wait(timeout=PATIENCE)["pid"] != host
        assert site.finish(job) == []
        assert site.noted("start", "a") == [host]

    def test_a_busy_server_recovers_the_jobs_of_another(self, site, neighbour):
        own, _ = self.serve(site, threads=1).hold()
        neighbour.url = site.url
        theirs, _ = self.serve(neighbour, threads=1).hold()
        neighbour.kill()
        reach(theirs, "ready", timeout=PATIENCE)
        assert (site.finish(own), site.finish(theirs)) == ([], ["crashed"])

    def test_fork_mode_survives_the_death_of_any_of_its_processes(self, site):
        job, worker = self.serve(site, mode="fork").hold()
        web, supervisor = site.get()["pid"], site.supervisor()
        os.kill(supervisor, signal.SIGKILL)
        site.draining(worker)
        site.supervisor(other_than=supervisor)
        assert site.run("who")["pid"] != worker
        assert site.finish(job) == []
        site.until(lambda: not is_alive(worker))
        for number in (signal.SIGTERM, signal.SIGKILL):
            os.kill(worker := site.run("who")["pid"], number)
            site.until(lambda worker=worker: not is_alive(worker))
        assert site.run("who")["pid"] != worker
        assert site.get()["pid"] == web

    def test_an_outage_at_boot_does_not_stop_the_server(self, site, mode, outage):
        cluster, site.url = outage
        self.serve(site, mode=mode).logged("The queue will start once its database answers")
        cluster.start()
        assert site.run("who")["version"] == "old"

    def check_work_and_stop(self, site, mode, *, on_server_loop):
        """The whole of an ordinary life, for a server with one web worker."""
        web, (job, pid) = site.get()["pid"], site.hold()
        assert (pid == web) == (mode == "async")
        assert site.run("awho")["on_server_loop"] == (on_server_loop and mode == "async")
        assert "inproc_queue" not in site.get("/signals")
        if mode == "fork":
            for child in {row.pid for row in site.registered()}:
                assert site.listening_ports(child) == []
        else:
            assert set(site.pids()) == {site.master, web}
        failed = reach(site.put("fail"), "failed")
        coroutine, _ = site.hold("b", "ahold")
        site.signal(signal.SIGTERM)
        site.draining(pid)
        for _ in range(4):
            site.signal(signal.SIGTERM)
            os.kill(web, signal.SIGTERM)
        late = site.jobs.remote("who").enqueue()
        assert site.finish(job, "a") == site.finish(coroutine, "b") == []
        site.process.wait(PATIENCE)
        assert not is_alive(pid)
        site.ended()
        assert (late.refresh().state, site.registered()) == ("ready", [])
        assert site.log.count(f"inproc-queue started in {mode} mode") == 1
        assert f"database {site.url}" in site.log
        assert f"{failed.id} (fail)" in site.log
        assert 'raise RuntimeError("out of stock")' in site.log
        assert site.log.count("Traceback") == 1

    def check_recycling_waits_for_a_job(self, site):
        """For a server whose limit is five requests."""
        (job, host), answered = site.hold(), itertools.count()
        site.until(lambda: site.ask() == host and next(answered) >= 8, "the host to serve past its limit")
        assert site.jobs.remote("who").enqueue().wait(timeout=PATIENCE)
        assert site.finish(job) == []
        site.until(lambda: not is_alive(host), "the host to be recycled")
        assert site.noted("start", "a") == [host]
        assert site.jobs.remote("who").enqueue().wait(timeout=PATIENCE)["pid"] != host
