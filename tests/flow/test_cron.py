"""Cron expressions, compared with cronsim, which implements Debian's cron."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError

from inproc_queue import ConfigError
from inproc_queue.timing import Timing

MONDAY = datetime(2030, 4, 1, tzinfo=UTC)
MONTH_NAMES = dict(enumerate(["jan", "FEB", "mar", "Apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"], 1))
WEEKDAY_NAMES = dict(enumerate(["sun", "MON", "tue", "Wed", "thu", "fri", "sat"]))


def iterate_occurrences(timing, start):
    timestamp = timing.first(start.timestamp())
    while timestamp is not None:
        yield datetime.fromtimestamp(timestamp, UTC)
        timestamp = timing.first_after(timestamp, timestamp)


def generate_term(generator, minimum, maximum, names):
    first, last = sorted(generator.choice([minimum, maximum, generator.randint(minimum, maximum)]) for _ in range(2))
    first, last = (names.get(value, value) if generator.random() < 0.3 else value for value in (first, last))
    step = generator.choice([1, 2, 3, generator.randint(1, maximum)])
    terms = [f"{first}", f"{first}-{first}", f"{first}-{last}", f"{first}-{last}/{step}", f"*/{step}"]
    return generator.choice(terms if names is WEEKDAY_NAMES else [*terms, f"{first}/{step}"])


def generate_field(generator, minimum, maximum, names=None):
    if generator.random() < 0.25:
        return "*"
    term_count = generator.choice([1, 1, 2, 3])
    return ",".join(generate_term(generator, minimum, maximum, names or {}) for _ in range(term_count))


def generate_expression(generator):
    second, minute = generate_field(generator, 0, 59), generate_field(generator, 0, 59)
    hour, month = generate_field(generator, 0, 23), generate_field(generator, 1, 12, MONTH_NAMES)
    day, weekday = generate_field(generator, 1, 31), generate_field(generator, 0, 7, WEEKDAY_NAMES)
    if generator.random() < 0.1:
        day = generator.choice(["L", f"{day},L"])
    elif generator.random() < 0.1:
        nth_weekday = f"{generator.randint(0, 7)}#{generator.randint(1, 5)}"
        day, weekday = generator.choice(["*", "*/2"]), generator.choice([nth_weekday, f"{weekday},{nth_weekday}"])
    if generator.random() < 0.5:  # One occurrence per day, so that consecutive occurrences exercise the day fields.
        return f"{generator.randint(0, 59)} {generator.randint(0, 23)} {day} {month} {weekday}"
    return f"{second if generator.random() < 0.3 else ''} {minute} {hour} {day} {month} {weekday}"


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_match_debian_cron(seed):
    """The zones have no daylight saving time, for which the manual defines rules of its own."""
    generator = random.Random(seed)
    for _ in range(150):
        expression, zone = generate_expression(generator), generator.choice(["UTC", "Asia/Kathmandu"])
        start = MONDAY + timedelta(seconds=generator.randrange(4 * 365 * 86400))
        try:
            expected = list(islice(CronSim(expression, start.astimezone(ZoneInfo(zone))), 8))
        except CronSimError:
            expected = []
        if expected:
            timing = Timing.checked(cron=expression, timezone=zone)
            assert list(islice(iterate_occurrences(timing, start), 8)) == expected, (expression, zone, start)
        else:
            with pytest.raises(ConfigError, match="no date matches"):
                Timing.checked(cron=expression)


@pytest.mark.parametrize(
    ("expression", "equivalent"),
    [
        ("0 9-9 * * *", "0 9 * * *"),
        ("0 8 * * 7-7", "0 8 * * 0"),
        ("0 8 * * sun-sun", "0 8 * * 0"),
        ("0 8 * * 0-7", "0 8 * * *"),
        ("0 8 * * sat-sun", "0 8 * * 0,6"),
        ("0 8 * * 7-2", "0 8 * * 0,1,2"),
        ("0 8 * * fri-tue/2", "0 8 * * 5,0,2"),
        ("0 8 * * 2/2", "0 8 * * 2,4,6"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 21-5/4 * * *", "0 21,1,5 * * *"),
        ("0 8 30-2 * *", "0 8 30,31,1,2 * *"),
        ("0 8 29-L * *", "0 8 29,30,31 * *"),
        ("0 8 1 nov-feb *", "0 8 1 11,12,1,2 *"),
        ("0 8 ? * mon", "0 8 * * mon"),
        ("0 0 8 5 * ?", "0 8 5 * *"),
        ("0 8 30 2 mon", "0 8 * 2 mon"),
        ("0 8 1-31 * mon", "0 8 * * *"),
        ("0 8 * * 1-1#2", "0 8 * * 1#2"),
        ("0 8 * * mon-sat,sun#1", "0 8 1-7 * mon-sat"),
        ("0 8 * * L5", "0 8 * * 5L"),
        ("*/60 */24 * * *", "0 0 * * *"),
        ("00\t08 * * *\n", "0 8 * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@midnight", "0 0 * * *"),
        ("@monthly", "0 0 1 * *"),
        ("@annually", "0 0 1 1 *"),
    ],
)
def test_expression_fires_like_its_equivalent(expression, equivalent):
    occurrences = iterate_occurrences(Timing.checked(cron=expression), MONDAY)
    assert list(islice(occurrences, 20)) == list(islice(CronSim(equivalent, MONDAY), 20))


def test_day_step_with_weekday_requires_both_to_match():
    occurrences = iterate_occurrences(Timing.checked(cron="0 16 */2 * mon"), MONDAY)
    assert [f"{occurrence:%m-%d}" for occurrence in islice(occurrences, 4)] == ["04-01", "04-15", "04-29", "05-13"]


def test_nearest_weekday_skips_the_weekend():
    occurrences = iterate_occurrences(Timing.checked(cron="0 8 15W * *"), MONDAY)
    assert [f"{occurrence:%m-%d}" for occurrence in islice(occurrences, 3)] == ["04-15", "05-15", "06-14"]


def test_day_union_fires_once_per_real_half_hour_when_clocks_go_back():
    start = datetime(2030, 10, 26, 22, tzinfo=UTC)
    timing = Timing.checked(cron="*/30 * 27 * sun", timezone="Europe/Berlin")
    occurrences = takewhile(lambda occurrence: occurrence.month == 10, iterate_occurrences(timing, start))
    assert list(occurrences) == [start + timedelta(minutes=30 * index) for index in range(1, 50)]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("*/120 * * * *", r"at most 60, not 120; .* every=timedelta\(minutes=120\)"),
        ("0,5-59/61 * * * *", "minute step must be at most 60"),
        ("*/90 * * * * *", r"timedelta\(seconds=90\)"),
        ("0 */36 * * *", r"timedelta\(hours=36\)"),
        ("0 0 1/45 * *", r"timedelta\(days=45\)"),
        ("0 0 1 */18 *", "month step must be at most 12"),
        ("0 0 * * */14", r"timedelta\(days=14\)"),
        ("0 0 * * mon/2", "ambiguous about Sunday"),
        ("0 0 1-7 * mon#1", "use two schedules"),
        ("0 0 15W * mon", "use two schedules"),
        ("0 0 30 2 */2", "no date matches"),
        ("0 0 0 * *", "day of month must be 1 to 31, not '0'"),
        ("0 0 * * monday", "weekday must be 0 to 7 or sun to sat, not 'monday'"),
        ("0 0 0 * * monday", "weekday must be 0 to 7"),
        ("0 0 * * mon#6", "not a value, a range or a step"),
        ("0 1,,2 * * *", "not a value, a range or a step"),
        ("0 12 * * ? *", "month '\\?' is not a value"),
        ("0 0 12 * * ? 2030", "five fields, or six"),
        ("H(0-29) * * * *", "random and hashed"),
        ("0~30 * * * *", "random and hashed"),
        ("@every 5m", "use every="),
        ("CRON_TZ=Asia/Tokyo 0 3 * * *", "pass the zone as timezone="),
        ("TZ=UTC @daily", "pass the zone as timezone="),
        ("0 3 * * * # nightly", "only the time fields"),
    ],
)
def test_invalid_expression_raises_config_error_with_the_cause(expression, message):
    with pytest.raises(ConfigError, match=message):
        Timing.checked(cron=expression)


@pytest.mark.parametrize(
    "line",
    [
        "0 3 * * * /opt/hunter2.sh",
        "0 3 * * * root mysqldump -phunter2",
        "@daily backup --password hunter2",
        "@reboot backup --password hunter2",
        "0 3 * * backup --password=hunter2",
        "PGPASSWORD=hunter2\n0 3 * * * pg_dump",
    ],
)
def test_pasted_crontab_line_is_rejected_without_quoting_its_command(line):
    with pytest.raises(ConfigError, match="only the time fields") as raised:
        Timing.checked(cron=line)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("cron", ["30 2 * * *", "@daily", "0 9-9 * * *", "0 */2 * * *", "* 9-17 * * *", "0 0 8 * * *"])
def test_expression_that_names_its_hours_has_fixed_hours(cron):
    assert Timing.checked(cron=cron).has_fixed_hours()


@pytest.mark.parametrize("options", [{"cron": "@hourly"}, {"cron": "0 5 0-23 * * *"}, {"every": 86400}])
def test_interval_or_hourly_expression_has_no_fixed_hours(options):
    assert not Timing.checked(**options).has_fixed_hours()
