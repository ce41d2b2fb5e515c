"""Writing down what a worker's runs did. Nothing is dropped until the database has taken it."""

import time
from collections import deque
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

from ..context import Run, Workplace
from ..errors import QueueError
from ..store import journal, meters, queues, runs, stats
from ..store.session import Session
from .aside import Aside

T = TypeVar("T")

JOURNAL_INTERVAL = 0.1
STATS_INTERVAL = 1.0
RESULT_CHARACTERS = 16 << 20
LONGEST_LINE = 500
"""How many outcomes may wait for a write in the background before the worker waits too."""
_LINKED, _FREES_ROOM = attrgetter("linked"), attrgetter("frees_room")


class Recorder:
    def __init__(self, workplace: Workplace) -> None:
        self._workplace = workplace
        self._database = workplace.jobs.database
        self._tallies: dict[tuple[int, str], stats.Tally] = {}
        self._reports: dict[int, Run] = {}
        self._journal_at = self._stats_at = 0.0
        self._aside = Aside(self._write, workplace.wake)
        self.ended: list[Run] = []
        self.can_work_aside = self._database.writer_count > 1
        """A database that takes two writers at once can record one batch while the worker claims the next."""

    def record(self, *, in_background: bool) -> list[Run]:
        """Return some runs that are now on record; call it until it returns none."""
        if self._aside.is_busy:
            if not self._aside.is_done and (not self.ended or (in_background and len(self.ended) <= LONGEST_LINE)):
                return []
            batch, error = self._aside.collect()
            if error:
                self.ended = batch + self.ended
                raise error
            self._tally(batch)
            return batch
        if not (batch := self.ended):
            return []
        self._write_journal()  # While their claims still hold.
        if len(batch) > 16 and sum(len(run.result) for run in batch if run.result) > RESULT_CHARACTERS:
            batch = batch[:16]
        if in_background and self.can_work_aside:
            self._aside.begin(batch)
        else:
            self._write(batch)
            self._tally(batch)
        self.ended = self.ended[len(batch) :]
        return [] if self._aside.is_busy else batch

    def close(self) -> None:
        self._aside.close()
        with suppress(QueueError):
            self.flush(now=True)

    def _write(self, ended: list[Run]) -> None:
        epoch = self._workplace.epoch
        successes = [
            runs.Success(run.seq, run.claim, epoch + run.started, int((run.finished - run.started) * 1000), run.result)
            for run in ended
            if run.ending is None
        ]
        endings = [run.ending for run in ended if run.ending] if len(successes) < len(ended) else []
        frees_room = any(map(_FREES_ROOM, ended))
        # Were the room freed first, another worker could take it before a hold among the endings is written.
        together = all(map(_LINKED, ended)) or (frees_room and endings)
        if successes and (together or not self._database.write(runs.succeed, successes, frees_room=frees_room)):
            endings += [success.ending() for success in successes]
        if endings:
            self._database.transact(_end, endings, [run for run in ended if run.hold])

    def flush(self, *, now: bool = False) -> float:
        """Write progress, logs and statistics if it is time; return the seconds until it next will be."""
        clock, pause = time.monotonic(), STATS_INTERVAL
        if self._workplace.reports or self._workplace.log_lines or self._reports:
            if clock >= self._journal_at:
                self._write_journal()
                self._journal_at = clock + JOURNAL_INTERVAL
            else:
                pause = self._journal_at - clock
        if self._tallies and (now or clock >= self._stats_at):
            self._database.write(stats.add, sorted(self._tallies.values(), key=attrgetter("minute", "queue")))
            self._tallies.clear()
            self._stats_at = clock + STATS_INTERVAL
        return pause

    def _write_journal(self) -> None:
        for run in drain(self._workplace.reports):
            run.reported = False
            self._reports[run.seq] = run
        if self._reports:
            reports = [journal.Progress(run.seq, run.claim, run.progress or "null") for run in self._reports.values()]
            self._database.write(journal.save_progress, reports)
            self._reports.clear()
        if lines := list(self._workplace.log_lines.copy()):
            self._database.write(journal.save_logs, lines)
            drain(self._workplace.log_lines, len(lines))

    def _tally(self, ended: list[Run]) -> None:
        epoch = self._workplace.epoch
        minute = int(self._database.now() // 60)
        for queue, group in groupby(ended, attrgetter("queue")):
            if (tally := self._tallies.get((minute, queue))) is None:
                tally = self._tallies[minute, queue] = stats.Tally(minute, queue, 0, 0, 0, 0.0)
            succeeded, waited = 0, 0.0
            for run in group:
                if (ending := run.ending) is None or ending.state == "succeeded":
                    succeeded += 1
                elif ending.state == "failed":
                    tally.failed += 1
                elif ending.counts_as == "failure":
                    tally.retried += 1
                else:
                    continue
                waited += epoch + run.started - abs(run.turn) * 1e-6
            tally.succeeded += succeeded
            tally.waited += waited


def drain(source: deque[T], count: int | None = None) -> list[T]:
    """Take what is in a deque, to which other threads may be adding."""
    return [source.popleft() for _ in range(len(source) if count is None else count)]


def _end(tx: Session, endings: list[runs.Ending], holding: list[Run]) -> None:
    recorded = runs.end(tx, endings)
    for run in holding:
        scope, seconds = run.hold
        limit = run.definition.rules.rate or run.definition.rules.concurrency
        if run.seq in recorded and scope == "queue":
            queues.hold(tx, run.queue, seconds)
        elif run.seq in recorded and limit:
            meters.hold_key(tx, run.seq, limit.name, seconds)
