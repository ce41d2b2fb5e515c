"""pydantic models, dataclasses, structs and attrs classes arrive equal, also after their class has changed."""

import dataclasses
import importlib
import re
import sys
from datetime import date, datetime
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, PrivateAttr, SecretBytes, SecretStr, create_model

from inproc_queue import ArgumentError
from inproc_queue.codec import PLAIN
from inproc_queue.signature import Signature
from tests.serialization.support import SIZE_LIMIT, load_argument, make_signature, round_trip, store_argument

T = TypeVar("T")
ID = UUID(int=7)
START = datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Oslo"))
Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Order(BaseModel, extra="allow", frozen=True):
    price: Cents
    tags: list[str] = []
    order_id: int = Field(0, validation_alias="id", serialization_alias="orderId")
    internal_id: int = Field(0, exclude=True)
    reference: str = Field("", alias="$ref")
    _attempts: list[date] = PrivateAttr(default_factory=list)

    @pydantic.field_validator("tags", mode="before")
    @classmethod
    def split_tags(cls, text):
        return text.split(",")

    @cached_property
    def lookup(self):
        return object()


class Salary(pydantic.Secret[int]):
    pass


class Account(BaseModel):
    key: SecretStr
    certificate: SecretBytes | None = None
    salary: Salary | None = None
    homepages: list[HttpUrl] = []
    pattern: re.Pattern | None = None


class Created(BaseModel):
    id: int


class Deleted(BaseModel):
    id: int


class CreatedByUser(Created):
    order: Order


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Node(BaseModel):
    start: datetime = START
    event: Created | Deleted | None = None
    pet: Cat | Dog = Field(Cat(), discriminator="kind")
    children: list["Node"] = []
    payload: Any = None


class Page(BaseModel, Generic[T]):
    items: list[T]


class Converted(BaseModel):
    day: Annotated[str, AfterValidator(date.fromisoformat)]


@dataclasses.dataclass
class Prefixed:
    name: str

    def __post_init__(self):
        self.name = f"Dr {self.name}"
        self.length = len(self.name)


@pydantic.dataclasses.dataclass(frozen=True)
class Price:
    amount: Cents


class Doubled(msgspec.Struct):
    number: int

    def __post_init__(self):
        self.number *= 2


@attrs.frozen
class Tagged:
    _id: UUID | str


def make_order():
    order = Order(price=5, tags="a,b", id=3, internal_id=4, note=ID)
    order._attempts.append(date(2030, 1, 1))
    assert order.lookup
    return order


RECORDS = [
    (Order, make_order()),
    (dict[str, list[Order | None]], {"a": [make_order(), None]}),
    (Account, Account(key="k", certificate=b"\xff", salary=5, homepages=["https://example.org"], pattern="a+")),
    (Created | Deleted, Deleted(id=1)),
    (list[Created | Deleted], [Deleted(id=1), Created(id=1)]),
    (Created | CreatedByUser, CreatedByUser(id=1, order=make_order())),
    (Node, Node(children=[Node(event=Deleted(id=1), pet=Dog())], payload={1: {ID}})),
    (Node, Node(start=datetime(2030, 1, 1), payload=(1, 2))),
    (Page[Order], Page[Order](items=[make_order()])),
    (Page[Order], Page(items=[make_order()])),
    (pydantic.RootModel[list[Cents]], pydantic.RootModel[list[Cents]]([1])),
    (Converted, Converted(day="2030-01-01")),
    (HttpUrl, HttpUrl("https://example.org/a")),
    (pydantic.AwareDatetime, START),
    (SecretStr, SecretStr("k")),
    (Any, {SecretStr("k"): [SecretBytes(b"k")]}),
    (Prefixed, Prefixed("Kim")),
    (set[Price], {Price(5)}),
    (Doubled, Doubled(1)),
    (Tagged, Tagged(ID)),
]


@pytest.mark.parametrize(("annotation", "record"), RECORDS, ids=lambda value: type(value).__name__)
def test_record_arrives_equal(annotation, record):
    for arrived in round_trip(annotation, record):
        assert arrived == record and repr(arrived) == repr(record)
        assert getattr(arrived, "model_fields_set", None) == getattr(record, "model_fields_set", None)
        assert getattr(arrived, "length", None) == getattr(record, "length", None)


def test_validators_run_once():
    calls = []
    model = create_model("Counted", number=(Annotated[int, AfterValidator(lambda n: calls.append(n) or n)], ...))
    assert [arrived.number for arrived in round_trip(model, model(number=1))] == [1, 1, 1]
    assert calls == [1]


def test_stored_text_has_no_class_or_module_name():
    text = store_argument(Created | Deleted, Deleted(id=1))
    assert "Deleted" not in text and "test_records" not in text


def test_subclass_is_rejected_as_an_argument_and_stored_as_a_result():
    event = CreatedByUser(id=1, order=make_order())
    with pytest.raises(ArgumentError, match=r"annotate it as `Created \| CreatedByUser`"):
        store_argument(Created, event)
    for annotation in (Created, BaseModel):
        text = make_signature(annotation).result.encode(event, SIZE_LIMIT).decode()
        assert make_signature(annotation).result.decode(text) == event


def test_process_without_the_task_reads_a_record_as_a_dict():
    text = make_signature(Created | Deleted).result.encode(Deleted(id=1), SIZE_LIMIT).decode()
    assert PLAIN.decode(text) == {"id": 1}


def test_changed_model_gets_defaults_or_fails():
    old_model = create_model("Invoice", price=(Cents, ...), note=(str, ""))
    text = store_argument(old_model, old_model(price=5))
    for model in (
        create_model("Invoice", price=(Cents, ...), currency=(str, "EUR")),
        create_model("Renamed", price=(Cents, ...), note=(str, ""), currency=(str, "EUR")),
    ):
        assert load_argument(model, text) == model(price=5)
    with pytest.raises(ValueError, match="no value for the field 'currency'"):
        load_argument(create_model("Invoice", price=(Cents, ...), currency=(str, ...)), text)
    with pytest.raises(ValueError, match="does not fit its annotation"):
        load_argument(create_model("Invoice", price=(Cents, ...), note=(date, ...)), text)


def test_member_that_left_a_union_does_not_become_another():
    with pytest.raises(ValueError, match="no longer refers to"):
        load_argument(Created, store_argument(Created | Deleted, Deleted(id=1)))


def test_value_from_an_enqueuer_without_annotations_is_converted():
    @dataclasses.dataclass
    class Booking:
        id: str
        day: date

    text = store_argument(Any, {"id": ID, "day": "2030-01-02"})
    assert load_argument(Booking, text) == Booking(str(ID), date(2030, 1, 2))


def test_class_imported_under_type_checking_arrives(tmp_path, monkeypatch):
    (tmp_path / "deferred_tasks.py").write_text(
        "from __future__ import annotations\n"
        "from typing import TYPE_CHECKING\n"
        "if TYPE_CHECKING:\n"
        "    from _typeshed import StrPath\n"
        "    from deferred_models import Item\n"
        "def pack(items: list[Item | StrPath]): ...\n"
    )
    (tmp_path / "deferred_models.py").write_text("import msgspec\nclass Item(msgspec.Struct):\n    sku: str\n")
    monkeypatch.syspath_prepend(tmp_path)
    pack = importlib.import_module("deferred_tasks").pack
    assert Signature("pack", pack).decode(Signature("pack", pack).encode([[ID]], {}, SIZE_LIMIT))[0] == [[ID]]
    assert "deferred_models" not in sys.modules
    item = importlib.import_module("deferred_models").Item("tea")
    assert Signature("pack", pack).decode(Signature("pack", pack).encode([[item]], {}, SIZE_LIMIT))[0] == [[item]]
