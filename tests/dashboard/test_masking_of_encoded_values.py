"""Secrets whose name or content plain JSON changes: `bytes`, fields of named tuples, and aliased fields."""

from typing import NamedTuple

import pytest
from pydantic import BaseModel, Field

from inproc_queue.definition import Definition
from inproc_queue.manage.masking import Masked
from inproc_queue.manage.secrecy import MASK, Mask


class Login(NamedTuple):
    user: str
    password: str


class Usage(NamedTuple):
    token_count: int


class Account(BaseModel):
    password: str = Field(alias="p")


class ApiClient(BaseModel):
    host: str
    api_key: str = Field(alias="apiKey")


def send(token=None, signing_key: bytes = b"", headers=None): ...


def connect(logins: list[Login], usage: Usage, account: Account, client: ApiClient): ...


def mask_call(function=send, **kwargs):
    definition = Definition(function, {})
    return Masked(Mask(), definition, definition.signature.encode([], kwargs, 1000))


@pytest.mark.parametrize("name", ["token", "signing_key"])
@pytest.mark.parametrize("secret", [b"x7-41-k9", b"\xff\x00binary"])
def test_error_that_quotes_bytes_secret_is_masked(name, secret):
    assert mask_call(**{name: secret}).text(f"rejected {secret!r}") == f"rejected b'{MASK}'"


@pytest.mark.parametrize("container", [list, dict])
def test_header_with_bytes_name_is_masked(container):
    masked = mask_call(headers=container([(b"authorization", b"Bearer x7-41-k9"), (b"host", b"shop")]))
    assert list(dict(masked.kwargs["headers"]).values()) == [MASK, "c2hvcA=="]
    assert masked.text("rejected Bearer x7-41-k9") == f"rejected {MASK}"


def test_argument_is_masked_if_its_json_omits_a_secret_field_name():
    masked = mask_call(
        connect,
        logins=[Login("ann", "x7-41-k9")],
        usage=Usage(7),
        account=Account(p="m2-88-q4"),
        client=ApiClient(host="shop", apiKey="z5-10-w3"),
    )
    assert masked.kwargs == {"logins": MASK, "usage": [7], "account": MASK, "client": {"host": "shop", "apiKey": MASK}}
    assert masked.text("x7-41-k9 m2-88-q4") == f"{MASK} {MASK}"
