import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from inproc_queue import ConfigError, Dedupe, Retention, ScheduleNotFound
from inproc_queue.health import problems
from inproc_queue.store import schedules
from inproc_queue.timing import Timing
from tests.support.waiting import wait_until

HOUR = 3600


def in_hours(jobs, hours):
    return datetime.fromtimestamp(jobs.database.now(), UTC) + timedelta(hours=hours)


def fired_hour_by_hour(driver, hours):
    counts = []
    for _ in range(hours):
        driver.advance(HOUR)
        counts.append(len(driver.fire()))
    return counts


def test_a_schedule_enqueues_its_task_with_its_arguments_and_options(jobs, driver, task):
    schedule = jobs.schedules.set("s", task.using(queue="mail", priority=3), every=HOUR, kwargs={"value": 42})
    assert (schedule.task, schedule.queue, schedule.kwargs, schedule.runs) == ("echo", "mail", {"value": 42}, 0)
    assert driver.fire() == []
    assert fired_hour_by_hour(driver, 1) == [1]
    fired = jobs.schedules.get("s")
    job = jobs.get(fired.last_job)
    assert (job.queue, job.priority, job.kwargs) == ("mail", 3, {"value": 42})
    assert (fired.runs, fired.last_at, fired.next_at) == (1, schedule.next_at, schedule.next_at + timedelta(hours=1))


@pytest.mark.parametrize("missed, expected", [("once", 1), ("skip", 0), ("all", 60)])
@pytest.mark.parametrize("when", [{"every": HOUR}, {"cron": "@hourly"}])
def test_sixty_slots_pass_during_downtime(jobs, driver, task, missed, expected, when):
    first = jobs.schedules.set("s", task, missed=missed, **when).next_at
    driver.advance(first.timestamp() - jobs.database.now() + 59.5 * HOUR)
    assert len(driver.fire()) == expected
    assert jobs.schedules.get("s").next_at == first + timedelta(hours=60)


def test_skip_fires_a_slot_that_is_on_time(jobs, driver, task):
    first = jobs.schedules.set("s", task, every=HOUR, missed="skip").next_at
    driver.advance(first.timestamp() - jobs.database.now())
    assert len(driver.fire()) == 1


def test_a_long_backlog_of_slots_stops_at_max_runs(jobs, driver, task):
    jobs.schedules.set("s", task, every=60, missed="all", max_runs=250)
    driver.advance(1000 * 60)
    assert len(driver.fire()) == 250
    assert jobs.schedules.get("s").next_at is None


def test_start_end_and_max_runs(jobs, driver, task):
    jobs.schedules.set("s", task, every=HOUR, start=in_hours(jobs, 2.5), end=in_hours(jobs, 4.9))
    assert fired_hour_by_hour(driver, 6) == [0, 0, 1, 1, 1, 0]
    jobs.schedules.set("s", task, every=HOUR, max_runs=2)
    assert fired_hour_by_hour(driver, 3) == [1, 1, 0]
    jobs.schedules.set("s", task, every=HOUR, max_runs=2)
    assert fired_hour_by_hour(driver, 2) == [0, 0]


def test_setting_it_again_keeps_its_slot_unless_the_timing_changes(jobs, driver, task):
    first = jobs.schedules.set("s", task, every=HOUR, args=(1,))
    driver.advance(600)
    assert jobs.schedules.set("s", task, every=HOUR, args=(2,)).next_at == first.next_at
    assert jobs.schedules.set("s", task, every=2 * HOUR, args=(2,)).next_at > first.next_at
    assert [(schedule.name, schedule.args) for schedule in jobs.schedules.all()] == [("s", [2])]


@pytest.mark.parametrize("dedupe", [None, "key"])
def test_without_overlap_slots_are_dropped_while_the_last_job_is_unfinished(jobs, driver, task, dedupe):
    if dedupe:
        task.using(dedupe=dedupe).enqueue()
    jobs.schedules.set("s", task.using(dedupe=dedupe), every=HOUR, overlap=False)
    assert fired_hour_by_hour(driver, 2) == [1, 0]
    [job] = driver.claim()
    assert (jobs.schedules.run_now("s").id, jobs.schedules.run_now("s").state) == (job, "running")
    driver.fail(job, retry_in=HOUR)
    assert fired_hour_by_hour(driver, 1) == [0]
    driver.succeed(*driver.claim())
    assert fired_hour_by_hour(driver, 1) == [1]


def test_a_slot_does_not_fire_again_once_its_job_is_pruned(jobs, driver, task):
    jobs.retention = Retention(age=0)
    jobs.schedules.set("s", task, every=HOUR, missed="all")
    assert fired_hour_by_hour(driver, 1) == [1]
    driver.succeed(*driver.claim())
    driver.advance(1)
    driver.prune()
    assert jobs.where().count() == 0
    assert driver.fire() == []


def test_pause_resume_run_now_and_remove(jobs, driver, task):
    jobs.schedules.set("s", task, every=HOUR, missed="all")
    jobs.schedules.pause("s")
    assert fired_hour_by_hour(driver, 3) == [0, 0, 0]
    assert jobs.schedules.set("s", task, every=HOUR, missed="all").paused
    assert jobs.schedules.run_now("s").refresh().state == "ready"
    asyncio.run(jobs.schedules.aresume("s"))
    assert driver.fire() == []
    assert fired_hour_by_hour(driver, 1) == [1]
    assert (jobs.schedules.remove("s"), jobs.schedules.remove("s")) == (True, False)
    assert fired_hour_by_hour(driver, 1) == [0]
    with pytest.raises(ScheduleNotFound):
        jobs.schedules.pause("s")


def test_a_schedule_that_cannot_be_read_is_paused_and_stops_no_other(jobs, driver, task, caplog):
    jobs.schedules.set("bad", task, cron="* * * * *", timezone="Asia/Tokyo")
    jobs.schedules.set("good", task.using(dedupe=Dedupe("k", throttle=1)), every=HOUR)
    jobs.database.write(lambda tx: tx.execute("UPDATE ipq_schedules SET timing = replace(timing, 'Tokyo', 'Edo')"))
    assert fired_hour_by_hour(driver, 2) == [1, 1]
    assert jobs.schedules.get("bad").paused
    assert "'bad' cannot be fired" in caplog.text
    assert any("'bad' cannot be fired" in problem for problem in problems(jobs))
    jobs.schedules.pause("bad")
    assert not any("'bad'" in problem for problem in problems(jobs))


def test_mistakes_are_refused(jobs, task):
    declared = jobs.task(lambda: None, name="declared", every=HOUR)
    for call, message in [
        (lambda: jobs.schedules.set("s", print, every=1), "needs a task"),
        (lambda: jobs.schedules.set("s", task, every=1, args="abc"), "must be a tuple"),
        (lambda: jobs.schedules.set("s", task, every=1, args=(1, 2)), "too many"),
        (lambda: jobs.schedules.set("s", task), "cron= or every="),
        (lambda: jobs.schedules.set("s", task.using(after=task.enqueue()), every=1), "after="),
        (lambda: jobs.schedules.set("declared", declared, every=1), "declared in code"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert jobs.schedules.all() == []


def test_a_scheduled_task_must_need_no_arguments(jobs):
    jobs.task(lambda who: None, name="greet", every=HOUR)
    with pytest.raises(ConfigError, match="without arguments"), jobs.running():
        pass


def test_a_running_queue_fires_schedules_from_code_and_from_run_time(jobs, task, work):
    jobs.task(lambda: "tick", name="tick", every=0.05, max_runs=3)
    work()
    jobs.schedules.set("s", task, every=0.05, args=("set",), max_runs=2)
    wait_until(lambda: jobs.counts()["succeeded"] == 5)
    assert sorted(job.result for job in jobs.find()) == ["set", "set", "tick", "tick", "tick"]
    assert [(schedule.in_code, schedule.next_at) for schedule in jobs.schedules.all()] == [(False, None), (True, None)]
    with pytest.raises(ConfigError, match="declared in code"):
        jobs.schedules.remove("tick")


def test_recurring_off_fires_nothing(jobs, driver, task, work):
    jobs.schedules.set("s", task, every=HOUR)
    driver.advance(2 * HOUR)
    work(recurring=False)
    task.enqueue().wait(20)
    assert jobs.where().count() == 1


def test_a_schedule_in_code_is_fired_only_by_those_who_declare_it(jobs, driver, task):
    tick = jobs.task(lambda: None, name="tick", every=HOUR)
    definition = schedules.Definition.of("tick", tick.definition.timing, tick.draft((), {}))
    jobs.database.transact(schedules.declare, [definition], "gone")
    driver.advance(HOUR)
    assert driver.fire() == []
    assert len(driver.fire(["tick"])) == 1


def test_a_schedule_in_code_cannot_be_retimed_while_the_queue_is_stopped(jobs):
    jobs.task(lambda: None, name="tick", every=HOUR)
    with jobs.running():
        before = wait_until(lambda: jobs.schedules.get("tick"))
    with pytest.raises(ConfigError, match="declared in code"):
        jobs.schedules.retime("tick", Timing.checked(every=60))
    assert jobs.schedules.get("tick").timing == before.timing


def test_removing_the_unused_zone_of_a_stored_interval_keeps_its_run_count(jobs, task, driver):
    jobs.schedules.set("report", task, every=60, max_runs=5)
    driver.advance(60)
    driver.fire()
    stored_timing = '{"every":60.0,"timezone":"Europe/Berlin","limit":5}'
    jobs.database.write(lambda session: session.execute("UPDATE ipq_schedules SET timing = :text", text=stored_timing))
    schedule = jobs.schedules.set("report", task, every=60, max_runs=5)
    assert (schedule.runs, schedule.timing.timezone) == (1, "UTC")
