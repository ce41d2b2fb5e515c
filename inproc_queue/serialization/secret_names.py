"""Recognizes the names of parameters and keys that hold secrets."""

import re

SECRET_NAME_PATTERN = (
    r"passw(or)?d|passphrase|passcode|secret|token|credential|authorization|cookie|card_?number|session_?(id|key)"
    r"|(api|access|auth|private|signing|encryption|license|ssh)_?key"
    r"|(^|_)(pass|pw|pwd|pin|auth|jwt|otp|cvv|cvc|ssn|dsn|bearer)(_|$)"
)
_QUANTITY_NAME_PATTERN = (
    r"tokens$|^(n|num|max|min|total|tokens)_"
    r"|_(count|total|limit|length|size|budget|usage|cost|attempts|retries|ttl|timeout|seconds|minutes|hours|days)$"
)


def to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()


def is_secret_name(name: str) -> bool:
    return bool(re.search(SECRET_NAME_PATTERN, to_snake_case(name)))


def is_quantity_name(name: str) -> bool:
    """Whether a number with this name, such as `token_count`, measures secrets and is not one itself."""
    return bool(re.search(_QUANTITY_NAME_PATTERN, to_snake_case(name)))
