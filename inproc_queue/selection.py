"""Acting on all the jobs that match a filter, in short transactions."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

from . import checks
from .asyncform import async_form
from .store import browsing, control, queries
from .store.records import BATCH, STATES, State
from .store.session import Session

if TYPE_CHECKING:
    from .queue import JobQueue

Progress = Callable[[int], object]
"""Called after each batch with the number of jobs that it looked at."""


class Selection:
    """Each action returns how many jobs it changed. Jobs that are enqueued meanwhile are left alone."""

    def __init__(self, jobs: JobQueue, state: str | None, task: object, queue: str | None) -> None:
        self._jobs = jobs
        self.state = None if state is None else cast(State, checks.choice("state", state, STATES))
        self.task = None if task is None else checks.name("task", cast(str, getattr(task, "name", task)))
        self.queue = None if queue is None else checks.queue_name(queue)
        self._last_seq = 0

    def counts(self) -> dict[State, int]:
        totals = dict.fromkeys(STATES, 0)
        for count in self._jobs.database.read(queries.counts):
            wanted = zip((self.state, self.task, self.queue), (count.state, count.task, count.queue), strict=True)
            if all(given in (None, found) for given, found in wanted):
                totals[count.state] += count.jobs
        return totals

    def count(self) -> int:
        return sum(self.counts().values())

    def retry(self, progress: Progress | None = None) -> int:
        return self._apply(progress, control.retry, control.find_jobs_related_by_retry)

    def cancel(self, progress: Progress | None = None) -> int:
        return self._apply(progress, control.cancel, control.find_blocked_dependents, newest_first=True)

    def delete(self, progress: Progress | None = None) -> int:
        return self._apply(progress, control.delete, control.find_blocked_dependents, newest_first=True)

    def run_now(self, progress: Progress | None = None) -> int:
        return self._apply(progress, lambda tx, ids: control.reschedule(tx, ids, 0.0, None))

    acount = async_form(count)
    aretry = async_form(retry)
    acancel = async_form(cancel)
    adelete = async_form(delete)
    arun_now = async_form(run_now)

    def batches(self, *, newest_first: bool) -> Iterator[list[str]]:
        """Yield the ids of the matching jobs, in batches."""
        database = self._jobs.database
        self._last_seq = database.read(queries.last_seq)

        def read_batch(after: int, until: int) -> list[queries.Match]:
            return database.read(queries.matching, self.state, self.queue, self.task, after, until, BATCH, newest_first)

        batch = read_batch(0, self._last_seq)
        while batch:
            # Read before the action: SQLite gives a new job the `seq` after the highest one that is not deleted.
            seq = batch[-1].seq
            next_batch = read_batch(0, seq - 1) if newest_first else read_batch(seq, self._last_seq)
            yield [job.id for job in batch]
            if newest_first:  # Every selected job with a higher `seq` has been processed.
                self._last_seq = seq - 1
            batch = next_batch

    def filter_jobs(self, tx: Session, seqs: list[int]) -> list[str]:
        """Return the ids of the selected jobs among the sorted `seqs`."""
        hits = browsing.hits(tx, browsing.Where(self.state, self.queue, self.task), None, seqs, len(seqs))
        return [hit.id for hit in hits if hit.seq <= self._last_seq]

    def _apply(
        self,
        progress: Progress | None,
        operation: Callable[[Session, list[str]], int],
        find_related: Callable[[Session, list[str]], list[int]] | None = None,
        *,
        newest_first: bool = False,
    ) -> int:
        """Apply `operation` in batches, with the same effect as in one transaction.

        Each batch includes the selected jobs that `find_related` returns for it. Otherwise a cancellation would
        release a selected dependent before its own batch. `newest_first` keeps those few, because a dependent is
        usually newer than its dependencies.
        """
        processed_ids: set[str] = set()

        def apply_to_batch(tx: Session, ids: list[str]) -> tuple[int, set[str]]:
            # A job may have changed state since it was matched: deleting failed jobs must spare one just retried.
            ids = queries.still_in(tx, ids, self.state) if self.state else ids
            related_seqs = find_related(tx, ids) if find_related and ids else []
            related_ids = self.filter_jobs(tx, related_seqs) if related_seqs else []
            batch_count = operation(tx, [job for job in (*ids, *related_ids) if job not in processed_ids])
            # A dependent that is still failed is attempted again, with the batch of its next dependency.
            return batch_count, set(related_ids).difference(control.find_failed_dependents(tx, related_ids))

        changed_count = 0
        for ids in self.batches(newest_first=newest_first):
            batch_count, related_ids = self._jobs.database.transact_synced(apply_to_batch, ids)
            changed_count += batch_count
            processed_ids.update(related_ids)
            if progress:
                progress(len(ids))
            time.sleep(0.001)  # Lets other processes have the lock.
        return changed_count
