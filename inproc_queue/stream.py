"""Following the outcomes of all jobs, from any process."""

import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import nullcontext
from typing import Self

from .asyncform import async_form
from .polling import Polling
from .store import outcomes
from .store.database import Database
from .store.outcomes import Outcome
from .store.records import new_id

RENEWAL = 10.0


class OutcomeStream:
    """Every job that finishes after `with` or the first iteration, in order. For `for` and `async for`."""

    def __init__(self, database: Database, timeout: float | None) -> None:
        self._database = database
        self._timeout = timeout
        self._follower: str | None = None
        self._position = 0
        self._unread: deque[Outcome] = deque()
        """Kept here, so that a loop which breaks leaves the rest to the next one."""
        self._renew_at = 0.0

    def __enter__(self) -> Self:
        if self._follower is None:
            follower = new_id()
            self._position = self._database.transact(outcomes.follow, follower)
            self._follower, self._renew_at = follower, time.monotonic() + RENEWAL
        return self

    def __exit__(self, *error: object) -> None:
        follower, self._follower = self._follower, None
        self._unread.clear()
        if follower:
            self._database.write(outcomes.unfollow, follower)

    __aenter__ = async_form(__enter__)
    __aexit__ = async_form(__exit__)

    def __iter__(self) -> Iterator[Outcome]:
        with nullcontext() if self._follower else self:
            for _ in self._polling():
                yield from self._take()

    async def __aiter__(self) -> AsyncIterator[Outcome]:
        async with nullcontext() if self._follower else self:
            async for _ in self._polling():
                for outcome in self._take():
                    yield outcome

    def _polling(self) -> Polling[None]:
        return Polling(self._poll, self._timeout, "the time for following outcomes is up")

    def _take(self) -> Iterator[Outcome]:
        while self._unread:
            yield self._unread.popleft()
            if time.monotonic() >= self._renew_at:  # A slow reader must still renew its lease.
                return

    def _poll(self) -> list[None] | None:
        """One item if there is something to take, and the end if the stream has been left."""
        if self._follower is None:
            return None
        if time.monotonic() >= self._renew_at:
            self._database.write(outcomes.renew, self._follower, self._position)
            self._renew_at = time.monotonic() + RENEWAL
        if not self._unread and (found := self._database.read(outcomes.after, self._position)):
            self._unread.extend(found)
            self._position = found[-1].seq
        return [None] if self._unread else []
