"""Group commit: enqueues that arrive while one is being synced share the next sync."""

import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from itertools import chain

from .. import native
from ..errors import StorageError
from .database import Database
from .durable_enqueue import store_jobs
from .records import Draft

Done = Callable[[Exception | None], None]
Entry = tuple[Sequence[Draft], Done]

LINGER = 5.0


class Committer:
    """A lone caller writes on its own thread. The others leave their jobs to a thread that writes for all."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._reset()
        _committers.add(self)

    def _reset(self) -> None:
        self._lone_writer: int | None = None
        self._mutex = native.new_lock()
        self._writing = native.new_lock()
        self._entries: list[Entry] = []
        self._doorbell: native.Lock | None = None

    def commit(self, drafts: Sequence[Draft]) -> None:
        native.blocking(self._commit, drafts)

    async def acommit(self, drafts: Sequence[Draft]) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        written: asyncio.Future[Exception | None] = loop.create_future()

        def resolve(error: Exception | None) -> None:
            if not written.done():
                written.set_result(error)

        def done(error: Exception | None) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(resolve, error)

        self._leave(drafts, done)
        if error := await written:
            raise error

    def _commit(self, drafts: Sequence[Draft]) -> None:
        me = native.thread_id()
        if self._lone_writer == me:  # A signal handler has interrupted this thread's own write.
            return self._write(drafts)
        if not self._entries and not self._writing.locked():
            with self._writing:  # Unlike `acquire` and `try`, this leaves no gap for a signal.
                try:
                    self._lone_writer = me
                    return self._write(drafts)
                finally:
                    self._lone_writer = None
        written = native.held_lock()
        errors: list[Exception | None] = []

        def done(error: Exception | None) -> None:
            errors.append(error)
            written.release()

        self._leave(drafts, done)
        written.acquire()
        if errors[0]:
            raise errors[0]

    def _leave(self, drafts: Sequence[Draft], done: Done) -> None:
        with self._mutex:
            if self._doorbell is None:
                doorbell = native.new_lock()
                native.start_thread(native.off_hub, (self._serve, doorbell))
                self._doorbell = doorbell
            elif self._doorbell.locked():
                self._doorbell.release()
            self._entries.append((drafts, done))

    def _serve(self, doorbell: native.Lock) -> None:
        while True:
            rung = doorbell.acquire(timeout=LINGER)
            with self._writing:
                with self._mutex:
                    entries, self._entries = self._entries, []
                    if not entries and not rung:
                        self._doorbell = None
                        return
                if entries:
                    self._write_for(entries)

    def _write_for(self, entries: list[Entry]) -> None:
        failure = None
        try:
            self._write(list(chain.from_iterable(drafts for drafts, _ in entries)))
        except Exception as error:
            if len(entries) > 1 and not isinstance(error, StorageError):
                for entry in entries:  # One caller's mistake must not fail the others.
                    self._write_for([entry])
                return
            failure = error
        for _, done in entries:
            done(copy(failure) if len(entries) > 1 else failure)

    def _write(self, drafts: Sequence[Draft]) -> None:
        store_jobs(self.database, drafts)


_committers: weakref.WeakSet[Committer] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    for committer in _committers:
        committer._reset()


os.register_at_fork(after_in_child=_after_fork_in_child)
