from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inproc_queue import ConfigError, JobQueue

ZONES = ["Europe/Helsinki", "America/Los_Angeles", "America/Santiago", "Australia/Lord_Howe", "Africa/Cairo", "UTC"]
NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC)  # A Friday.


def timing(**options):
    return JobQueue().task(lambda: None, **options).definition.timing


def slots(start, end, /, **options):
    """The slots from `start` up to, but not including, `end`."""
    when = timing(**options)
    slot = when.first(start.timestamp() - 0.5)
    while slot < end.timestamp():
        yield datetime.fromtimestamp(slot, start.tzinfo)
        slot = when.first_after(slot, slot)


def assert_fires_once_a_day(zone, hour, minute, year):
    start, end = (datetime(year + n, 1, 1, tzinfo=ZoneInfo(zone)) for n in (0, 1))
    fired = list(slots(start, end, cron=f"{minute} {hour} * * *", timezone=zone))
    assert len(fired) == (date(year + 1, 1, 1) - date(year, 1, 1)).days
    for day, slot in enumerate(fired):
        wanted = (start + timedelta(days=day)).replace(hour=hour, minute=minute)
        assert slot.timestamp() == wanted.timestamp()


@pytest.mark.parametrize("zone", ZONES[:2])
@pytest.mark.parametrize("hour, minute", [(0, 0), (1, 30), (2, 30), (3, 30)])
def test_a_time_of_day_fires_once_a_day_all_year(zone, hour, minute):
    assert_fires_once_a_day(zone, hour, minute, 2027)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(ZONES), st.sampled_from([0, 1, 2, 3, 4, 23]), st.integers(0, 59), st.integers(2024, 2036))
def test_any_time_of_day_does_in_any_zone(zone, hour, minute, year):
    assert_fires_once_a_day(zone, hour, minute, year)


def clock_changes(zone):
    days = [(NEW_YEAR + timedelta(days=n)).astimezone(ZoneInfo(zone)) for n in range(366)]
    return [day for day, following in pairwise(days) if day.utcoffset() != following.utcoffset()]


@pytest.mark.parametrize("zone", ZONES[:-1])
@pytest.mark.parametrize("cron, minutes, weekdays", [("*/15 * * * *", 15, range(7)), ("0 * * * sun", 60, [6])])
def test_an_hourly_schedule_fires_in_every_real_hour_when_clocks_change(zone, cron, minutes, weekdays):
    for day in clock_changes(zone):
        start = day.astimezone(UTC) - timedelta(days=1)
        quarters = [start + timedelta(minutes=15 * n) for n in range(4 * 96)]
        local = {moment: moment.astimezone(ZoneInfo(zone)) for moment in quarters}
        wanted = [moment for moment, at in local.items() if at.minute % minutes == 0 and at.weekday() in weekdays]
        assert list(slots(start, start + timedelta(days=4), cron=cron, timezone=zone)) == wanted


@pytest.mark.parametrize("zone", ZONES[:-1])
@pytest.mark.parametrize("cron", ["30 0-3,23 * * *", "0,20,40 1-2 * * *"])
def test_the_next_slot_is_the_same_whenever_it_is_asked_for(zone, cron):
    when = timing(cron=cron, timezone=zone)
    hours, minutes = ([0, 1, 2, 3, 23], [30]) if cron.startswith("30") else ([1, 2], [0, 20, 40])
    for day in clock_changes(zone):
        days = [day.replace(fold=0) + timedelta(days=n) for n in range(-1, 4)]
        wanted = sorted({at.replace(hour=h, minute=m).timestamp() for at in days for h in hours for m in minutes})
        for now in range(int(day.timestamp()), int(day.timestamp()) + 86400, 600):
            assert when.first(now) == next(slot for slot in wanted if slot > now)


@pytest.mark.parametrize(
    "cron, first_two",
    [
        ("0 0 * * 0", ["01-03 00:00:00", "01-10 00:00:00"]),
        ("0 0 * * 7", ["01-03 00:00:00", "01-10 00:00:00"]),
        ("0 0 * * MON-fri", ["01-01 00:00:00", "01-04 00:00:00"]),
        ("15 30 8 * * *", ["01-01 08:30:15", "01-02 08:30:15"]),
        ("*/20 * * * * *", ["01-01 00:00:00", "01-01 00:00:20"]),
        ("@daily", ["01-01 00:00:00", "01-02 00:00:00"]),
        ("  @Hourly ", ["01-01 00:00:00", "01-01 01:00:00"]),
        ("0 12 L * *", ["01-31 12:00:00", "02-28 12:00:00"]),
        ("0 9 * * thu#2", ["01-14 09:00:00", "02-11 09:00:00"]),
        ("0 9 5 * mon", ["01-04 09:00:00", "01-05 09:00:00"]),
        ("0 0 1 mar,apr *", ["03-01 00:00:00", "04-01 00:00:00"]),
    ],
)
def test_cron_forms(cron, first_two):
    fired = slots(NEW_YEAR, NEW_YEAR + timedelta(days=200), cron=cron)
    assert [f"{next(fired):%m-%d %H:%M:%S}" for _ in first_two] == first_two


@pytest.mark.parametrize(
    "cron",
    ["0 0 * * 8", "0 0 30 2 *", "60 * * * *", "* * * *", "* * * * * * *", "@reboot", "R * * * *", "*/0 * * * *", ""],
)
def test_a_bad_expression_is_refused_when_declared(cron):
    with pytest.raises(ConfigError, match="cron"):
        timing(cron=cron)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"cron": "@daily", "every": 5}, "not both"),
        ({"every": 0}, "more than 0"),
        ({"every": "5m"}, "seconds or a timedelta"),
        ({"cron": "@daily", "timezone": "Europe/Helsinky"}, "did you mean 'Europe/Helsinki'"),
        ({"cron": "@daily", "timezone": "Europe"}, "unknown time zone"),
        ({"every": 5, "missed": "some"}, "once, skip, all"),
        ({"every": 5, "start": datetime(2030, 1, 1)}, "no time zone"),
        ({"every": 5, "start": NEW_YEAR, "end": NEW_YEAR - timedelta(1)}, "before its start"),
        ({"every": 5, "max_runs": 0}, "max_runs"),
        ({"every": 5, "missed": "all", "overlap": False}, "concurrency=1"),
        ({"timezone": "UTC"}, "needs cron= or every="),
    ],
)
def test_bad_options_are_refused_when_declared(options, message):
    with pytest.raises(ConfigError, match=message):
        timing(**options)


def test_a_zone_may_be_an_object_or_in_any_case():
    for zone in (ZoneInfo("Asia/Tokyo"), "asia/tokyo"):
        assert timing(cron="@daily", timezone=zone).timezone == "Asia/Tokyo"


def test_an_interval_does_not_drift():
    fired = list(slots(NEW_YEAR, NEW_YEAR + timedelta(seconds=1000), every=0.1, start=NEW_YEAR))
    assert fired == [NEW_YEAR + timedelta(milliseconds=100 * n) for n in range(10_000)]
