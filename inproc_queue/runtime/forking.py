"""Fork mode: one single-threaded supervisor, whose children share its memory."""

import gc
import logging
import math
import os
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ..errors import QueueError
from ..options import Pool, RunOptions
from ..queue import JobQueue
from . import child, frozen, recovery
from .exiting import flush_output
from .role import POLL, Backoff, Role
from .signals import HANDLED
from .supervisor import LAST_MOMENT, Supervisor, upkeep_roles
from .vitals import ESCAPE, RETIRE, Vitals
from .waker import Waker
from .watchdog import GRACE
from .worker import Worker

LONGEST_VACANCY = 1.0
"""However often a child dies, its jobs must run again within two seconds."""
UPKEEP_PATIENCE = 2.0

log = logging.getLogger("inproc_queue")


@dataclass(eq=False)
class Post:
    """A place that one child should be filling: a worker's in `pool`, or else the dispatcher's."""

    pool: Pool | None
    pid: int | None = None
    starts_at: float = 0.0
    backoff: Backoff = field(default_factory=lambda: Backoff(LONGEST_VACANCY))

    @property
    def name(self) -> str:
        return "worker" if self.pool else "dispatcher"


@dataclass(eq=False)
class Child:
    pid: int
    post: Post
    vitals: Vitals
    kill_at: float = math.inf


class ForkSupervisor(Supervisor):
    def __init__(self, jobs: JobQueue, options: RunOptions, waker: Waker, *, is_stopping: Callable[[], bool]) -> None:
        super().__init__(jobs, options)
        self._options, self._waker, self._is_stopping = options, waker, is_stopping
        self._posts = [Post(pool) for pool in options.workers for _ in range(pool.processes)] + [Post(None)]
        self._children: list[Child] = []
        self._in_stop = self._database_hangs = False
        self._lifeline, self._lifeline_holder = os.pipe()
        gc.collect()

    @property
    def is_busy(self) -> bool:
        return False

    def tend(self) -> float:
        self._reap()
        for one in self._children:
            self._watch(one)
        for post in self._posts:
            if post.pid is None and time.monotonic() >= post.starts_at and not self._is_stopping():
                self._fork(post)
        self._attempt(self._presence.beat)
        return min((post.starts_at - time.monotonic() for post in self._posts if post.pid is None), default=POLL)

    def stop(self, deadline: float, give_up: Callable[[], object]) -> None:
        self._in_stop = True
        deadline += LAST_MOMENT + 0.5  # The children keep the deadline themselves.
        workers = [one for one in self._children if one.post.pool]
        for one in workers:
            os.kill(one.pid, signal.SIGTERM)
        self._attempt(lambda: frozen.mark_draining(self._jobs, [one.pid for one in workers]))
        self._see_off(workers, deadline, give_up)
        # The dispatcher goes last: it renews the lease of a worker whose job is holding the GIL.
        for one in self._children:
            os.kill(one.pid, signal.SIGTERM)
        self._see_off(list(self._children), max(deadline, time.monotonic() + UPKEEP_PATIENCE), give_up)
        self._jobs.hooks.fire("supervisor_stop")
        self._attempt(self._recover)
        self._attempt(self._presence.leave)
        os.close(self._lifeline)
        os.close(self._lifeline_holder)

    def _see_off(self, leaving: list[Child], deadline: float, give_up: Callable[[], object]) -> None:
        while set(leaving) & set(self._children) and time.monotonic() < deadline and not give_up():
            self._attempt(lambda: self._presence.beat(draining=True))
            self._waker.sleep(0.1)
            self._reap()
        for one in set(leaving) & set(self._children):
            os.kill(one.pid, signal.SIGKILL)
            os.waitpid(one.pid, 0)
            self._children.remove(one)

    def _attempt(self, use_database: Callable[[], object]) -> None:
        """The children report outages. A stop waits only once for a database that hangs."""
        started = time.monotonic()
        try:
            if not self._database_hangs:
                use_database()
        except QueueError:
            is_stopping = self._in_stop or self._is_stopping()
            self._database_hangs = is_stopping and time.monotonic() - started >= self._jobs.database.timeout

    def _recover(self) -> None:
        recovery.recover(self._jobs, trust_leases=False)

    def _roles(self, post: Post) -> Sequence[Role]:
        return [Worker(self._jobs, self._options, post.pool)] if post.pool else upkeep_roles(self._jobs, self._options)

    def _fork(self, post: Post) -> None:
        self._jobs.hooks.fire("before_fork")
        flush_output()
        gc.freeze()  # A collection in a child would otherwise write to, and so copy, every page of objects.
        post.starts_at = time.monotonic()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED)  # Until the child has handlers of its own.
        try:
            vitals = Vitals()
            if (pid := os.fork()) == 0:
                os.close(self._lifeline_holder)
                child.live(self._jobs, self._options, lambda: self._roles(post), self._lifeline, vitals)
            post.pid = pid
            self._children.append(Child(pid, post, vitals))
        except OSError as error:
            log.error("Cannot fork a %s: %s", post.name, error)
            post.starts_at += post.backoff.after_running_for(0)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _reap(self) -> None:
        now, before = time.monotonic(), len(self._children)
        for one in list(self._children):
            gone, status = os.waitpid(one.pid, os.WNOHANG)
            if not gone:
                continue
            self._children.remove(one)
            post = one.post
            if code := os.waitstatus_to_exitcode(status):
                how = f"got signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
                log.error("The queue's %s, process %d, %s", post.name, one.pid, how)
            if post.pid == one.pid:
                post.pid = None
                recycled = not code and (self._options.max_jobs or self._options.max_memory)
                post.starts_at = now + (0 if recycled else post.backoff.after_running_for(now - post.starts_at))
        if len(self._children) < before:
            self._attempt(self._recover)

    def _watch(self, one: Child) -> None:
        """Start a worker's successor before it has gone, if waiting for that could stall its queues."""
        if (pool := one.post.pool) is None:
            return
        now, is_overrun = time.monotonic(), False
        with suppress(QueueError):
            is_overrun = one.vitals.silence > POLL + GRACE and frozen.is_overrun(self._jobs, one.pid)
            one.kill_at = min(one.kill_at, now + self._options.shutdown_timeout) if is_overrun else math.inf
        if now >= one.kill_at:  # Also if the database has become unavailable since the deadline was set.
            log.warning("Killing worker %d, which is frozen and holds a job that had to stop", one.pid)
            try:
                with suppress(QueueError):
                    frozen.write_off(self._jobs, one.pid, pool.threads)
            finally:
                os.kill(one.pid, signal.SIGKILL)  # It may itself be holding the database's lock.
        # A pool with one thread is relied on to run its jobs one after another.
        may_overlap = pool.threads > 1 and sum(other.post is one.post for other in self._children) == 1
        wish = one.vitals.wish
        if one.post.pid == one.pid and (is_overrun or wish == ESCAPE or (wish == RETIRE and may_overlap)):
            one.vitals.replace()
            one.post.pid = None
