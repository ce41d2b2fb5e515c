"""The life of a forked child."""

import logging
import math
import signal
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from ..options import RunOptions
from ..queue import JobQueue
from .exiting import exit_now
from .role import POLL, Role
from .signals import HANDLED, Signals
from .supervisor import RoleThreads
from .vitals import ESCAPE, RETIRE, Vitals
from .waker import Waker, until_next
from .worker import Worker

log = logging.getLogger("inproc_queue")


def live(
    jobs: JobQueue, options: RunOptions, make_roles: Callable[[], Sequence[Role]], lifeline: int, vitals: Vitals
) -> NoReturn:
    """`lifeline` closes when the supervisor dies."""
    status = 1
    try:
        waker = Waker()
        # A terminal sends its other signals to the whole group, and the supervisor decides what they mean.
        with Signals(waker, (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)) as signals:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED)
            roles = RoleThreads(jobs, make_roles(), waker)
            departures = [_Departure(worker, vitals, options.shutdown_timeout) for worker in roles.workers]
            patience = options.shutdown_timeout
            while signal.SIGTERM not in signals.received and not roles.is_finished:
                vitals.pulse()
                if any(departure.is_due() for departure in departures):
                    patience = 0
                    break
                if waker.sleep(until_next(POLL) if roles.workers else 60, lifeline):
                    break
            roles.stop(time.monotonic() + patience, lambda: any(worker.is_stuck for worker in roles.workers))
            status = 0
            exit_now(status)  # With the handlers still in place: a second TERM must not look like a crash.
    except BaseException:
        log.exception("A child of the queue's supervisor failed")
    finally:
        exit_now(status)


class _Departure:
    """When a worker asks for a successor, and when it leaves although a job is still running."""

    def __init__(self, worker: Worker, vitals: Vitals, patience: float) -> None:
        self._worker, self._vitals, self._patience = worker, vitals, patience
        self._deadline = math.inf

    def is_due(self) -> bool:
        worker, vitals = self._worker, self._vitals
        stuck = worker.watchdog.stuck
        if stuck and vitals.wish != ESCAPE:
            log.warning("This worker is being replaced, because one of its jobs cannot be stopped")
            vitals.wish = ESCAPE
            self._deadline = time.monotonic() + self._patience
            worker.retire()
        elif worker.retiring and not vitals.wish:
            vitals.wish = RETIRE
        elif vitals.replaced and not worker.retiring:
            worker.retire()
        if not stuck:
            return False
        others = [run for run in list(worker.active.values()) if run.seq not in stuck]
        # An interruption would fail a job with on_crash="fail", so such a neighbour has all the time it needs.
        return not others or (time.monotonic() > self._deadline and not any(r.definition.rules.once for r in others))
