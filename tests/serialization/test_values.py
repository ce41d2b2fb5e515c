"""Standard types, their subclasses and other libraries' scalars arrive equal, or are rejected with a remedy."""

import dataclasses
import enum
import ipaddress
import json
from collections import ChainMap, Counter, OrderedDict, UserList, UserString, defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from types import MappingProxyType
from typing import Annotated, Any, Literal, NamedTuple, NewType, NotRequired, TypedDict, Union
from uuid import UUID
from zoneinfo import ZoneInfo

import dateutil.tz
import msgspec
import numpy
import pendulum
import pytest
from django.db.models import IntegerChoices, TextChoices
from django.utils.functional import lazystr
from django.utils.safestring import SafeString
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from markupsafe import Markup

from inproc_queue import ArgumentError, current_job
from inproc_queue.policies import key_text
from tests.serialization.support import SIZE_LIMIT, load_argument, make_echo, make_signature, round_trip, store_argument

OSLO = ZoneInfo("Europe/Oslo")
ID = UUID(int=7)
REPEATED_HOUR = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=OSLO)
SKIPPED_HOUR = datetime(2030, 3, 31, 2, 30, tzinfo=OSLO)

UserId = NewType("UserId", UUID)
Tree = Union[UUID, str, list["Tree"]]  # noqa: UP007


class Status(TextChoices):
    PAID = "paid"


class Level(IntegerChoices):
    HIGH = 3


class Shape(enum.Enum):
    SQUARE = (1, 1)


class Point(NamedTuple):
    x: int
    y: Any


class Event(TypedDict):
    at: datetime
    note: NotRequired[str]


class Money(int):
    def __new__(cls, cents, currency):
        return super().__new__(cls, cents)


@dataclasses.dataclass
class Line:
    sku: str


STANDARD_VALUES = [
    ID,
    Decimal("1.10"),
    Decimal("NaN"),
    b"\0\xff",
    bytearray(b"a"),
    date(2030, 1, 2),
    time(3, 4, 5, 6),
    time(3, tzinfo=UTC),
    time(3, tzinfo=OSLO),
    datetime(2030, 1, 2, 3),
    datetime(2030, 1, 2, tzinfo=UTC),
    datetime(2030, 1, 2, tzinfo=timezone(timedelta(minutes=-90, seconds=1))),
    REPEATED_HOUR,
    SKIPPED_HOUR,
    timedelta(days=-1, microseconds=1),
    OSLO,
    float("nan"),
    float("-inf"),
    1 + 2j,
    Fraction(1, 3),
    range(10**12),
    Path("/srv/a b"),
    PureWindowsPath("C:/a"),
    ipaddress.ip_address("::1"),
    ipaddress.ip_network("10.0.0.0/8"),
    {1, 2},
    frozenset({(1, "a")}),
    {1: "a", "1": "b", None: "c", (1, 2): "d", 1.5: "e", ID: "f", False: "g"},
    (ID, (1, 2)),
    OrderedDict(b=1, a=2),
    Counter("aab"),
    defaultdict(list, a=[1]),
    deque([1], maxlen=3),
]
TAG_LOOKALIKES = [{"$uuid": [str(ID)]}, {"$dict": [[["a", 1]]]}, {"$secret": 1}, {"$unknown": None}, "~1", "!1"]


@pytest.mark.parametrize("value", STANDARD_VALUES, ids=repr)
def test_standard_type_needs_no_annotation(value):
    for container in (value, [{"key": value}]):
        assert list(map(repr, round_trip(Any, container))) == [repr(container)] * 3


@pytest.mark.parametrize("value", TAG_LOOKALIKES, ids=repr)
def test_data_that_looks_like_a_tag_stays_data(value):
    for container in (value, [value, ID], {"$uuid": [value, ID]}):
        assert round_trip(Any, container) == [container] * 3
    assert load_argument(Any, json.dumps([[value], {}])) == value
    assert make_signature(Any).result.decode(json.dumps(value)) == value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (SafeString("<b>"), "<b>"),
        (Markup("<b>"), "<b>"),
        (lazystr("hello"), "hello"),
        (UserString("hello"), "hello"),
        (Status.PAID, "paid"),
        (Level.HIGH, 3),
        (Money(5, "EUR"), 5),
        (memoryview(b"a"), b"a"),
        (numpy.int64(3), 3),
        (numpy.uint8(3), 3),
        (numpy.float32(0.5), 0.5),
        (numpy.float64(0.1), 0.1),
        (numpy.bool_(True), True),
        (numpy.str_("a"), "a"),
        (numpy.datetime64("2030-01-02"), date(2030, 1, 2)),
        (numpy.datetime64("2030-01-02T03:04", "us"), datetime(2030, 1, 2, 3, 4)),
        (numpy.timedelta64(5, "us"), timedelta(microseconds=5)),
        (pendulum.datetime(2030, 10, 27, 2, 30, tz="Europe/Oslo"), REPEATED_HOUR),
        (pendulum.date(2030, 1, 2), date(2030, 1, 2)),
        (pendulum.duration(days=-9, seconds=5), timedelta(days=-9, seconds=5)),
        (datetime(2030, 1, 2, tzinfo=dateutil.tz.gettz("Europe/Oslo")), datetime(2030, 1, 2, tzinfo=OSLO)),
        (Point(1, 2), (1, 2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_subclass_or_foreign_scalar_arrives_as_the_standard_type(value, expected):
    cls = type(expected)
    for annotation in (Any, cls):
        assert round_trip(annotation, value) == [expected] * 3
        assert {type(arrived) for arrived in round_trip(annotation, value)} == {cls}
    for annotation in (Any, dict[cls, list[cls]]):
        assert list(map(repr, round_trip(annotation, {value: [value]}))) == [repr({expected: [expected]})] * 3


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, MappingProxyType({"a": 1})),
        (Any, UserList([1])),
        (Any, {"a": 1}.keys()),
        (Mapping[str, int], ChainMap({"a": 1})),
        (dict[str, int], defaultdict(lambda: 1, a=2)),
        (Status, "paid"),
        (Literal["paid"], Status.PAID),
        (float, numpy.int64(1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_equal_value_of_another_type_arrives(annotation, value):
    assert round_trip(annotation, value) == [value] * 3


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Markup, Markup("<b>")),
        (numpy.float32, numpy.float32("nan")),
        (pendulum.DateTime, pendulum.datetime(2030, 1, 2, tz="Europe/Oslo")),
        (pendulum.DateTime, pendulum.naive(2030, 1, 2)),
        (Counter[str], Counter("aab")),
        (list[datetime], [REPEATED_HOUR, SKIPPED_HOUR]),
        (list[float], [float("inf"), 1]),
        (float | None, float("nan")),
        (Sequence[float], [2**53 + 1]),
        (int, True),
        (str | UUID, ID),
        (str | UUID, str(ID)),
        (tuple[str | UUID, ...], ("a", "b")),
        (list[date | datetime], [date(2030, 1, 2), datetime(2030, 1, 2)]),
        (dict[Status | int, Shape], {Status.PAID: Shape.SQUARE}),
        (Point, Point(1, ID)),
        (Event, {"at": REPEATED_HOUR}),
        (UserId | str, ID),
        (Tree, [ID, ["a", [ID]]]),
        ("OnlyInStubs[int]", ID),
    ],
    ids=lambda value: type(value).__name__,
)
def test_annotated_type_arrives(annotation, value):
    assert list(map(repr, round_trip(annotation, value))) == [repr(value)] * 3


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, float("nan")),
        (str, numpy.int64(1)),
        (list[int], [1, ID]),
        (tuple[int, UUID], (1, ID, 2)),
        (dict[str, int], {1: 1}),
        (Event, {"note": SafeString("a")}),
        (Annotated[int, msgspec.Meta(ge=0)], -1),
        (Literal["open"], Status.PAID),
        (Line, Line(ID)),
        (UUID, str(ID)),
        (None, 5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_mismatch_is_rejected_as_an_argument_and_stored_as_a_result(annotation, value):
    with pytest.raises(ArgumentError, match=r"argument 'value' .*; convert it, or correct the annotation"):
        store_argument(annotation, value)
    text = make_signature(annotation).result.encode(value, SIZE_LIMIT).decode()
    result = make_signature(annotation).result.decode(text)
    assert result == value or repr(result) == "nan"


@pytest.mark.parametrize(
    ("annotation", "value", "remedy", "new_annotation", "convert"),
    [
        (Any, Line("a"), "annotate it with Line", Line, None),
        (Any, {Shape.SQUARE: 1}, "has a key that .* annotate it with Shape", dict[Shape, int], None),
        (Money, Money(5, "EUR"), "annotate it as int", int, None),
        (Any, numpy.arange(3), r"\.tolist\(\)", Any, numpy.ndarray.tolist),
        (Any, {"a": 1}.values(), r"list\(\)", Any, list),
        (Any, numpy.datetime64(1, "ns"), r'astype\("M8', Any, lambda value: value.astype("M8[us]").tolist()),
        (Any, numpy.timedelta64(1000, "ns"), r'astype\("m8', Any, lambda value: value.astype("m8[us]").tolist()),
        (str, "\udc80", "surrogatepass", bytes, lambda value: value.encode(errors="surrogatepass")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_remedy_works(annotation, value, remedy, new_annotation, convert):
    with pytest.raises(ArgumentError, match=remedy):
        store_argument(annotation, value)
    value = convert(value) if convert else value
    assert round_trip(new_annotation, value) == [value] * 3


def test_limits_apply_to_containers_that_are_not_built_in():
    cycle = deque()
    cycle.append(cycle)
    for annotation in (Any, Sequence[Any]):
        with pytest.raises(ArgumentError, match="contains itself"):
            store_argument(annotation, cycle)
        with pytest.raises(ArgumentError, match="larger than the limit"):
            store_argument(annotation, deque([UserList([["x" * 1000] * 1000] * 1000)] * 1000))


def test_limit_key_of_a_converted_value_equals_that_of_the_standard_value():
    assert [key_text(key) for key in (numpy.int64(42), lazystr("a"), (Markup("a"), 1))] == ["42", "a", '["a",1]']


keys = st.one_of(
    st.sampled_from(["$uuid", "$dict", "$", "a", None, True]),
    st.integers(),
    st.uuids(),
    st.binary(max_size=3),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=st.sampled_from([None, UTC, OSLO])),
)
values = st.recursive(
    keys | st.floats(allow_nan=False) | st.frozensets(keys, max_size=2),
    lambda items: st.lists(items, max_size=3) | st.dictionaries(keys | st.tuples(keys), items, max_size=2),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
@given(values)
def test_any_nesting_of_standard_types_arrives_equal(value):
    assert round_trip(Any, value) == [value] * 3


def test_arguments_results_steps_and_progress_survive_both_databases(jobs):
    step_results = []

    @jobs.task(retries=1, backoff=0)
    def repeat_step(value):
        step_results.append(current_job().step("first", lambda: value if not step_results else None))
        current_job().report({"id": ID})
        if len(step_results) == 1:
            raise ConnectionError
        return value

    value = [*STANDARD_VALUES, *TAG_LOOKALIKES]
    job = repeat_step.enqueue(value)
    with jobs.running():
        assert repr([job.wait(20), *step_results]) == repr([value] * 3)
    assert job.refresh().progress == {"id": ID}


def test_job_args_are_plain_json(jobs):
    echo = jobs.task(make_echo(Any))
    value = {1: [ID, b"a", {2}, REPEATED_HOUR, float("inf"), {"$uuid": 1}, {1: "a", "1": "b"}]}
    expected = {
        "1": [str(ID), "YQ==", [2], "2030-10-27T02:30:00+01:00", "Infinity", {"$uuid": 1}, [[1, "a"], ["1", "b"]]]
    }
    assert jobs.get(echo.enqueue(value).id).args == [expected]
    assert echo.enqueue(value=value).kwargs == {"value": expected}
    assert jobs.schedules.set("hourly", echo, every=3600, args=[value]).args == [expected]
