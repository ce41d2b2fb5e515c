"""A task receives what the caller passed, or `enqueue` refuses and names the argument."""

import dataclasses
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from inproc_queue import ArgumentError
from inproc_queue.signature import Signature
from tests.api.test_arguments import Address, Colour, Line, typed

seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)

floats = st.floats(allow_nan=False, allow_infinity=False)
plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(-(10**30), 10**30) | floats | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=4),
    max_leaves=10,
)
KEYS = {int: st.integers(), str: st.text(max_size=4), UUID: st.uuids(), date: st.dates(), Colour: st.just(Colour.RED)}
LEAVES = KEYS | {
    bool: st.booleans(),
    float: floats,
    bytes: st.binary(max_size=8),
    Decimal: st.decimals(allow_nan=False),
    datetime: st.datetimes(timezones=st.sampled_from([None, UTC])).map(lambda moment: moment.replace(fold=0)),
    time: st.times().map(lambda moment: moment.replace(fold=0)),
    timedelta: st.timedeltas(),
    Line: st.builds(Line, st.decimals(allow_nan=False), plain),
    Address: st.builds(Address) | st.builds(Address, city=st.text(max_size=4)),
}
keys = st.sampled_from(list(KEYS.items()))
kinds = st.recursive(
    st.sampled_from(list(LEAVES.items())) | keys.map(lambda k: (set[k[0]], st.sets(k[1], max_size=3))),
    lambda inner: st.one_of(
        inner.map(lambda k: (list[k[0]], st.lists(k[1], max_size=3))),
        inner.map(lambda k: (k[0] | None, st.none() | k[1])),
        st.tuples(inner, inner).map(lambda p: (tuple[p[0][0], p[1][0]], st.tuples(p[0][1], p[1][1]))),
        st.tuples(keys, inner).map(lambda p: (dict[p[0][0], p[1][0]], st.dictionaries(p[0][1], p[1][1], max_size=3))),
    ),
    max_leaves=4,
)
"""Pairs of an annotation and a strategy for its values."""
awkward = st.floats() | st.decimals() | st.text(st.characters(), max_size=3) | st.builds(object)
hashable = st.one_of(*KEYS.values(), st.none(), st.booleans(), floats)
anything = st.recursive(
    st.one_of(plain, awkward, *LEAVES.values(), st.frozensets(hashable, max_size=2)),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(hashable, inner, max_size=2),
    max_leaves=4,
)


def portrait(value):
    """Equal only for values that are alike in type and content, all the way down."""
    if isinstance(value, Colour):  # Unless it is annotated, it arrives as the equal string.
        return portrait(value.value)
    if type(value) in (list, tuple):
        return type(value), [portrait(item) for item in value]
    if type(value) is dict:
        return "dict", portrait(list(value.items()))
    if type(value) in (set, frozenset):
        return type(value), sorted(repr(portrait(member)) for member in value)
    if dataclasses.is_dataclass(value):
        return type(value), portrait(vars(value))
    return repr(value), getattr(value, "model_fields_set", None)


def deliver(annotation, value):
    signature = Signature("task", typed(annotation))
    (arrived,), _ = signature.decode(signature.encode([value], {}, 1 << 20))
    return arrived


@seeded
@given(plain)
def test_plain_json_always_arrives(value):
    assert repr(deliver(Any, value)) == repr(value)


@seeded
@given(kinds, st.data())
def test_a_value_of_the_annotated_type_always_arrives(kind, data):
    value = data.draw(kind[1])
    arrived = deliver(kind[0], value)
    assert arrived == value and portrait(arrived) == portrait(value)
    assert repr(arrived).count("Colour") == repr(value).count("Colour")


@settings(seeded, max_examples=500)
@given(st.just(Any) | kinds.map(lambda kind: kind[0]), anything)
def test_anything_under_any_annotation_arrives_or_is_refused(annotation, value):
    try:
        arrived = deliver(annotation, value)
    except ArgumentError as error:
        assert "argument 'value'" in str(error)
    else:
        actual, expected = repr(portrait(arrived)), repr(portrait(value))
        if "list" in str(annotation):  # This annotation converts a tuple.
            actual, expected = (text.replace(repr(tuple), repr(list)) for text in (actual, expected))
        assert actual == expected


@seeded
@given(st.integers(0, 99), anything)
def test_one_odd_cell_in_a_long_table_is_noticed(row, cell):
    table = [{"id": n, "cell": cell if n == row else [n]} for n in range(100)]
    try:
        assert portrait(deliver(Any, table)) == portrait(table)
    except ArgumentError as error:
        assert "'value' at " not in str(error) or f"'value' at [{row}]['cell']" in str(error)


def test_plain_json_survives_both_databases(jobs):
    values = []
    settings(seeded, max_examples=100)(given(plain)(lambda value: values.append(value)))()
    echo = jobs.task(lambda value: value)
    batch = echo.enqueue_many((value,) for value in values)
    with jobs.running():
        assert repr([job.wait(20) for job in batch]) == repr(values)
