"""Warning a process that enqueues jobs which no worker will run."""

from __future__ import annotations

import logging
import os
import sys
import traceback
import weakref
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from . import logs, native
from .errors import QueueError

if TYPE_CHECKING:
    from .queue import JobQueue

PAUSE = 5.0
"""Before each look. Two in a row must agree, since a worker may be starting, or being replaced."""

NO_WORKER = (
    "Jobs are waiting in {}, but no worker is running. Under gunicorn, put install(...) in gunicorn.conf.py; under an "
    "ASGI server, add JobQueueMiddleware to the outermost app; or start `inproc-queue run` (in Django, "
    "`manage.py runjobs`) on the same database."
)
UNKNOWN_TASK = (
    "Jobs of {!r} are waiting, but no running worker knows that task. Name its module in the queue's include option, "
    "or restart the workers if it is new."
)
UNSERVED_QUEUE = "Jobs of {!r} are waiting in queue {!r}, which the workers that know it leave out of their queues."
BLOCKED_LOOP = "job.wait() blocks this event loop, and any async task on it; use `await job.await_result()`"

log = logging.getLogger("inproc_queue")


class Lookout:
    """An enqueue only tests `is_idle`. The looking is done later, on a thread that then ends."""

    server_is_booting: ClassVar[bool] = False

    def __init__(self, jobs: JobQueue) -> None:
        self.is_hosted = False
        """This process's server starts workers, and reports it if it cannot."""
        self._jobs = jobs
        self._said: set[str] = set()
        self.stand_down()
        _lookouts.add(self)

    def stand_down(self) -> None:
        self.is_idle = True
        self._watch: object = None

    def start(self) -> None:
        if _is_importing():  # The server that is loading the app has had no chance to start a worker.
            return
        self.is_idle = False
        if not _is_testing():
            self._watch = watch = object()
            with suppress(RuntimeError):  # No thread to spare; the job is stored all the same.
                native.start_thread(native.off_hub, (self._keep_watch, watch))

    def before_blocking(self) -> None:
        """Waiting on the loop that is to run the job would hang without a word."""
        asyncio = sys.modules.get("asyncio")
        if self.is_hosted and asyncio and asyncio._get_running_loop():
            self._say(BLOCKED_LOOP)

    def _keep_watch(self, watch: object) -> None:
        try:
            with suppress(QueueError):  # The enqueues themselves report an outage.
                suspected = self._look(watch)
                while suspected - self._said:
                    earlier, suspected = suspected, self._look(watch)
                    for trouble in sorted(earlier & suspected):
                        self._say(trouble)
        finally:
            if self._watch is watch:
                self.stand_down()

    def _look(self, watch: object) -> set[str]:
        native.held_lock().acquire(timeout=PAUSE)
        if self._watch is not watch or self.server_is_booting:
            return set()
        from . import health
        from .store import agenda

        database = self._jobs.database
        alive = [each for each in health.registry(self._jobs) if each.role == "worker" and each.state != "dead"]
        lanes = health.unserved(self._jobs, [replace(worker, state="working") for worker in alive])
        if not alive:
            is_needed = not self.is_hosted and (lanes or database.read(agenda.read).due_at is not None)
            return {NO_WORKER.format(database.name)} if is_needed else set()
        known = {task for worker in alive for task in worker.tasks}
        return {
            (UNSERVED_QUEUE if lane.task in known else UNKNOWN_TASK).format(lane.task, lane.queue)
            for lane in lanes
            if lane.task in self._jobs.definitions
        }

    def _say(self, trouble: str) -> None:
        if trouble not in self._said:
            self._said.add(trouble)
            logs.make_visible()
            log.warning("%s", trouble)


def _is_importing() -> bool:
    return any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(sys._getframe()))


def _is_testing() -> bool:
    """unittest, and so `manage.py test`, registers the result of each run; apps import it for other reasons too."""
    return "pytest" in sys.modules or bool(getattr(sys.modules.get("unittest.signals"), "_results", None))


_lookouts: weakref.WeakSet[Lookout] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    for lookout in _lookouts:
        lookout.stand_down()


os.register_at_fork(after_in_child=_after_fork_in_child)
