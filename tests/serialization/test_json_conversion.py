"""JSON from the API or the CLI is converted to the annotated types, or rejected."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal
from uuid import UUID

import msgspec
import pytest
from pydantic import AwareDatetime, BaseModel, Field
from typing_extensions import TypeAliasType

from tests.serialization.support import make_signature, round_trip


class Created(BaseModel):
    type: Literal["created"]


class Deleted(BaseModel):
    type: Literal["deleted"]


Event = Annotated[Created | Deleted, Field(discriminator="type")]
DELETED = Deleted(type="deleted")


@pytest.mark.parametrize(
    ("annotation", "data", "expected"),
    [
        (Event, {"type": "deleted"}, DELETED),
        (TypeAliasType("EventAlias", Event), {"type": "deleted"}, DELETED),
        (list[Created | Deleted], [{"type": "deleted"}], [DELETED]),
        (Sequence[Event] | None, [{"type": "deleted"}], [DELETED]),
        (dict[str, Event], {"last": {"type": "deleted"}}, {"last": DELETED}),
        (list[datetime | UUID], [str(UUID(int=1))], [UUID(int=1)]),
        (list[str | UUID], ["text"], ["text"]),
        (AwareDatetime | None, "2030-01-01T00:00:00Z", datetime(2030, 1, 1, tzinfo=UTC)),
    ],
)
def test_json_is_converted(annotation, data, expected):
    (value,), _ = make_signature(annotation).convert_json([data], {})
    assert round_trip(annotation, value) == [expected] * 3


@pytest.mark.parametrize(
    ("annotation", "data"),
    [
        (list[Event], [{"type": "renamed"}]),
        (Event, []),
        (AwareDatetime, "2030-01-01T00:00:00"),
        (Annotated[int, msgspec.Meta(gt=0)], 0),
        (list[int], ["1"]),
    ],
)
def test_mismatched_json_is_rejected(annotation, data):
    with pytest.raises(ValueError, match="argument 'value' does not fit"):
        make_signature(annotation).convert_json([data], {})
