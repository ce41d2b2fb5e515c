"""Which of the ready lanes a worker may take from, in what order, and in what way."""

import math
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import takewhile
from operator import attrgetter

from msgspec import Struct

from ..context import Run
from ..definition import Definition
from ..options import queue_rank
from ..queue import JobQueue
from ..store import claims
from ..store.claims import Lane, Position
from ..store.processes import FATAL_CRASHES
from ..store.records import CLOCK_TOLERANCE_SECONDS, FRESH, GATED, SUSPECT
from .role import POLL

QUICK = 0.0005
"""A task whose runs take less than this may be claimed ahead."""
REUSE = 0.05

# Ways to claim. Each of the first three can also take the lanes of the ways before it.
AHEAD, PLAIN, ADMIT, ALONE = range(4)


class Offer(Struct, gc=False):
    rank: int
    position: Position
    """None of the lane's jobs stands before this."""
    way: int
    lane: Lane
    task: Definition


class Offers:
    def __init__(self, jobs: JobQueue, patterns: Sequence[str]) -> None:
        self._database = jobs.database
        self._definitions = jobs.definitions
        self._rank = lru_cache(maxsize=10_000)(partial(queue_rank, patterns))
        self.pace: dict[str, float] = {}
        """How long each task's runs have been taking."""
        self.full: dict[tuple[str, str], float] = {}
        """Until when a limit keeps a queue and task from starting more."""
        self.suspect: Run | None = None
        self._kept: list[Offer] = []
        self._kept_until = self._costly_until = 0.0

    def measure(self, task: str, seconds: float, runs: int) -> None:
        """A task is slow as soon as it seems so, and quick only once it has been for some runs."""
        before = self.pace.get(task, 4 * QUICK)
        self.pace[task] = max(seconds, seconds + (min(before, 8 * QUICK) - seconds) * 0.8**runs)

    def is_quick(self, task: str) -> bool:
        return self.pace.get(task, QUICK) < QUICK

    def distrust(self, task: str) -> None:
        self.pace[task] = 4 * QUICK

    @property
    def is_on_last_chance(self) -> bool:
        """A job that one more crash would fail gets no new neighbours, so that the crash is its own doing."""
        return self.suspect is not None and self.suspect.crashes + 1 >= FATAL_CRASHES

    @property
    def are_reused(self) -> bool:
        return bool(self._kept)

    def current(self) -> tuple[list[Offer], float]:
        """The offers, best first, and the seconds until a lane that is closed now will open."""
        now = time.monotonic()
        if self._kept and now < self._kept_until and all(o.way == self._way(o.lane, o.task) for o in self._kept):
            return self._kept, self._kept_until - now
        self._kept = []
        offers, opens_in = self._read()
        worth = 20 * (time.monotonic() - now)  # Many lanes make a reading costly, as do PostgreSQL's dead rows.
        self._kept_until = now + min(opens_in, max(REUSE, worth), POLL)
        self._costly_until = now + min(REUSE, worth)
        return offers, opens_in

    def keep(self, offers: list[Offer], reached: Position) -> None:
        """A claim has had its fill from the front of these, so the next can go on from there without reading."""
        for offer in takewhile(lambda offer: offer.rank == offers[0].rank and offer.position < reached, offers):
            offer.position = offer.lane.nice, offer.lane.turn = reached
        self._kept = offers

    def forget(self) -> None:
        self._kept = []

    def doubt(self) -> None:
        """The lanes may have changed. Only quick jobs go on with the old reading, and only if a new one is costly."""
        is_quick = self._kept and self._kept[0].way == AHEAD
        self._kept_until = min(self._kept_until, self._costly_until) if is_quick else 0.0

    def _read(self) -> tuple[list[Offer], float]:
        lanes = self._database.write(claims.lanes)  # On the writer, whose cache holds those pages.
        now, soonest = self._database.now(), math.inf
        if self.suspect and (self.suspect.finished or self.suspect.ending):
            self.suspect = None
        offers = []
        for lane in lanes:
            task, rank = self._definitions.get(lane.task), self._rank(lane.queue)
            if task is None or task.remote or rank is None or lane.paused or (lane.tier == SUSPECT and self.suspect):
                continue
            opens_at = max(lane.held_until, self.full.get((lane.queue, lane.task), 0))
            if opens_at <= now and task.batch and not self._batch_is_full(lane, lanes, task.batch[0]):
                ready_at = abs(lane.turn) / 1e6  # It is in the future if the clock has stepped back.
                opens_at = now if ready_at > now + CLOCK_TOLERANCE_SECONDS else ready_at + task.batch[1]
            if opens_at > now:
                soonest = min(soonest, opens_at)
            else:
                offers.append(Offer(rank, (lane.nice, lane.turn), self._way(lane, task), lane, task))
        offers.sort(key=attrgetter("rank", "position"))
        return offers, soonest - now

    def _way(self, lane: Lane, task: Definition) -> int:
        if task.batch or lane.tier == SUSPECT:
            return ALONE
        if lane.tier == GATED or lane.limited or task.has_limits or task.rules.once:
            return ADMIT
        return AHEAD if lane.tier == FRESH and self.is_quick(lane.task) else PLAIN

    def _batch_is_full(self, lane: Lane, lanes: list[Lane], size: int) -> bool:
        same = [other for other in lanes if (other.queue, other.task) == (lane.queue, lane.task)]
        return self._database.write(claims.lane_length, same, size) >= size
