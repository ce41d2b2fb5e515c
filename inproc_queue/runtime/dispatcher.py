"""The role that makes due jobs ready, recovers the jobs of dead processes, and starts maintenance."""

import math
import time

from ..options import RunOptions
from ..queue import JobQueue
from ..store import agenda, bell, processes
from . import recovery
from .maintenance import Maintenance
from .presence import HEARTBEAT
from .role import Role
from .waker import until_next

ROUND = 1.0


class Dispatcher(Role):
    name = "dispatcher"
    topics = bell.TIMERS + bell.SOON

    def __init__(self, jobs: JobQueue, options: RunOptions) -> None:
        super().__init__(jobs, options)
        self._next_round = self._next_vouch = 0.0
        self._maintenance = Maintenance(jobs)
        self.stumbled()

    def close(self) -> None:
        self._maintenance.stop()

    def stumbled(self) -> None:
        self._connected_since = math.inf
        self._last_round = (0.0, 0.0)

    def step(self, news: set[str]) -> float:
        self._maintenance.check_clock()
        if time.monotonic() >= self._next_round:
            self._round()
        ahead = self.database.read(agenda.read)
        was_busy = agenda.work_off(self.database, ahead)
        self._maintenance.start()  # Not earlier, or an outage at boot would be logged once more for each operation.
        if was_busy:
            return 0.001
        pause = self._next_round - time.monotonic()
        return pause if ahead.due_at is None else min(pause, ahead.due_at - self.database.now())

    def _round(self) -> None:
        now, wall = time.monotonic(), time.time()
        # Others could not renew their leases during an outage, nor can one that was frozen tell if there was one.
        if max(now - self._last_round[0], wall - self._last_round[1]) > processes.LEASE / 3:
            self._connected_since = now
        alive = recovery.recover(self.jobs, trust_leases=now - self._connected_since >= processes.LEASE)
        self._last_round = (now, wall)
        if now >= self._next_vouch:
            self.database.write(processes.vouch_for, alive)
            self._next_vouch = now + HEARTBEAT
        self._next_round = time.monotonic() + until_next(ROUND)
