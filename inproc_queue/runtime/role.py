"""What the worker, the dispatcher and the scheduler share: a loop that outlives outages and its own faults."""

import logging
import re
import time
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from ..errors import QueueError
from ..options import RunOptions
from ..queue import JobQueue
from .presence import Presence
from .waker import Waker

POLL = 1.0
"""The longest that a role trusts notifications alone."""
LONGEST_BACKOFF = 10.0
_PASSWORD_PATTERN = re.compile(
    r"(://[^/\s:@]*:)\S+(?=@)|(password['\"]?\s*[=:]\s*)('[^']*'|\"[^\"]*\"|\S+)", re.IGNORECASE
)

log = logging.getLogger("inproc_queue")


def never() -> bool:
    """The default for a callback that asks whether to stop."""
    return False


class Backoff:
    """Delays that double while something keeps failing soon after it is started."""

    def __init__(self, longest: float = LONGEST_BACKOFF) -> None:
        self._delay, self._longest = 0.0, longest

    def after_running_for(self, seconds: float) -> float:
        self._delay = 0.05 if seconds > 2 else min(max(0.05, 2 * self._delay), self._longest)
        return self._delay


class Role(ABC):
    name: str
    topics: str

    def __init__(self, jobs: JobQueue, options: RunOptions, queues: Sequence[str] = ()) -> None:
        self.jobs = jobs
        self.database = jobs.database
        self.presence = Presence(jobs, self.name, options.mode, queues)
        self.waker = Waker()
        self.draining = False
        self._news: deque[str] = deque(maxlen=1000)
        self._opened = self._failing = False
        self._failure_count = 0
        self._error: str | None = None
        """The cause of consecutive failures, for the registry."""

    @abstractmethod
    def step(self, news: set[str]) -> float:
        """Do what is due, given the topics that have rung; return how long to sleep."""

    def open(self) -> None:  # noqa: B027
        """Called before the first step, and again if it raises."""

    def close(self) -> None:  # noqa: B027
        """Called after the last step, or instead of the first if `open` never succeeded."""

    def stumbled(self) -> None:  # noqa: B027
        """A step has raised, so nobody knows how much of it was done."""

    @property
    def is_finished(self) -> bool:
        return self.draining

    def drain(self) -> None:
        self.draining = True
        self.waker.wake()

    def hear(self, topics: str) -> None:
        for topic in self.topics:
            if topic in topics:
                if topic not in self._news:
                    self._news.append(topic)
                self.waker.wake()

    def take_news(self) -> set[str]:
        return {self._news.popleft() for _ in range(len(self._news))}

    def run(self) -> None:
        """Return once it has drained. After a fault it starts again where it was, with the jobs it holds."""
        backoff = Backoff()
        while True:
            started = time.monotonic()
            try:
                self._serve()
                break
            except BaseException as error:
                log.exception("The %s failed, and starts again", self.name)
                self._record_failure(error)
                if self._error and not self._opened:  # Once it is open, `_serve` sends the heartbeats.
                    with suppress(Exception):
                        self.presence.beat(progressing=False, error=self._error)
                self.stumbled()
                self._pause(backoff.after_running_for(time.monotonic() - started))
        try:
            self.close()
            if self._opened:
                self.jobs.hooks.fire(f"{self.name}_stop")
        finally:
            with suppress(QueueError):
                self.presence.leave()

    def _serve(self) -> None:
        if not self._opened and not self.is_finished:
            self.open()
            self._opened, self._failure_count, self._error = True, 0, None
            self.jobs.hooks.fire(f"{self.name}_start")
        outage = ""
        while not self.is_finished:
            try:
                next_beat = self.presence.beat(draining=self.draining, progressing=not self._failing, error=self._error)
                self._failing = True
                pause = self.step(self.take_news())
                self._failing = False
            except QueueError as error:
                if str(error) != outage:
                    log.error("The %s is waiting for its database: %s", self.name, error)
                outage = str(error)
                self._record_failure(error)
                self.stumbled()
                self._pause(0.25)
                continue
            if self._failure_count:
                self._failure_count, self._error, pause = 0, None, 0
            if outage:
                log.info("The %s has its database again", self.name)
                outage = ""
            if not self.is_finished:
                self.waker.sleep(min(pause, next_beat))

    def _record_failure(self, error: BaseException) -> None:
        """A single failure is not reported, because the retry follows within a fraction of a second."""
        self._failure_count += 1
        if self._failure_count > 1:
            summary = traceback.format_exception_only(error)[0].strip().partition("\n")[0][:1000]
            phase = "its loop" if self._opened else "its startup (lifespan)"
            self._error = f"{phase} raised " + _PASSWORD_PATTERN.sub(r"\1\2********", summary)

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.is_finished and (left := until - time.monotonic()) > 0:
            self.waker.sleep(left)
