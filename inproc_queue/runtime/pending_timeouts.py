"""Timeouts that a worker could not persist, in a file for whichever process recovers its jobs.

A forked worker exits to end a thread that ignores its timeout. During an outage, that would count as a crash.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..context import Run
from ..errors import QueueError
from ..store import processes, runs
from ..store.database import Database
from ..store.session import Session


class PendingTimeout(NamedTuple):
    seq: int
    claim: int
    retry_delay: float | None


def list_timeouts(timed_out_runs: Iterable[Run]) -> list[PendingTimeout]:
    return [PendingTimeout(run.seq, run.claim, run.retry_delay) for run in timed_out_runs]


def persist_timeouts(tx: Session, timeouts: list[PendingTimeout]) -> None:
    for seq, claim, retry_delay in timeouts:
        runs.mark_overdue(tx, seq, claim, None if retry_delay is None else tx.now() + retry_delay)


def write_timeout_file(database: Database, worker_id: str, timeouts: list[PendingTimeout]) -> None:
    with suppress(OSError, QueueError):  # On a full disk, the jobs are recovered as crashed.
        _get_path(database, worker_id).write_bytes(msgspec.json.encode(timeouts))


def persist_timeout_file(database: Database, worker_id: str) -> None:
    """Call before recovering the jobs of `worker_id`, which has exited."""
    path = _get_path(database, worker_id)
    with suppress(OSError, msgspec.DecodeError):
        database.transact(persist_timeouts, msgspec.json.decode(path.read_bytes(), type=list[PendingTimeout]))
        path.unlink()


def _get_path(database: Database, worker_id: str) -> Path:
    return processes.lock_path(database.get_runtime_directory(), worker_id).with_suffix(".timeouts")
