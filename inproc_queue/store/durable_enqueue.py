"""Storing jobs on the queue's own connection: all of them exactly once, or none."""

import time
from collections.abc import Sequence
from copy import copy
from operator import attrgetter

from ..errors import ConnectionLost, StorageError
from . import arrivals, bell, enqueue
from .database import Database
from .records import Draft
from .session import Session

RETRY_DELAY_SECONDS = 0.05
ROW_OVERHEAD_BYTES = 300
"""The size of a job's row and index entries, without its arguments."""


class _EnqueueTransaction:
    """An enqueue that can be attempted repeatedly.

    Deduplication modifies drafts, including those of other callers in a group commit. After a rollback, the drafts
    must again be what their callers passed.
    """

    def __init__(self, drafts: Sequence[Draft]) -> None:
        self._drafts = drafts
        self._originals = list(map(copy, drafts))
        self._is_modified = False

    def execute(self, tx: Session) -> None:
        self.restore_drafts()
        self._is_modified = True
        arrivals.store_after(tx, self._drafts)

    def execute_unless_committed(self, tx: Session) -> None:
        """The caller generates job ids, so one of them shows whether the previous attempt committed."""
        job_id = next((draft.id for draft in self._drafts if not draft.duplicate), "")
        if tx.value("SELECT 1 FROM ipq_jobs WHERE id = :id", id=job_id):
            tx.ring(bell.WORK)
            tx.ring(bell.TIMERS)
        else:
            self.execute(tx)

    def restore_drafts(self) -> None:
        if self._is_modified:
            for draft, original in zip(self._drafts, self._originals, strict=True):
                for field in Draft.__struct_fields__:
                    setattr(draft, field, getattr(original, field))


def store_jobs(database: Database, drafts: Sequence[Draft]) -> None:
    """Store `drafts` durably. If the connection is lost, retry until the database's `timeout` has passed."""
    started_at, transaction = time.monotonic(), None
    database.check_free_space(len(drafts[0].args) if len(drafts) == 1 else _estimate_size(drafts))
    database.bell.forewarn()
    try:
        if len(drafts) == 1 and enqueue.is_plain(drafts[0]):
            database.write_synced(enqueue.insert_plain, drafts[0])
        elif enqueue.is_simple_batch(drafts):
            database.write_synced(enqueue.insert_simple_batch, drafts)
        elif enqueue.is_one_statement(drafts, database.dialect):
            database.write_synced(enqueue.insert, drafts)
        else:
            transaction = _EnqueueTransaction(drafts)
            database.transact_synced(transaction.execute)
    except ConnectionLost as error:
        _retry_enqueue(database, transaction or _EnqueueTransaction(drafts), error, started_at + database.timeout)
    except BaseException:
        if transaction:
            transaction.restore_drafts()
        raise


def _estimate_size(drafts: Sequence[Draft]) -> int:
    return sum(map(len, map(attrgetter("args"), drafts))) + ROW_OVERHEAD_BYTES * len(drafts)


def _retry_enqueue(database: Database, transaction: _EnqueueTransaction, error: StorageError, deadline: float) -> None:
    while time.monotonic() < deadline:
        try:
            return database.transact_synced(transaction.execute_unless_committed)
        except StorageError as next_error:  # This includes a duplicate id, if the first attempt committed late.
            error = next_error
            time.sleep(RETRY_DELAY_SECONDS)
        except BaseException:
            transaction.restore_drafts()
            raise
    raise ConnectionLost(f"{error}; the connection was lost during the enqueue, so its jobs may have been stored")
