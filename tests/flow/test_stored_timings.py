"""Schedules as release 0.1 stored them, with values that a declaration now rejects or reads differently."""

from datetime import UTC, datetime, timedelta

import pytest

from inproc_queue import ConfigError
from inproc_queue.manage import recurring
from inproc_queue.manage.console import Console
from inproc_queue.store.session import encode
from inproc_queue.timing import Timing

MONDAY = datetime(2030, 4, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
ZONED_INTERVAL = '{"every":3600.0,"timezone":"Europe/Berlin"}'


@pytest.fixture
def store_schedule(jobs, driver, task):
    """Store schedule "s" with `runs` = 3, and set the clock to a minute after MONDAY."""

    def store(timing_json, next_at):
        jobs.schedules.set("s", task, every=1)
        driver.advance(MONDAY.timestamp() + 60 - jobs.database.now())
        statement = "UPDATE ipq_schedules SET timing = :timing, next_at = :next_at, runs = 3"
        jobs.database.write(lambda session: session.execute(statement, timing=timing_json, next_at=next_at.timestamp()))

    return store


def edit_schedule(jobs, **fields):
    return recurring.retime(Console(jobs), "s", recurring.Retiming(**fields))


def test_declaration_keeps_its_stored_text():
    timing = Timing.checked(" 0  9-9 * * MON ", timezone="europe/berlin", missed="skip", max_runs=2, overlap=False)
    assert encode(timing) == (
        b'{"cron":"0 9-9 * * mon","timezone":"Europe/Berlin","missed":"skip","limit":2,"overlap":false}'
    )


@pytest.mark.parametrize(
    ("timing_json", "expected_next_at"),
    [
        ('{"cron":"*/120 * * * *"}', MONDAY + 2 * HOUR),
        ('{"cron":"0 1 * * 1/2"}', MONDAY + 49 * HOUR),
        ('{"cron":"0 1 1-7 * mon#1"}', datetime(2030, 5, 6, 1, tzinfo=UTC)),
        (ZONED_INTERVAL, MONDAY + 2 * HOUR),
    ],
)
def test_value_that_is_now_rejected_still_works_when_stored(
    jobs, driver, store_schedule, timing_json, expected_next_at
):
    store_schedule(timing_json, MONDAY + HOUR)
    jobs.schedules.pause("s")
    jobs.schedules.resume("s")
    driver.advance(3600)
    assert len(driver.fire()) == 1
    [view] = recurring.schedules(Console(jobs), 10)
    assert (view.runs, view.next_at) == (4, expected_next_at)
    # The dashboard's form submits every field.
    assert edit_schedule(jobs, cron=view.cron, every=view.every, timezone=view.timezone) == view
    assert edit_schedule(jobs, cron="0 */2 * * *", timezone=view.timezone).cron == "0 */2 * * *"


def test_zone_of_a_stored_oversized_step_can_be_edited(jobs, store_schedule):
    store_schedule('{"cron":"*/120 * * * *"}', MONDAY + HOUR)
    assert edit_schedule(jobs, timezone="asia/tokyo").when == "*/120 * * * * (Asia/Tokyo)"
    with pytest.raises(ConfigError, match="at most 60"):
        edit_schedule(jobs, cron="*/90 * * * *")


@pytest.mark.parametrize("timing_json", [ZONED_INTERVAL, '{"cron":"@hourly","timezone":"Europe/Berlin"}'])
def test_interval_can_be_set_unless_the_zone_changes_too(jobs, store_schedule, timing_json):
    store_schedule(timing_json, MONDAY + HOUR)
    assert edit_schedule(jobs, every=120, timezone="Europe/Berlin").when == "every 2 min"
    assert edit_schedule(jobs, every=180).when == "every 3 min"
    for fields in ({"every": 60, "timezone": "Asia/Tokyo"}, {"timezone": "Asia/Tokyo"}):
        with pytest.raises(ConfigError, match="remove timezone="):
            edit_schedule(jobs, **fields)
    assert edit_schedule(jobs, cron="@daily").when == "@daily (Europe/Berlin)"


def test_next_at_from_a_misparsed_expression_does_not_fire(jobs, driver, store_schedule):
    store_schedule('{"cron":"0 9-9 * * *"}', MONDAY + HOUR)
    driver.advance(3600)
    assert driver.fire() == []
    schedule = jobs.schedules.get("s")
    assert (schedule.runs, schedule.next_at) == (3, MONDAY + 9 * HOUR)


def test_stored_expression_that_no_date_matches_ends(jobs, driver, store_schedule):
    store_schedule('{"cron":"0 1 31 4 */2"}', MONDAY + 25 * HOUR)
    driver.advance(26 * 3600)
    assert driver.fire() == []
    assert jobs.schedules.get("s").next_at is None


@pytest.mark.parametrize(("missed", "expected_hours"), [("once", [9]), ("skip", []), ("all", [9, 33])])
def test_true_occurrences_after_a_misparsed_next_at_follow_the_missed_policy(missed, expected_hours):
    timing = Timing(cron="0 9-9 * * *", missed=missed)
    fired, next_at = timing.catch_up((MONDAY + HOUR).timestamp(), (MONDAY + 40 * HOUR).timestamp(), 0, busy=False)
    assert fired == [(MONDAY + hours * HOUR).timestamp() for hours in expected_hours]
    assert next_at == (MONDAY + 57 * HOUR).timestamp()


def test_next_at_computed_with_other_zone_rules_still_fires():
    due = (MONDAY + 8 * HOUR).timestamp()  # 10:00 in Berlin.
    fired, _ = Timing(cron="0 9 * * *", timezone="Europe/Berlin").catch_up(due, due, 0, busy=False)
    assert fired == [due]


def test_resuming_with_a_zone_that_this_host_lacks_raises_config_error(jobs, store_schedule):
    store_schedule('{"cron":"@daily","timezone":"Asia/Edo"}', MONDAY)
    jobs.schedules.pause("s")
    with pytest.raises(ConfigError, match="unknown time zone 'Asia/Edo'"):
        jobs.schedules.resume("s")
