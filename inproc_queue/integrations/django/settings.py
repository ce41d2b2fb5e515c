"""The queue's part of the `TASKS` setting."""

import os
import sys
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from ... import checks
from ...errors import ConfigError
from ...storage import DEFAULT_FILE, Url, url_from_environment

OPTIONS = ("url", "database", "include", "lifespan", "retention", "max_size", "timeout", "defaults", "tasks")


def options() -> dict[str, Any]:
    """The options of all the aliases that use this backend: they share one queue."""
    try:
        aliases = getattr(settings, "TASKS", {})
    except ImproperlyConfigured as error:
        raise ConfigError("Django's settings are unknown; set DJANGO_SETTINGS_MODULE, or use manage.py") from error
    merged: dict[str, Any] = {}
    for alias, entry in aliases.items():
        if not entry.get("BACKEND", "").startswith(f"{__package__}."):
            continue
        where = f"TASKS[{alias!r}]['OPTIONS']"
        for name, value in _lowered(where, entry.get("OPTIONS", {})).items():
            if name not in OPTIONS:
                advice = checks.hint(name, OPTIONS) or "; a task's options go under 'defaults' or 'tasks'"
                raise ConfigError(f"unknown option {name!r} in {where}{advice}")
            if merged.setdefault(name, value) != value:
                raise ConfigError(f"{where} sets {name!r} differently from another alias, but they share one queue")
    if merged.get("url") and merged.get("database"):
        raise ConfigError("the OPTIONS in TASKS take either 'url' or 'database', not both")
    return merged


def tasks() -> Mapping[str, Any]:
    return _mapping("the option 'tasks'", options().get("tasks", {}))


def task_options(path: str) -> dict[str, Any]:
    """The options of a task of `django.tasks`, which retries nothing unless told to."""
    defaults = _lowered("the option 'defaults'", options().get("defaults", {}))
    chosen = defaults | _lowered(f"the options of {path}", tasks().get(path, {}))
    for name in chosen.keys() & {"name", "queue", "priority"}:
        raise ConfigError(f"{name!r} cannot be set in TASKS: Django takes it from {path} and its @task(...)")
    return {"retries": 0} | chosen


def url() -> Url | None:
    """None leaves it to the environment, and then to the queue's own default."""
    chosen = options()
    if is_testing():
        return Path(_scratch_folder().name, f"{os.getpid()}.db")
    if chosen.get("database"):
        return _url_of(chosen["database"])
    if chosen.get("url") or url_from_environment() or not hasattr(settings, "BASE_DIR"):
        return chosen.get("url") or None
    return Path(settings.BASE_DIR, DEFAULT_FILE)


def shared_database() -> str | None:
    """The entry of DATABASES that holds the queue's tables, and whose transactions its enqueues join."""
    return None if is_testing() else options().get("database")


def is_testing() -> bool:
    """Django's test environment swaps the databases and the mail; a live worker must not get a test's jobs either."""
    # Not by `mail.outbox`, which also appears in a live site that uses the in-memory mail backend.
    testing = sys.modules.get("django.test.utils")
    return testing is not None and hasattr(testing._TestState, "saved_data")


@cache
def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="inproc-queue-test-")


def _url_of(alias: str) -> str:
    if alias not in connections.settings or connections[alias].vendor != "postgresql":
        raise ConfigError(f"the option 'database' must name a PostgreSQL entry of DATABASES, not {alias!r}")
    given = connections[alias].get_connection_params()
    given.pop("prepare_threshold", None)  # For psycopg, not for the server; the other such values are objects.
    plain = {name: value for name, value in given.items() if isinstance(value, str | int | os.PathLike)}
    return f"postgresql://?{urlencode(plain, quote_via=quote)}"


def _lowered(what: str, given: object) -> dict[str, Any]:
    return {str(name).lower(): value for name, value in _mapping(what, given).items()}


def _mapping(what: str, given: object) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise ConfigError(f"{what} must be a dict, not {type(given).__name__}")
    return given
