"""A web worker's part in async mode: if it becomes the host, the roles run here."""

import logging
import math
import time
from collections.abc import Callable

from .peers import Peers
from .server import TICK, Server
from .supervisor import AsyncSupervisor

log = logging.getLogger("inproc_queue")


class AsyncDuty:
    def __init__(
        self,
        server: Server,
        peers: Peers,
        *,
        start_supervisor: Callable[[], AsyncSupervisor],
        recycle_timeout: float,
        stop_at_once: Callable[[], None],
    ) -> None:
        self._server, self._peers = server, peers
        self._start_supervisor, self._stop_at_once = start_supervisor, stop_at_once
        self._recycle_timeout = max(recycle_timeout, TICK)
        self._supervisor: AsyncSupervisor | None = None
        self._overdue_since = math.inf

    def tend(self) -> None:
        self._peers.attend()
        if self._supervisor:
            if self._server.is_recycling():
                self._recycle_when_possible(self._supervisor)
            elif not self._peers.is_host:
                return self._step_down(self._supervisor)
            self._supervisor.tend()
        elif self._peers.volunteer():
            self._server.postpone_recycling()
            self._supervisor = self._start_supervisor()

    def stop(self, deadline: float, give_up: Callable[[], object]) -> None:
        if self._supervisor:
            self._supervisor.roles.drain()
        self._peers.leave()  # A peer takes over while the jobs here finish.
        if self._supervisor:
            self._supervisor.stop(deadline, give_up)

    def _step_down(self, supervisor: AsyncSupervisor) -> None:
        """Another web worker holds the leader lock. Let the running jobs finish, and become a standby."""
        supervisor.roles.retire()
        if supervisor.roles.is_finished:
            self._supervisor = None
            supervisor.stop(time.monotonic(), lambda: False)
        else:
            supervisor.tend()

    def _recycle_when_possible(self, supervisor: AsyncSupervisor) -> None:
        """A host that has served its share of requests keeps serving until its jobs are done, within a bound."""
        now, peers = time.monotonic(), self._peers
        if self._overdue_since == math.inf:
            self._overdue_since = now
            log.info("This web worker has reached its request limit, and is recycled once its jobs have ended")
        waited = (now - self._overdue_since) / self._recycle_timeout
        # A lone worker goes on claiming for a while, since nobody else would.
        if peers.is_host and (not supervisor.is_busy or waited > 0.5 or peers.has_others()):
            supervisor.roles.retire()
            peers.resign()
        if supervisor.roles.is_finished or waited > 1:
            self._stop_at_once()  # Its successor starts only when it has gone, so a further drain would be an outage.
            self._server.recycle()
