"""Schedules, limits and control across real processes."""

from datetime import timedelta

import pytest

from inproc_queue import JobCancelled
from tests.flow import app
from tests.support.waiting import reach, wait_until


def runs(jobs, name):
    schedule = jobs.schedules.get(name)
    return schedule.runs if schedule else 0


def fires_again(jobs, name, times=2):
    before = runs(jobs, name)
    wait_until(lambda: runs(jobs, name) >= before + times, timeout=90)


def assert_each_slot_fired_once(jobs, first):
    """`first` is an earlier snapshot of the schedule."""
    jobs.schedules.pause("tick")
    [last] = jobs.schedules.all()
    assert last.next_at - first.next_at == (last.runs - first.runs) * timedelta(seconds=0.25)
    assert jobs.where(task="tick").count() == last.runs


def test_eight_processes_register_one_schedule_while_it_fires(jobs, spawn_workers):
    [declarer] = spawn_workers(1, "ticking")
    first = wait_until(lambda: jobs.schedules.get("tick"))
    spawn_workers(7, "ticking")
    fires_again(jobs, "tick")
    declarer.kill()
    fires_again(jobs, "tick", times=6)
    assert_each_slot_fired_once(jobs, first)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("flags", [[], ["--preload"]])
def test_four_web_workers_fire_each_slot_once(jobs, spawn, flags):
    config = "python:tests.flow.gunicorn_config"
    spawn("gunicorn", "tests.flow.app:site", "-c", config, "-w", "4", "-b", "127.0.0.1:0", *flags)
    first = wait_until(lambda: jobs.schedules.get("tick"), timeout=90)
    fires_again(jobs, "tick", times=6)
    assert_each_slot_fired_once(jobs, first)


def test_two_releases_overlap(jobs, spawn_workers):
    [old] = spawn_workers(1, "old_release")
    fires_again(jobs, "dropped")
    jobs.schedules.set("made at run time", jobs.remote("shared"), every=0.2)
    spawn_workers(1, "new_release")
    fires_again(jobs, "introduced")
    fires_again(jobs, "dropped")
    assert jobs.schedules.get("shared").timing.every == 0.2

    old.terminate()
    old.wait()
    wait_until(lambda: jobs.schedules.get("shared").timing.every == 0.1)
    dropped = jobs.schedules.get("dropped")
    fires_again(jobs, "made at run time")
    assert jobs.schedules.get("dropped") == dropped
    assert not dropped.active

    spawn_workers(1, "old_release")
    fires_again(jobs, "dropped")
    fires_again(jobs, "introduced")
    assert jobs.schedules.get("shared").timing.every == 0.1


def most_at_once(done):
    changes = sorted(change for job in done for change in ((job.result[0], 1), (job.result[1], -1)))
    return max(sum(step for _, step in changes[: n + 1]) for n in range(len(changes)))


def test_limits_hold_across_four_processes(jobs, spawn_workers):
    app.limited(jobs)
    jobs.limit("narrow", concurrency=2)
    spawn_workers(4, "limited")
    rated = jobs.remote("rated")
    backlog = rated.enqueue_many([("A",)] * 1000)
    other = rated.enqueue("B")
    bounds = {("keyed", "x"): 2, ("keyed", "y"): 2, ("left", "x"): 3, ("right", "x"): 3, ("queued", "x"): 2}
    done = {(name, key): jobs.remote(name).enqueue_many([(key,)] * 15) for name, key in bounds}
    for job in (job for group in done.values() for job in group):
        job.wait(60)
    assert all(most_at_once(done[group]) <= bound for group, bound in bounds.items())
    assert most_at_once(done["left", "x"] + done["right", "x"]) <= 3

    reach(backlog[10], "succeeded")
    reach(other, "succeeded")
    assert backlog[-1].refresh().state == "blocked"
    # Measured from the enqueue, since a busy machine may put off the start of a job that it has claimed.
    assert backlog[10].started_at - backlog[0].refresh().created_at >= timedelta(seconds=2)
    assert jobs.counts(task="rated")["succeeded"] - 1 <= 5 * (jobs.database.now() - backlog[0].row.created_at + 1)


def test_cancel_and_watch_from_another_process(jobs, spawn_workers):
    spawn_workers(1, "stoppable")
    with jobs.outcomes(timeout=60) as outcomes:
        for name in ("coroutine", "thread"):
            job = jobs.remote(name).enqueue()
            for snapshot in job.watch():
                if snapshot.progress == "started" and not snapshot.overdue:
                    assert job.cancel()
            assert (snapshot.state, snapshot.progress, snapshot.attempts) == ("cancelled", "cleaned up", 1)
            with pytest.raises(JobCancelled):
                job.wait()
            outcome = next(iter(outcomes))
            assert (outcome.job, outcome.state) == (job.id, "cancelled")


def test_a_step_survives_the_death_of_its_process(jobs, spawn_workers):
    pids = [process.pid for process in spawn_workers(2, "stoppable")]
    job = jobs.remote("charge").enqueue()
    assert job.wait(60) in pids
    assert [attempt.outcome for attempt in job.errors] == ["crashed"]
