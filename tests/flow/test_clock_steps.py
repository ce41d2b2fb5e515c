"""After the clock steps back, no timer is further away than its own duration."""

import threading
from datetime import UTC, datetime

import pytest

from inproc_queue import Concurrency, Dedupe, Rate
from inproc_queue.store import clock_steps, processes, queues, retention
from tests.flow.driver import ids
from tests.support.waiting import wait_until

HOUR = 3600
YEAR = 365 * 24 * HOUR


@pytest.fixture(params=[HOUR, YEAR], ids=["hour", "year"])
def step_back(request, jobs):
    def step_back():
        jobs.database.clock_offset -= request.param
        assert clock_steps.restart_future_timers(jobs.database) > 0
        assert clock_steps.restart_future_timers(jobs.database) == 0

    return step_back


def assert_starts_after(driver, seconds, job):
    driver.advance(seconds * 0.5)
    assert driver.claim() == []
    driver.advance(seconds * 0.5 + 1)
    assert driver.claim() == ids(job)


@pytest.mark.parametrize("timer", ["delay", "backoff", "reschedule", "debounce", "queue hold"])
def test_relative_timer_restarts(jobs, task, driver, step_back, timer):
    debounced = task.using(dedupe=Dedupe("key", debounce=100))
    job = {"delay": task.using(delay=100), "debounce": debounced}.get(timer, task).enqueue()
    if timer == "backoff":
        driver.fail(*driver.claim(), retry_in=100)
    elif timer == "reschedule":
        job.reschedule(delay=100)
    elif timer == "debounce":
        debounced.enqueue()
    elif timer == "queue hold":
        jobs.database.write(queues.hold, "default", 100)
    step_back()
    assert_starts_after(driver, 100, job)


@pytest.mark.parametrize("key", [None, lambda: "key"], ids=["shared", "keyed"])
def test_rate_window_restarts(jobs, driver, step_back, key):
    first, second = jobs.task(lambda: None, name="limited", rate=Rate(1, per=100, key=key)).enqueue_many([(), ()])
    assert driver.claim() == ids(first)
    step_back()
    assert_starts_after(driver, 100, second)


def test_absolute_time_follows_the_clock(jobs, task, driver, step_back):
    run_at = datetime.fromtimestamp(int(jobs.database.now()) + 100, UTC)
    job = task.using(run_at=run_at).enqueue()
    step_back()
    driver.advance(200)
    assert (job.refresh().state, job.run_at) == ("scheduled", run_at)


def test_throttle_and_expiry_restart(task, driver, step_back):
    throttled = task.using(dedupe=Dedupe("key", throttle=100))
    first = throttled.enqueue()
    driver.succeed(*driver.claim())
    expiring = task.using(expires=100).enqueue()
    step_back()
    driver.advance(50)
    assert (throttled.enqueue(), expiring.refresh().state) == (first, "ready")
    driver.advance(51)
    assert throttled.enqueue() != first
    assert expiring.refresh().state == "cancelled"


@pytest.mark.parametrize("concurrency", [1, Concurrency(1, key=lambda: "key")], ids=["shared", "keyed"])
def test_jobs_keep_their_order(jobs, driver, concurrency):
    task = jobs.task(lambda: None, name="limited", concurrency=concurrency)
    expected_order = [task.enqueue() for _ in range(3)]
    jobs.database.clock_offset -= HOUR
    expected_order += [task.enqueue() for _ in range(2)]
    clock_steps.restart_future_timers(jobs.database)
    for job in expected_order:
        assert driver.claim() == ids(job)
        driver.succeed(job)


def test_lease_restarts(jobs, driver, step_back):
    driver.register("remote")
    step_back()
    [process] = jobs.database.read(processes.registered)
    assert process.seen_at <= jobs.database.now()


@pytest.mark.parametrize("timing", [{"every": 60}, {"cron": "* * * * *"}], ids=str)
def test_frequent_schedule_continues(jobs, task, driver, step_back, timing):
    jobs.schedules.set("frequent", task, **timing)
    driver.advance(60)
    assert len(driver.fire()) == 1
    step_back()
    driver.advance(60)
    assert len(driver.fire()) == 1


@pytest.mark.parametrize(("step", "expected_days"), [(HOUR, 1), (10 * 24 * HOUR + HOUR, -10)])
def test_daily_schedule_repeats_only_after_a_large_correction(jobs, task, driver, step, expected_days):
    noon = jobs.schedules.set("daily", task, cron="0 12 * * *").next_at
    driver.advance(noon.timestamp() - jobs.database.now() + 1)
    assert len(driver.fire()) == 1
    jobs.database.clock_offset -= step
    clock_steps.restart_future_timers(jobs.database)
    assert (jobs.schedules.get("daily").next_at - noon).days == expected_days


@pytest.mark.parametrize("is_restarted", [False, True])
def test_running_queue_continues_after_a_step(jobs, is_restarted):
    counters = dict.fromkeys(["limited", "retried", "interval"], 0)

    def count_run(name):
        counters[name] += 1
        if name == "retried":
            raise ValueError

    def wait_for_more_runs():
        before = dict(counters)
        wait_until(lambda: all(counters[name] > before[name] + 2 for name in counters), what=lambda: counters)

    jobs.task(lambda: count_run("limited"), name="limited", rate=Rate(1, per=0.05)).enqueue_many([()] * 1000)
    jobs.task(lambda: count_run("retried"), name="retried", retries=1000, backoff=lambda *_: 0.05).enqueue()
    jobs.task(lambda: count_run("interval"), name="interval", every=0.05)
    with jobs.running():
        wait_for_more_runs()
        if not is_restarted:
            jobs.database.clock_offset -= HOUR
            wait_for_more_runs()
    if is_restarted:
        jobs.database.clock_offset -= HOUR
        with jobs.running():
            wait_for_more_runs()


def test_slow_maintenance_does_not_delay_due_jobs(jobs, task, work, monkeypatch):
    is_pruning = threading.Event()

    def block_pruning(*arguments):
        is_pruning.set()
        work.release.wait()
        yield

    monkeypatch.setattr(retention, "sweep", block_pruning)
    work()
    assert is_pruning.wait(20)
    assert task.using(delay=0.05).enqueue("due").wait(20) == "due"
