"""Rows of database queries: tuples, SQLAlchemy's row classes, and their sizes."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy

from inproc_queue import ArgumentError
from inproc_queue.fidelity import Unfit, survey
from inproc_queue.serialization.stored_arguments import parse_arguments
from tests.serialization.support import make_signature, round_trip, store_argument


@pytest.fixture
def row():
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        yield connection.execute(sqlalchemy.text("SELECT 1 AS id, 'tea' AS item")).one()
    engine.dispose()


def test_list_of_tuples_is_about_as_large_as_its_json():
    rows = [(index, "ab") for index in range(1000)]
    text = store_argument(Any, rows)
    assert len(text) < len(store_argument(Any, list(map(list, rows)))) + 30
    assert parse_arguments(text).to_plain_json() == ([list(map(list, rows))], {})
    assert round_trip(Any, rows) == [rows] * 3


@pytest.mark.parametrize(
    "value",
    [
        [()],
        [(1.5, float("inf"))],
        ({"$set": [[]]},),
        [(1,), [2]],
        [[(uuid4(), (1,))]],
        [{"$tuple": [[1]]}],
        {"$tuples": [[[1]]]},
    ],
)
def test_lists_that_resemble_rows_arrive_equal(value):
    assert round_trip(Any, value) == [value] * 3


def test_tuples_do_not_become_lists_when_their_tags_exceed_the_limit():
    value = [{"point": (1, 2)}] * 100  # 1,601 bytes without tags.
    with pytest.raises(ArgumentError, match="larger than the limit of 2,000 bytes"):
        make_signature(Any).encode([value], {}, 2000)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list, ((1, Decimal("4.50")), (2, uuid4()))),
        (list, ((1, 2),)),
        (list[datetime], (datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Berlin")),)),
    ],
)
def test_list_annotation_converts_tuple_and_preserves_its_items(annotation, value):
    assert round_trip(annotation, value) == [list(value)] * 3


def test_result_annotated_with_row_class_is_stored_as_standard_value(row):
    for annotation, value, expected in [
        (Sequence[sqlalchemy.Row], [row], [(1, "tea")]),
        (sqlalchemy.RowMapping, row._mapping, {"id": 1, "item": "tea"}),
    ]:
        codec = make_signature(annotation).result
        assert codec.decode(codec.encode(value, 1000).decode()) == expected


def test_argument_annotated_with_row_class_is_rejected_with_remedy(row):
    with pytest.raises(ArgumentError, match="annotate it as tuple"):
        store_argument(sqlalchemy.Row, row)
    assert round_trip(tuple, row) == [(1, "tea")] * 3


@pytest.mark.parametrize("number", [10**4000, Decimal("1" * 4000)], ids=["int", "Decimal"])
def test_long_numbers_are_measured_before_encoding(number):
    with pytest.raises(Unfit, match="larger than the limit"):
        survey([number] * 1000, 1 << 20)


@pytest.mark.parametrize(("value", "remedy"), [({"tags": []}.items(), "list"), (UTC, "ZoneInfo")])
def test_rejection_names_a_conversion(value, remedy):
    with pytest.raises(ArgumentError, match=f"cannot be stored; .*`{remedy}"):
        store_argument(Any, value)
