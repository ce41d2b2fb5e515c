"""Recognising secrets: by their names, and in free text."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from ..serialization.plain_json import MASK as MASK
from ..serialization.secret_names import SECRET_NAME_PATTERN, is_quantity_name, to_snake_case

SHORTEST_QUOTED = 4
"""A shorter secret would blot out innocent text."""
SHORTEST_PIECE = 12
LONGEST_CUT_TEXT = 20_000
"""Errors, tracebacks and log lines are all stored shorter than this."""

_SECRET_IN_A_QUERY = re.compile(r"key|sig|.*signature", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}@")
_QUERY_PARAMETER = re.compile(r"""(?<=[?&])([\w-]{1,60})=[^\s&?#"']+""")
# An unquoted value is left alone: in a traceback's source, `token=token` is no secret.
_LABEL = re.compile(r"""(?<![\w-])([\w-]{1,60}+)(?:=|["']: ?)b?(["'])""")
_UP_TO = {quote: re.compile(rf"(?:[^{quote}\\\n]|\\.)*+") for quote in "\"'"}


class Mask:
    def __init__(self, more_names: Iterable[str] = ()) -> None:
        pattern = re.compile("|".join([SECRET_NAME_PATTERN, *(re.escape(to_snake_case(name)) for name in more_names)]))
        self._is_secret = lru_cache(4096)(lambda name: bool(pattern.search(to_snake_case(name))))

    def hides(self, name: str, value: Any) -> bool:
        if value is None or isinstance(value, bool) or not self._is_secret(name[:200]):
            return False
        return not (isinstance(value, int | float) and is_quantity_name(name[:200]))

    def text(self, text: str) -> str:
        """Without the secrets that the text itself names: in URLs, in JSON, and in Python's reprs."""
        if "://" in text:
            text = _URL_PASSWORD.sub(rf"\1{MASK}@", text)
        if "=" in text:
            text = _QUERY_PARAMETER.sub(self._parameter, text)
        return self._without_labelled(text) if '"' in text or "'" in text else text

    def _parameter(self, found: re.Match[str]) -> str:
        return f"{found[1]}={MASK}" if self._is_secret(found[1]) or _SECRET_IN_A_QUERY.fullmatch(found[1]) else found[0]

    def _without_labelled(self, text: str) -> str:
        kept, done = [], 0
        for label in _LABEL.finditer(text):
            if label.start() >= done and self._is_secret(label[1]):
                value = _UP_TO[label[2]].match(text, label.end())
                if value and value[0]:
                    kept += [text[done : label.end()], MASK]
                    done = value.end()
        return "".join([*kept, text[done:]])


class Known:
    """Secrets whose values are known, each of at least SHORTEST_QUOTED characters."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = sorted(secrets, key=len, reverse=True)
        self._edges = {
            edge for secret in self.secrets for edge in (secret[:SHORTEST_QUOTED], secret[-SHORTEST_QUOTED:])
        }

    def text(self, text: str) -> str:
        pieces = (text[at : at + SHORTEST_QUOTED] for at in range(len(text)))
        if len(text) < len(self.secrets) and self._edges.isdisjoint(pieces):  # Quicker than trying each secret.
            return text
        for secret in self.secrets:
            text = text.replace(secret, MASK)
        # A long message is stored without its middle, so only the start or the end of a secret may be in it.
        for secret in self.secrets if len(text) <= LONGEST_CUT_TEXT else ():
            if len(secret) > SHORTEST_PIECE:
                text = _without_start(secret, text)
                if secret[-SHORTEST_PIECE:] in text:
                    text = _without_start(secret[::-1], text[::-1])[::-1]
        return text


def _without_start(secret: str, text: str) -> str:
    at = 0
    while (at := text.find(secret[:SHORTEST_PIECE], at)) >= 0:
        end = at + SHORTEST_PIECE
        while end < len(text) and text[end] == secret[end - at : end - at + 1]:
            end += 1
        text = text[:at] + MASK + text[end:]
        at += len(MASK)
    return text
