"""Where enqueued jobs go: to the database, to the app's own transaction, or into a `jobs.transaction()`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING

from . import django_setup, native
from .errors import QueueError
from .store.records import Draft

if TYPE_CHECKING:
    from .queue import JobQueue

_innermost: ContextVar[Transaction | None] = ContextVar("inproc_queue_transaction", default=None)


class Outbox:
    def __init__(self, jobs: JobQueue) -> None:
        self._jobs = jobs
        self.shared_alias: Callable[[], str | None] = lambda: None
        """Names the entry of Django's DATABASES that holds the queue, if one does."""

    def send(self, drafts: Sequence[Draft], connection: object = None) -> None:
        self._jobs.hooks.stamp(drafts)
        if connection is None and django_setup.is_ready():
            from .django_commits import follows_transaction

            if follows_transaction(self, drafts):
                return
        self.write(drafts, connection)

    def write(self, drafts: Sequence[Draft], connection: object = None) -> None:
        """`send`, regardless of any transaction of Django's."""
        if self._is_held(drafts, connection):
            return
        if connection is None:
            self._jobs.storage.committer().commit(drafts)
        else:
            from .store import guest

            guest.store(self._jobs.database, connection, drafts)
        self._stored(drafts)

    async def asend(self, drafts: Sequence[Draft], connection: object = None) -> None:
        self._jobs.hooks.stamp(drafts)
        if connection is None and django_setup.is_ready():
            from .django_commits import afollows_transaction

            if await afollows_transaction(self, drafts):
                return
        if self._is_held(drafts, connection):
            return
        if connection is None:
            await self._jobs.storage.committer().acommit(drafts)
        else:
            from .store import guest

            await guest.astore(self._jobs.database, connection, drafts)
        self._stored(drafts)

    def open_transaction(self) -> Transaction | None:
        """The innermost `jobs.transaction()` of this queue that the caller is in."""
        transaction = _innermost.get()
        # A thread or asyncio task that was started inside a transaction may outlive it, as may a fork.
        while transaction and not (transaction.outbox is self and transaction.open_in == os.getpid()):
            transaction = transaction.outer
        return transaction

    def _stored(self, drafts: Sequence[Draft]) -> None:
        if self._jobs.lookout.is_idle:
            self._jobs.lookout.start()
        self._jobs.hooks.enqueued(drafts)

    def _is_held(self, drafts: Sequence[Draft], connection: object) -> bool:
        """Say whether there is nothing to write now, because an open transaction has taken the jobs."""
        while connection is None and (transaction := self.open_transaction()):
            if transaction.take(drafts):
                return True
        return not drafts


def mark_deferred(drafts: Sequence[Draft]) -> None:
    for draft in drafts:
        draft.is_deferred = True


class Transaction:
    """Buffers the enqueues inside it, and writes them at once if its block ends without an error."""

    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self.drafts: list[Draft] = []
        self.open_in: int | None = None
        """The process in which it is open."""
        self._mutex = native.new_lock()

    def take(self, drafts: Sequence[Draft]) -> bool:
        """False if another thread has just closed it."""
        mark_deferred(drafts)
        with self._mutex:
            self.drafts += drafts if self.open_in else ()
            return self.open_in is not None

    def __enter__(self) -> None:
        if self.open_in:
            raise QueueError("this transaction is already open; call jobs.transaction() for each block")
        self.outer = _innermost.get()
        self.open_in = os.getpid()
        _innermost.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.outbox.send(self._close(error))

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self.outbox.asend(self._close(error))

    def _close(self, error: BaseException | None) -> list[Draft]:
        _innermost.set(self.outer)
        with self._mutex:
            drafts, self.drafts, self.open_in = self.drafts, [], None
        return drafts if error is None else []
