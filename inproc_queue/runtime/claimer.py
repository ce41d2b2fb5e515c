"""Turning a worker's offers into claims."""

import math
import os
import time
from collections.abc import Callable
from itertools import count, takewhile

from ..context import Run, Workplace
from ..definition import Definition
from ..store import admission, bell, claims
from ..store.claims import END, Position, Request
from ..store.records import SUSPECT
from .offers import AHEAD, PLAIN, Offer, Offers
from .role import POLL
from .slots import Slots
from .waker import until_next

MOST_AHEAD = 500
AHEAD_WORK = 0.015
"""How many seconds of work to claim ahead."""
FEW_LANES = 4


class _Window:
    """Merging many lanes reads the front of each, unless a span of turns keeps that to about what is wanted."""

    def __init__(self) -> None:
        self._span = 1000

    def narrow(self, group: list[Offer], edge: Position) -> Position | None:
        nice, turn = group[0].position
        window = (nice, turn + self._span)
        return window if len(group) > FEW_LANES and group[1].position[0] == nice and window < edge else None

    def adapt(self, needed: int | None) -> None:
        """`needed` is the span that filled the claim, or None if the window was too narrow for that."""
        span = 2 * self._span if needed is None else needed
        self._span = min(max(1, span * 5 // 4 + 1), 2**50)


class Claimer:
    def __init__(
        self,
        workplace: Workplace,
        offers: Offers,
        slots_for: Callable[[Definition], Slots],
        start: Callable[[Slots, list[Run], bool], None],
    ) -> None:
        self._workplace, self._offers, self._slots_for, self._start = workplace, offers, slots_for, start
        self._database = workplace.jobs.database
        # Random, so that no two claims of any processes are alike; small enough to survive any JSON parser.
        self._tokens = count(int.from_bytes(os.urandom(6)) << 4)
        self._window = _Window()
        self._look_at = self._eager_until = self._pause = 0.0
        self._found: list[Offer] = []
        self.budget = math.inf
        """How many more jobs it may claim."""

    def hear(self, news: set[str]) -> None:
        if bell.ROOM in news:
            self._offers.full.clear()
        if bell.SOON in news:
            self._eager_until = time.monotonic() + POLL
        if news:
            self._look_at = 0.0
            self._offers.doubt()

    def look(self) -> None:
        """Find out what there is to claim, unless it is known to be nothing."""
        self._found = []
        if (now := time.monotonic()) >= self._look_at:
            self._found, opens_in = self._offers.current()
            self._pause = min(opens_in, 0.01 if now < self._eager_until else until_next(POLL))
            self._look_at = 0.0 if self._found or self._offers.suspect else time.monotonic() + self._pause
        else:
            self._pause = self._look_at - now

    def filter_offers(self, is_claimable: Callable[[str], bool]) -> None:
        """Keep only those offers of the last `look` whose task name passes `is_claimable`."""
        self._found = [offer for offer in self._found if is_claimable(offer.lane.task)]

    def claim(self) -> float:
        """Claim what `look` found, once for each kind of slot that has room; return how long to wait."""
        pause = self._pause
        by_slots: dict[Slots, list[Offer]] = {}
        for offer in self._found:
            by_slots.setdefault(self._slots_for(offer.task), []).append(offer)
        for slots, own in by_slots.items():
            if self._offers.suspect:  # Perhaps claimed just now, for the other kind of slot.
                own = [offer for offer in own if offer.lane.tier != SUSPECT]
            if own and _has_room(slots, own[0]) and self.budget > 0 and not self._offers.is_on_last_chance:
                moved = self._claim(slots, own, alone=len(by_slots) == 1)
                if _has_room(slots, own[0]) and not self._look_at:
                    pause = min(pause, 0 if moved else 0.002)
        return pause

    def _claim(self, slots: Slots, offers: list[Offer], *, alone: bool) -> bool:
        """Take jobs from the front of the line; say whether asking again at once may bring more."""
        first, free = offers[0], slots.size - slots.taken
        reused = self._offers.are_reused
        self._offers.forget()
        group, wanted, edge = self._front(offers, free, exact=not reused)
        narrowed = self._window.narrow(group, edge)
        edge = narrowed or edge
        lanes = [offer.lane for offer in group if offer.position <= edge]
        request = Request(self._workplace.worker, next(self._tokens), lanes, int(min(wanted, self.budget)), edge)
        if first.way <= PLAIN:
            runs = self._database.write(claims.take, request, Run)
            moved = bool(runs) or reused
        else:
            runs, moved = self._admit(request, group)
        if narrowed:
            self._window.adapt(runs[-1].turn - first.position[1] if len(runs) == request.count else None)
        slots.is_streaming = ahead = first.way == AHEAD and len(runs) > max(free, 0)
        if not runs:
            return moved
        self.budget -= len(runs)
        if first.lane.tier == SUSPECT:
            self._offers.suspect = runs[0]
        self._start(slots, runs, ahead)
        if alone and first.way <= PLAIN and all(offer.way == first.way for offer in offers):
            if len(runs) < request.count and not reused and self._saw_everything(request, offers):
                self._look_at = time.monotonic() + self._pause
            elif len(runs) >= free:
                self._offers.keep(offers, (runs[-1].nice, runs[-1].turn))
        return True

    def _saw_everything(self, request: Request, offers: list[Offer]) -> bool:
        """Whether a claim that fell short has left nothing to claim. It may have passed over locked rows."""
        may_skip = self._database.dialect.skip_locked or self._offers.suspect
        return not may_skip and len(request.lanes) == len(offers) and request.edge == END

    def _front(self, offers: list[Offer], free: int, *, exact: bool) -> tuple[list[Offer], int, Position]:
        """The lanes that one claim can merge, how many jobs it should take, and where the other lanes begin."""
        first = offers[0]
        peers = [offer for offer in offers if offer.rank == first.rank]
        if first.lane.tier == SUSPECT:
            return [first], 1, END
        if first.task.batch:
            same = [offer for offer in peers if offer.task is first.task and offer.lane.tier != SUSPECT]
            return same, first.task.batch[0], END
        group, wanted = list(takewhile(lambda offer: offer.way <= first.way, peers)), free
        if first.way == AHEAD:
            slowest = max(self._offers.pace[offer.lane.task] for offer in group)
            wanted = max(free, min(MOST_AHEAD, int(AHEAD_WORK / max(slowest, 1e-9))))
        if exact:  # Each of the first lanes has a job that stands before all of the later lanes'.
            del group[wanted:]
        return group, wanted, peers[len(group)].position if len(group) < len(peers) else END

    def _admit(self, request: Request, group: list[Offer]) -> tuple[list[Run], bool]:
        rules = {offer.lane.task: offer.task.rules for offer in group}
        synced = any(rule.once for rule in rules.values())
        transact = self._database.transact_synced if synced else self._database.transact
        admitted = transact(admission.admit, request, rules, Run)
        if any(offer.lane.limited or offer.task.rules.concurrency for offer in group):
            for run in admitted.jobs:
                run.frees_room = True
        latest = self._database.now() + POLL
        self._offers.full.update({lane: min(until, latest) for lane, until in admitted.full.items()})
        return admitted.jobs, admitted.moved


def _has_room(slots: Slots, first: Offer) -> bool:
    """While quick jobs stream through, the next ones are claimed as the last of those before them run."""
    return not slots.reserve and (slots.taken < slots.size or (slots.is_streaming and first.way == AHEAD))
