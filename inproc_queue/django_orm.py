"""Looking after Django's ORM connections around a job, as Django does around a request."""

from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections, reset_queries
from django.db.backends.base.base import BaseDatabaseWrapper

from . import native
from .catalog import Catalog
from .context import CurrentJob
from .definition import Definition
from .hooks import Hooks, Wrapper

_mutex = native.new_lock()


def in_transaction() -> list[BaseDatabaseWrapper]:
    """The connections inside `atomic()`. Like `durable=True`, this overlooks the blocks that TestCase opens."""
    opened = connections.all(initialized_only=True)
    return [each for each in opened if not all(map(_is_test_case, each.atomic_blocks))]


def look_after(definitions: Catalog, hooks: Hooks) -> None:
    """Once for each queue; further calls do nothing."""
    with _mutex:
        wrapper = Wrapper("for Django's connections", _fresh_connections, can_fail_job=False)
        if wrapper not in hooks.wrappers:
            hooks.wrappers.insert(0, wrapper)  # Outermost, since the app's wrappers may use the ORM.
            hooks.add("before_fork", _close_before_fork)
            definitions.visit_all(_adopt)


def _adopt(definition: Definition) -> None:
    definition.wrap_coroutine = _with_orm_thread


@contextmanager
def _fresh_connections(job: CurrentJob) -> Iterator[None]:
    """A worker may idle for hours, so a kept connection is tried before use, whatever CONN_HEALTH_CHECKS says."""
    for connection in _connected():
        connection.close_if_unusable_or_obsolete()
        if connection.connection is not None and not connection.is_usable():
            connection.close()
    try:
        yield
    finally:
        for connection in _connected():
            connection.close_if_unusable_or_obsolete()
        reset_queries()


async def _with_orm_thread(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Give an async job a thread of its own for the ORM, or all would share one whose connection nobody closes."""
    async with ThreadSensitiveContext():
        try:
            return await coroutine
        finally:
            await sync_to_async(connections.close_all)()


def _close_before_fork() -> None:
    """Processes that share a socket to the database garble each other's answers."""
    for connection in connections.all(initialized_only=True):
        connection.close()
        if hasattr(connection, "close_pool"):
            connection.close_pool()


def _connected() -> list[BaseDatabaseWrapper]:
    opened = connections.all(initialized_only=True)
    return [each for each in opened if each.connection is not None and not any(map(_is_test_case, each.atomic_blocks))]


def _is_test_case(block: Any) -> bool:
    return bool(block._from_testcase)
