import dataclasses
import enum
import random
import sys
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from inproc_queue import ArgumentError, JobQueue, ResultError
from inproc_queue.codec import Codec
from tests.support.waiting import reach

HELSINKI = ZoneInfo("Europe/Helsinki")


class Colour(enum.StrEnum):
    RED = "red"


@dataclasses.dataclass
class Line:
    price: Decimal
    extra: Any = None


@dataclasses.dataclass
class GiftLine(Line):
    pass


class Point(NamedTuple):
    x: int
    y: int


class Box(msgspec.Struct):
    corner: Point


class Address(pydantic.BaseModel):
    city: str | None = None
    zip_code: str = pydantic.Field("none", alias="zip")


class Patch(pydantic.BaseModel, extra="allow"):
    id: UUID = pydantic.Field(default_factory=uuid4)
    name: str | None = None
    addresses: dict[str, list[Address]] = {}


class Money(pydantic.BaseModel):
    cents: int
    currency: str = "EUR"

    @pydantic.model_serializer
    def everything(self):
        return {"cents": self.cents, "currency": self.currency}


def typed(annotation, body=lambda value: value):
    def task(value):
        return body(value)

    task.__annotations__ = {"value": annotation, "return": annotation}
    return task


FAITHFUL = [
    (Any, {"text": "\0 é 🙂 ' \" \\ \n %s :id @id", "numbers": [2**64, -(10**40), 1.0, -0.0, 1e308, True, None]}),
    (str, "é" * 100_000),
    (float, 1),
    (bytes, b"\0\xff"),
    (datetime, datetime(2030, 1, 2, 3, 4, 5, 6)),
    (datetime, datetime(2030, 1, 2, tzinfo=UTC)),
    (datetime | None, datetime(2030, 10, 27, 3, 30, fold=1, tzinfo=HELSINKI)),
    (tuple[date, time, timedelta], (date(2030, 1, 2), time(3, 4), timedelta(days=-1, microseconds=1))),
    (UUID, UUID(int=7)),
    (Decimal, Decimal("1.10")),
    (Colour, Colour.RED),
    (Path, Path("/srv/a b.txt")),
    (Literal["a", "b"], "a"),
    (set[int], {1, 2}),
    (frozenset[tuple[int, str]], frozenset({(1, "a")})),
    (dict[int, list[UUID]], {1: [UUID(int=1)]}),
    (list[Line], [Line(Decimal("2.50"), {"a": [1]})] * 100),
    (Box, Box(Point(1, 2))),
    (list[Patch] | None, [Patch(name="x", more=1, addresses={"home": [Address(zip="1")]})]),
]


def test_annotations_rebuild_arguments_and_results(jobs):
    received = {}
    batch = [
        jobs.task(typed(annotation, lambda value, n=n: received.setdefault(n, value)), name=f"t{n}").enqueue(value)
        for n, (annotation, value) in enumerate(FAITHFUL)
    ]
    with jobs.running():
        for n, (job, (_, value)) in enumerate(zip(batch, FAITHFUL, strict=True)):
            assert repr(job.wait(20)) == repr(received[n]) == repr(value)


@pytest.mark.parametrize(
    "sent",
    [
        Patch(name=None),
        Patch(addresses={"a": [Address(city="Oulu"), Address(zip="1")]}, more=2),
        pydantic.RootModel[list[Address]]([Address(), Address(city=None)]),
        Money(cents=5),
    ],
    ids=["flat", "nested", "root", "own serializer"],
)
def test_a_model_remembers_which_fields_were_set(local, sent):
    job = local.task(typed(type(sent))).enqueue(sent)
    with local.running():
        arrived = job.wait(20)
    assert arrived.model_fields_set == sent.model_fields_set
    assert arrived.model_dump() == sent.model_dump()
    assert arrived.model_dump(exclude_unset=True) == sent.model_dump(exclude_unset=True)


def nested(depth):
    return [nested(depth - 1)] if depth else []


def endless():
    value = []
    value.append(value)
    return value


REFUSED = [
    (Any, object(), "type object"),
    (Any, "\ud800", "surrogates"),
    (Any, [10**5000], "cannot be stored"),
    (int, "1", "Expected `int`, got `str`"),
    (str, None, "got `null`"),
    (UUID, str(UUID(int=1)), "type str but would arrive as UUID"),
    (Literal["a"], "b", "'b'"),
    (Line, GiftLine(Decimal(1)), "GiftLine but would arrive as Line"),
    (list[Line], [Line(Decimal(1))] * 99 + [Line(Decimal(1), object())], r"at \[99\].extra is of type object"),
    (str | UUID, Decimal(1), "does not fit its annotation"),
    (Any, "x" * (1 << 20), "larger than the limit of 1,048,576 bytes"),
    (Any, [[["x" * 1000] * 1000] * 1000] * 1000, "larger than the limit"),
    (Any, [{"x" * 100_000: 0}] * 100_000, "larger than the limit"),
    (Any, nested(101), "more than 100 levels"),
    (Any, endless(), "contains itself"),
]


@pytest.mark.parametrize("case", range(len(REFUSED)), ids=[why for *_, why in REFUSED])
def test_what_would_not_arrive_is_refused_by_name(local, case):
    annotation, value, why = REFUSED[case]
    task = local.task(typed(annotation))
    for args, kwargs in [((value,), {}), ((), {"value": value})]:
        with pytest.raises(ArgumentError, match=f"argument 'value' .*{why}"):
            task.enqueue(*args, **kwargs)
    assert not Path(local.database.name).exists()


def test_every_kind_of_parameter(local):
    @local.task
    def work(a: UUID, /, b: date = None, *rest: Decimal, self: Colour, **more: bytes):  # noqa: RUF013
        return repr((a, b, rest, self, more))

    args, kwargs = (UUID(int=1), None, Decimal(1), Decimal(2)), {"self": Colour.RED, "a": b"x"}
    with local.running():
        assert work.enqueue(*args, **kwargs).wait(20) == work(*args, **kwargs)
    with pytest.raises(ArgumentError, match="argument '#3'"):
        work.enqueue(UUID(int=1), None, "one", self=Colour.RED)


@pytest.mark.parametrize(
    ("args", "kwargs", "why"),
    [((), {}, "'to'"), ((1, 2, 3), {}, "too many"), ((), {"too": 1}, "'too'"), ((1,), {"to": 1}, "multiple values")],
)
def test_a_call_must_fit_the_signature(local, args, kwargs, why):
    with pytest.raises(ArgumentError, match=why):
        local.task(lambda to, text="": None).enqueue(*args, **kwargs)


def test_changes_after_the_enqueue_do_not_reach_the_task(local):
    value = (1, [2], nested(90))
    job = local.task(lambda value: repr(value)).enqueue(value)
    value[1].append(3)
    with local.running():
        assert job.wait(20) == repr((1, [2], nested(90)))


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Any, {"point": (1, 2)}, {"point": (1, 2)}),
        (list, [(1, 2)], [(1, 2)]),
        (dict[str, Any], {"point": (1, 2)}, {"point": (1, 2)}),
        (Sequence[int], (1, 2), (1, 2)),
        (list[int] | tuple[str, ...], ("a",), ("a",)),
        (list[int], (1, 2), [1, 2]),
        (list[str | UUID], ("a",), ["a"]),
    ],
    ids=str,
)
def test_tuple_stays_a_tuple_unless_it_is_annotated_as_a_list(annotation, value, expected):
    for codec in (Codec(annotation), Codec(annotation, is_result=True)):
        assert codec.decode(codec.encode(value, 1000)) == expected


def test_max_size_bounds_all_arguments_together(sqlite_url):
    with pytest.raises(ArgumentError, match=r"'b' takes the arguments past the limit of 100 bytes"):
        JobQueue(sqlite_url, max_size=100).task(lambda a, b: None).enqueue("x" * 60, "x" * 60)


def test_a_result_that_cannot_be_stored_leaves_the_job_succeeded(jobs):
    results = {"type object": object(), "type Line": Line(1), "larger than": "x" * (2 << 20), "surrogates": "\ud800"}
    batch = jobs.task(lambda why: results[why]).enqueue_many((why,) for why in results)
    with jobs.running():
        for job, why in zip(batch, results, strict=True):
            with pytest.raises(ResultError, match=f"succeeded, but its result .*{why}"):
                job.wait(20)
            assert (job.state, job.attempts) == ("succeeded", 1)


@pytest.mark.parametrize(
    "damage", ["'{not json'", "'[1]'", "''", """'[["seven"],{}]'""", "x'fffe'", "CAST(x'ff' AS TEXT)"]
)
def test_a_row_that_cannot_be_decoded_fails_alone(local, damage):
    before, damaged, after = local.task(typed(int)).enqueue_many([(1,), (2,), (3,)])
    local.database.write(lambda db: db.execute(f"UPDATE ipq_jobs SET args = {damage} WHERE id = :id", id=damaged.id))
    with local.running():
        assert (before.wait(20), after.wait(20)) == (1, 3)
        assert "stored arguments cannot be read" in reach(damaged, "failed").error
    assert damaged.attempts == 1 and len(local.find()) == 3


@pytest.mark.parametrize("future", ["from __future__ import annotations", ""])
def test_annotations_that_exist_only_for_the_type_checker(script, future):
    quote = "" if future or sys.version_info >= (3, 14) else "'"
    source = f"""
        {future}
        from datetime import date
        from typing import TYPE_CHECKING
        from inproc_queue import JobQueue

        if TYPE_CHECKING:
            from shop import OrderId, Shop

        def lifespan(jobs: {quote}Shop{quote}):
            yield

        jobs = JobQueue(lifespan=lifespan)

        @jobs.task
        def ship(orders: {quote}list[OrderId]{quote}, day: {quote}Later{quote}) -> {quote}OrderId{quote}:
            return orders[0] + day.year

        Later = date
        with jobs.running():
            print(ship.enqueue([1], date(2030, 1, 1)).wait(60))
        """
    assert script(source).stdout == "2031\n"


def test_calls_of_changing_shapes_each_get_their_own_arguments(jobs):
    @jobs.task
    def task(a: int = 0, b: float | None = None, c: UUID | None = None, *rest: int, flag: bool = False):
        return repr((a, b, c, rest, flag))

    chance, values = random.Random(1), (7, 2, uuid4(), 8, 9)
    calls = [(values[: chance.randrange(6)], chance.choice([{}, {"flag": True}])) for _ in range(60)]
    stored = [task.enqueue(*args, **kwargs) for args, kwargs in calls]
    with jobs.running(threads=1):
        assert [job.wait(20) for job in stored] == [task(*args, **kwargs) for args, kwargs in calls]
