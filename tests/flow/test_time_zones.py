import importlib.resources
import sys
import time
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pendulum
import pytest
import pytz
from dateutil import tz

from inproc_queue import ConfigError
from inproc_queue.timing import Timing

HOUR = timedelta(hours=1)


@pytest.fixture
def set_host_zone():
    with pytest.MonkeyPatch.context() as patch:

        def set_zone(name):
            patch.setenv("TZ", name)
            time.tzset()

        yield set_zone
    time.tzset()


def get_stored_name(zone):
    return Timing.checked(cron="@daily", timezone=zone).timezone


@pytest.mark.parametrize(
    ("zone", "expected_name"),
    [
        (UTC, "UTC"),
        (timezone(HOUR, "CET"), "+01:00"),
        (timezone(HOUR, "Europe/Berlin"), "+01:00"),
        (timezone(3 * HOUR, "UTC"), "+03:00"),
        (timezone(10 * HOUR, "EST"), "+10:00"),
        (timezone(-5 * HOUR, "EST"), "EST"),
        (timezone(0 * HOUR, "GMT"), "GMT"),
        (timezone(0 * HOUR, "WET"), "UTC"),
        (timezone(-3.5 * HOUR), "-03:30"),
        (timezone(5.5 * HOUR, ""), "+05:30"),
        (ZoneInfo("CET"), "CET"),
        (ZoneInfo("Etc/UTC"), "Etc/UTC"),
        (pytz.utc, "UTC"),
        (pytz.timezone("Europe/Berlin"), "Europe/Berlin"),
        (pytz.timezone("Europe/Berlin").localize(datetime(2030, 1, 1)).tzinfo, "Europe/Berlin"),
        (pytz.FixedOffset(-90), "-01:30"),
        (tz.UTC, "UTC"),
        (tz.gettz("Europe/Berlin"), "Europe/Berlin"),
        (tz.tzoffset("CET", 3600), "+01:00"),
        (pendulum.UTC, "UTC"),
        (pendulum.timezone("Europe/Berlin"), "Europe/Berlin"),
        (pendulum.FixedTimezone(3600, "CET"), "+01:00"),
    ],
    ids=str,
)
def test_tzinfo_fires_at_its_own_local_time_in_both_seasons(set_host_zone, zone, expected_name):
    set_host_zone("UTC")
    timing = Timing.checked(cron="0 12 15 jan,jul *", timezone=zone)
    assert timing.timezone == get_stored_name(expected_name) == expected_name
    for month in (1, 7):
        occurrence = timing.first(datetime(2030, month, 1, tzinfo=UTC).timestamp())
        assert f"{datetime.fromtimestamp(occurrence, zone):%m-%d %H:%M}" == f"{month:02}-15 12:00"


@pytest.mark.parametrize(
    "zone", [tz.tzstr("CET-1CEST"), timezone(timedelta(seconds=30)), "UTC+3", "+24:00", "../UTC", "a/" * 99 + "a"]
)
def test_zone_without_a_usable_name_is_rejected_with_a_remedy(zone):
    with pytest.raises(ConfigError, match=r"pass an IANA name|did you mean"):
        get_stored_name(zone)


@pytest.mark.parametrize("zone", [None, 2, "", "Europe/\0", "x" * 5000], ids=lambda zone: f"{zone!r:.20}")
def test_value_that_is_not_a_name_is_rejected(zone):
    with pytest.raises(ConfigError, match="timezone must be"):
        get_stored_name(zone)


def test_zone_loaded_from_a_file_without_a_key_is_rejected():
    with importlib.resources.files("pytz").joinpath("zoneinfo/Europe/Berlin").open("rb") as file:
        zone = ZoneInfo.from_file(file)
    with pytest.raises(ConfigError, match="pass an IANA name"):
        get_stored_name(zone)


@pytest.mark.parametrize("month", [1, 7])
@pytest.mark.parametrize("host_zone", ["Europe/Berlin", "Europe/London", "America/New_York"])
def test_local_offset_is_rejected_on_a_host_with_daylight_saving_time(set_host_zone, host_zone, month):
    set_host_zone(host_zone)
    for zone in (datetime(2030, month, 1).astimezone().tzinfo, tz.tzlocal()):
        with pytest.raises(ConfigError, match="pass an IANA name"):
            get_stored_name(zone)


@pytest.mark.parametrize(("host_zone", "expected_name"), [("UTC", "UTC"), ("Asia/Kolkata", "+05:30")])
def test_local_offset_is_accepted_on_a_host_without_daylight_saving_time(set_host_zone, host_zone, expected_name):
    set_host_zone(host_zone)
    assert get_stored_name(datetime.now().astimezone().tzinfo) == get_stored_name(tz.tzlocal()) == expected_name


def test_missing_time_zone_database_is_named_and_offsets_still_work(monkeypatch):
    for module_name in ["tzdata", *(name for name in sys.modules if name.startswith("tzdata."))]:
        monkeypatch.setitem(sys.modules, module_name, None)
    search_path = zoneinfo.TZPATH
    zoneinfo.reset_tzpath([])
    try:
        with pytest.raises(ConfigError, match="no time zone database is installed; run: pip install tzdata"):
            get_stored_name("Asia/Thimphu")
        assert (get_stored_name("utc"), get_stored_name(timezone(6 * HOUR))) == ("UTC", "+06:00")
    finally:
        zoneinfo.reset_tzpath(search_path)


def test_interval_with_a_zone_is_rejected_unless_it_is_utc():
    with pytest.raises(ConfigError, match=r"remove timezone=, or use cron="):
        Timing.checked(every=86400, timezone="Europe/Berlin")
    assert Timing.checked(every=60, timezone=UTC) == Timing.checked(every=60)
