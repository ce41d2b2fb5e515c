"""Converting the database URL that an application already has into the string that `open_database` takes."""

import os
from typing import Protocol, runtime_checkable
from urllib.parse import parse_qsl

from ..errors import ConfigError

# The arguments of sqlite3.connect() that SQLAlchemy reads from a URL. They apply only to the application's connections.
_IGNORED_SQLITE_PARAMETERS = ("cached_statements", "check_same_thread", "detect_types", "isolation_level", "timeout")


@runtime_checkable
class SqlalchemyUrl(Protocol):
    @property
    def database(self) -> str | None: ...

    def render_as_string(self, hide_password: bool) -> str: ...


@runtime_checkable
class PydanticUrl(Protocol):
    def unicode_string(self) -> str: ...


Url = str | os.PathLike[str] | SqlalchemyUrl | PydanticUrl


def normalize_url(url: Url) -> str:
    """Return `url` as a string. A SQLite URL is returned without its query."""
    url_text = _convert_to_string(url).strip()
    scheme, separator, _ = url_text.partition("://")
    if not separator or scheme.lower().partition("+")[0] != "sqlite":
        return url_text
    base_url, _, query = url_text.partition("?")
    for name, _ in parse_qsl(query, keep_blank_values=True):
        if name not in _IGNORED_SQLITE_PARAMETERS:
            raise ConfigError(
                f"the SQLite URL's parameter {name[:50]!r} is not supported; pass the path of the database file"
            )
    return base_url


def _convert_to_string(url: Url) -> str:
    if isinstance(url, str | os.PathLike):
        return os.fspath(url)
    if isinstance(url, SqlalchemyUrl):  # str(url) replaces the password with ***.
        base_url, separator, query = url.render_as_string(hide_password=False).partition("?")
        if base_url.startswith("sqlite"):
            base_url = f"sqlite:///{url.database or ''}"  # Without percent-encoding.
        return base_url + separator + query.replace("+", "%20")
    if isinstance(url, PydanticUrl):
        return url.unicode_string()
    raise ConfigError(
        f"the database's url must be a string or a path, or a SQLAlchemy or pydantic URL, not {type(url).__name__}"
    )
