"""Choosing the one PostgreSQL schema that holds the queue's tables and identifies its lock."""

import re

from msgspec import Struct

from ..errors import ConfigError
from .postgres_link import Address
from .session import Session

_IDENTIFIER_PATTERN = re.compile(r'"((?:[^"]|"")*)"|([^\s,]+)')
_ASCII_UPPERCASE_PATTERN = re.compile(r"[A-Z]+")
_MAX_IDENTIFIER_BYTES = 63


class _Schema(Struct, array_like=True):
    name: str
    is_usable: bool
    has_queue: bool


class SchemaResolver:
    """Create it while `session` still has its initial `search_path`."""

    def __init__(self, session: Session, address: Address) -> None:
        self._session, self._address = session, address
        self._user: str = session.value("SELECT current_user")
        self._session_search_path: str = session.value("SELECT current_setting('search_path')")

    def resolve_schema(self) -> str:
        """Return the first schema of the search path that has a queue, or else the one in which to create it."""
        address = self._address
        requested_search_path = address.url_search_path or address.option_settings.get("search_path")
        search_path = requested_search_path or self._session_search_path
        schemas = self._fetch_schemas(search_path)
        if schema_name := _find_queue_schema(schemas):
            return schema_name
        for schema in schemas:
            if schema.has_queue:  # PostgreSQL skips such a schema, which would result in a second queue.
                raise ConfigError(
                    f"cannot use {address.name}: permission denied for schema {schema.name}, "
                    f"which contains the queue; grant USAGE on it to {self._user}"
                )
        if not address.url_search_path and (
            default_schema_name := _find_queue_schema(self._fetch_schemas(self._session_search_path))
        ):
            raise ConfigError(
                f"cannot use {address.name}: the connection pooler ignores `options`, whose search_path "
                f"{search_path!r} contains no queue, and schema {default_schema_name} contains one. To use that queue, "
                "remove search_path from `options`; to create another, replace it with the URL parameter schema="
            )
        for schema in schemas:
            if schema.is_usable:
                return schema.name
        raise ConfigError(
            f"cannot use {address.name}: no schema has been selected for the queue, because search_path "
            f"{search_path!r} names no schema that exists and on which {self._user} has USAGE"
        )

    def _fetch_schemas(self, search_path: str) -> list[_Schema]:
        """Return the existing schemas of `search_path`, in its order."""
        names = [self._user if name == "$user" else name for name in _parse_search_path(search_path)]
        schemas = self._session.fetch(
            _Schema,
            """SELECT nspname AS name, has_schema_privilege(n.oid, 'USAGE') AS is_usable,
                      EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'ipq_schema') AS has_queue
               FROM pg_namespace AS n WHERE nspname IN :names AND left(nspname, 3) <> 'pg_'""",
            names=names,
        )
        return sorted(schemas, key=lambda schema: names.index(schema.name))


def _find_queue_schema(schemas: list[_Schema]) -> str | None:
    return next((schema.name for schema in schemas if schema.has_queue and schema.is_usable), None)


def _parse_search_path(search_path: str) -> list[str]:
    """Apply PostgreSQL's rules for identifiers: quoting, ASCII case folding and truncation."""
    names = (
        quoted.replace('""', '"') or _ASCII_UPPERCASE_PATTERN.sub(lambda match: match[0].lower(), unquoted)
        for quoted, unquoted in _IDENTIFIER_PATTERN.findall(search_path)
    )
    return [name.encode()[:_MAX_IDENTIFIER_BYTES].decode(errors="ignore") for name in names]
