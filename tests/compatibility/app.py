"""The application whose jobs are in the dumps. It runs under release 0.1 and under the current code."""

import asyncio
import logging
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic

from inproc_queue import Abort, Concurrency, JobQueue, Rate, Retention, Snooze, current_job

DELAY_SECONDS = 3000
"""The length of every delay, backoff, hold and window that is pending in the dumps."""

logger = logging.getLogger(__name__)
logger.setLevel(logging.INFO)


class Color(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


class Parcel(msgspec.Struct):
    weight: float


@dataclass
class OrderLine:
    sku: str
    price: Decimal


class Address(pydantic.BaseModel):
    city: str
    country: str = "FR"


class Customer(pydantic.BaseModel):
    name: str
    nickname: str | None = None
    address: Address | None = None


class Scores(pydantic.RootModel[list[int]]):
    pass


CUSTOMER = Customer(name="Ada", address=Address(city="Paris"))
ZONED_DATETIME = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
ORDER_LINES = [OrderLine("tea", Decimal("4.50"))]
LARGE_TEXT = "0123456789" * 200
TYPED_ARGUMENTS = {
    "zoned": ZONED_DATETIME,
    "utc": datetime(2026, 1, 2, 3, 4, 5, 678, tzinfo=UTC),
    "offset": datetime(2026, 1, 2, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    "naive": datetime(2026, 1, 2, 3, 4),
    "day": date(2026, 2, 28),
    "time_of_day": time(23, 59),
    "duration": timedelta(days=1, microseconds=5),
    "uuid": UUID(int=42),
    "amount": Decimal("1.10"),
    "path": Path("reports/a.pdf"),
    "content": b"\x00\xff",
    "color": Color.RED,
    "pair": (1, "a"),
    "numbers": frozenset({1, 2}),
    "names_by_id": {7: "seven"},
    "point": Point(1, 2),
    "parcel": Parcel(1.5),
    "lines": ORDER_LINES,
    "customer": CUSTOMER,
    "customers": [CUSTOMER, Customer(name="Bob", nickname=None)],
    "scores": Scores([1, 2]),
}
PLAIN_JSON = [
    None,
    True,
    2**63,
    0.1,
    "quote ' backslash \\ percent %s newline \n nul \x00 é 😀",
    "2026-01-02T03:04:05Z",
    # Release 0.1 gave these keys no meaning in an unannotated value, so no later type tag may capture them.
    {"$unset": ["a"], "$root": 1},
    {"$type": "uuid", "value": "00000000-0000-0000-0000-00000000002a"},
    {"$uuid": ["00000000-0000-0000-0000-00000000002a"]},
    {"$bytes": ["AA=="]},
    {"$tuple": [[1, 2]]},
    {"$dict": [[[1, 2]]]},
    {"$json": [1]},
]


def create_app(url=None, *, is_generating=False):
    """Return the queue and its tasks. With `is_generating`, some tasks fail, snooze or never return."""
    jobs = JobQueue(url, retention=Retention(age=timedelta(days=30)))
    calls = []

    def block_while_generating():
        if is_generating:
            threading.Event().wait()

    @jobs.task(name="echo")
    def echo(value, suffix=None):
        calls.append(value)
        return value if suffix is None else value + suffix

    @jobs.task(name="accept_typed")
    def accept_typed(
        zoned: datetime,
        utc: datetime,
        offset: datetime,
        naive: datetime,
        day: date,
        time_of_day: time,
        duration: timedelta,
        uuid: UUID,
        amount: Decimal,
        path: Path,
        content: bytes,
        color: Color,
        pair: tuple[int, str],
        numbers: frozenset[int],
        names_by_id: dict[int, str],
        point: Point,
        parcel: Parcel,
        lines: list[OrderLine],
        customer: Customer,
        customers: list[Customer],
        scores: Scores,
    ) -> None:
        arguments = locals()
        app.typed_arguments = {name: arguments[name] for name in TYPED_ARGUMENTS}

    @jobs.task(name="get_customer")
    def get_customer() -> Customer:
        return CUSTOMER

    @jobs.task(name="get_datetime")
    async def get_datetime() -> datetime:
        return ZONED_DATETIME

    @jobs.task(name="get_order_lines")
    def get_order_lines() -> list[OrderLine]:
        return ORDER_LINES

    @jobs.task(name="get_unserializable")
    def get_unserializable():
        return object()

    @jobs.task(name="get_meta")
    def get_meta():
        return current_job().meta

    @jobs.task(name="fail", retries=1, backoff=0)
    def fail():
        if is_generating:
            raise ValueError("first line\nsecond line")
        return "fixed"

    @jobs.task(name="abort")
    def abort():
        raise Abort("no such order")

    @jobs.task(name="time_out", timeout=0.01, retries=0)
    async def time_out():
        await asyncio.Event().wait()

    @jobs.task(name="always_fail", retries=1, backoff=lambda failures, error: DELAY_SECONDS)
    def always_fail():
        raise ConnectionError(f"attempt {current_job().attempt}")

    @jobs.task(name="checkout", concurrency=Concurrency(1, key=lambda account, **_: account, group="account"))
    def checkout(account: int, label: str) -> Decimal:
        def charge() -> OrderLine:
            calls.append(f"charge {label}")
            return ORDER_LINES[0]

        job = current_job()
        line = job.step("charge", charge)
        logger.info("attempt %d of %s", job.attempt, label)
        job.report({"done": job.attempt, "total": 3})
        block_while_generating()
        calls.append(f"ship {label}")
        return line.price

    @jobs.task(name="block")
    def block(value):
        block_while_generating()
        calls.append(value)
        return value

    @jobs.task(name="block_once", on_crash="fail")
    def block_once():
        block_while_generating()

    @jobs.task(name="discard_excess", concurrency=Concurrency(1, excess="discard"))
    def discard_excess(value):
        return value

    @jobs.task(name="fetch", rate=Rate(1, per=DELAY_SECONDS, key=lambda host: host))
    def fetch(host):
        return host

    @jobs.task(name="hold_key", rate=Rate(100, key=lambda host: host))
    def hold_key(host):
        if is_generating:
            raise Snooze(DELAY_SECONDS, hold="key")
        return host

    @jobs.task(name="hold_queue", queue="held")
    def hold_queue():
        if is_generating:
            raise Snooze(DELAY_SECONDS, hold="queue")
        return "released"

    @jobs.task(name="fan_out")
    def fan_out():
        current_job().add([echo.enqueue(20), echo.using(delay=DELAY_SECONDS).enqueue(300)])
        return 1

    @jobs.task(name="collect")
    def collect():
        return [job.result if job.state == "succeeded" else job.error for job in current_job().dependencies]

    @jobs.batch_task(10, name="double")
    def double(numbers: list[int]) -> list[int]:
        return [2 * number for number in numbers]

    @jobs.task(name="poll", every=DELAY_SECONDS, overlap=False)
    def poll():
        return "polled"

    @jobs.task(name="nightly", cron="0 3 * * *", timezone="Asia/Tokyo")
    def nightly():
        return "reported"

    encode = jobs.remote("encode", queue="video")
    app = SimpleNamespace(**locals())
    return app
