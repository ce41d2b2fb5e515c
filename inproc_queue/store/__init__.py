"""The only place with SQL: a module per concern, each written once for both databases."""

from ..errors import ConfigError
from . import sqlite_file as sqlite_file  # Watches forks from the first import on.
from .database import Database
from .urls import normalize_url


def open_database(url: str, *, timeout: float, create: bool = True) -> Database:
    """The database that `url` names. It connects when first used."""
    url = normalize_url(url)
    scheme, is_url, rest = url.partition("://")
    dialect = scheme.lower().partition("+")[0] if is_url else "sqlite"
    if dialect == "sqlite":
        from .sqlite import SQLite

        if is_url and not rest.startswith("/"):
            raise ConfigError("write a SQLite URL as sqlite:///relative.db or sqlite:////absolute/path.db")
        return SQLite(rest[1:] if is_url else url, timeout, create)
    if dialect in ("postgres", "postgresql"):
        try:
            from .postgres import Postgres
        except ImportError as error:
            raise ConfigError(
                f"PostgreSQL needs psycopg ({error}); install it with: pip install 'psycopg[binary]>=3.2.1'"
            ) from error
        return Postgres(f"postgresql://{rest}", timeout, create)
    raise ConfigError(f"unknown kind of database {dialect!r:.20}; use a path, sqlite:///... or postgresql://...")
