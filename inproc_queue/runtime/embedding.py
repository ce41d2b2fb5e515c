"""A queue inside someone else's process. Of one server's web workers, one at a time hosts the supervisor."""

import logging
import os
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .. import loading, logs
from ..errors import ConfigError, QueueError
from ..lookout import Lookout
from ..options import RunOptions, resolve
from ..queue import JobQueue
from . import sidecar
from .async_duty import AsyncDuty
from .boot import check_app, check_database
from .fork_duty import SIDECAR_EXIT, ForkDuty
from .peers import Peers
from .server import STANDBY_TICK, TICK, Server
from .sigterm import drain_on_sigterm
from .supervisor import AsyncSupervisor
from .waker import Waker, until_next

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

FILE_CHECK_INTERVAL_SECONDS = 2.0

log = logging.getLogger("inproc_queue")


class Host:
    """Each web worker has one, whose thread watches the server and does the duty of the queue's mode."""

    def __init__(
        self,
        jobs: JobQueue,
        options: RunOptions,
        server: Server,
        *,
        target: str | None = None,
        loop: "AbstractEventLoop | None" = None,
    ) -> None:
        if server.grace is not None:
            inside = max(0.0, server.grace - min(SIDECAR_EXIT + 1, server.grace * 0.4))
            options = replace(options, shutdown_timeout=min(options.shutdown_timeout, inside))
        self._jobs, self._options, self._server, self._target = jobs, options, server, target
        self._loop = loop if options.loop == "server" else None
        self._waker = Waker()
        self._peers: Peers | None = None
        self._duty: AsyncDuty | ForkDuty | None = None
        self._stop_requested = self._out_of_time = False
        self._outage = ""
        self._next_file_check_at = 0.0
        # Not the thread's own state: a `join` that a signal interrupts marks a running thread as ended.
        self._idle = threading.Event()
        self._idle.set()

    def prepare(self) -> None:
        """Raises ConfigError if the boot should stop. Starts nothing."""
        logs.make_visible()
        if sidecar.is_this_process:
            raise ConfigError('the app starts the queue when imported; put that under `if __name__ == "__main__":`')
        Lookout.server_is_booting = False
        self._jobs.lookout.is_hosted = self._options.mode != "off"
        if self._options.mode == "off":
            self._jobs.load_tasks()
            return check_database(self._jobs)
        check_app(self._jobs)
        self._target = self._target or loading.target_of(self._jobs)
        if self._options.mode == "fork" and not self._target:
            raise ConfigError(
                "fork mode must import the queue, but no module has it as a variable; "
                'make it one, or pass target="myapp:create_queue()"'
            )
        check_database(self._jobs)
        if self._jobs.database.checked:
            try:
                self._join()
            except PermissionError as error:
                raise ConfigError(f"user {os.geteuid()} must be able to write {error.filename}") from None

    def start(self) -> None:
        """Jobs can be running before this returns, so call it where `stop` follows even a signal's exception."""
        if self._options.mode == "off":
            return
        is_reachable, ticked = self._jobs.database.checked, threading.Event()
        thread = threading.Thread(target=self._serve, args=(ticked,), name="inproc-queue-supervisor", daemon=True)
        self._idle.clear()
        try:
            thread.start()
        except RuntimeError:  # The system has no thread to spare.
            self._idle.set()
            raise
        if is_reachable:
            ticked.wait()

    def request_stop(self) -> None:
        self._stop_requested = True
        self._waker.wake()

    @property
    def is_finished(self) -> bool:
        return self._idle.is_set()

    def stop(self) -> None:
        self.request_stop()
        self._idle.wait()

    def _is_stopping(self) -> bool:
        return self._stop_requested or self._server.is_stopping()

    def _serve(self, ticked: threading.Event) -> None:
        try:
            try:
                self._try_tick()
            finally:
                ticked.set()
            while not self._is_stopping():
                self._waker.sleep(until_next(STANDBY_TICK if self._peers and not self._peers.is_host else TICK))
                self._try_tick()
            if self._duty:
                self._duty.stop(time.monotonic() + self._options.shutdown_timeout, self._gives_up)
            self._server.drained()
        finally:
            self._idle.set()

    def _stop_at_once(self) -> None:
        self._stop_requested = self._out_of_time = True

    def _gives_up(self) -> bool:
        if self._out_of_time or self._server.is_out_of_patience():
            return True
        self._server.keep_alive()
        return False

    def _try_tick(self) -> None:
        try:
            if not self._is_stopping():
                if time.monotonic() >= self._next_file_check_at:  # A standby may make no database call for hours.
                    self._next_file_check_at = time.monotonic() + FILE_CHECK_INTERVAL_SECONDS
                    self._jobs.database.close_stale_connections()
                (self._duty or self._join()).tend()
        except QueueError as error:
            if str(error) != self._outage:
                log.error("The queue has not started yet: %s", error)
            self._outage = str(error)
        except Exception:
            log.exception("The queue's supervisor failed, and goes on")
            self._waker.sleep(1)

    def _join(self) -> AsyncDuty | ForkDuty:
        """Become one of the server's peers, which takes a database that has answered."""
        jobs, options, server = self._jobs, self._options, self._server
        queue = zlib.crc32((self._target or jobs.home).encode())
        peers = self._peers = Peers(
            jobs.database.run_folder() / f"{server.identity}-{queue:08x}", jobs.database.run_folder
        )
        peers.attend()
        if options.mode == "fork" and self._target:
            self._duty = ForkDuty(jobs, options, server, self._target, peers)
        else:
            self._duty = AsyncDuty(
                server,
                peers,
                start_supervisor=lambda: AsyncSupervisor(
                    jobs, options, self._waker, is_stopping=self._is_stopping, server_loop=self._loop
                ),
                recycle_timeout=options.recycle_timeout,
                stop_at_once=self._stop_at_once,
            )
        return self._duty


@contextmanager
def running(jobs: JobQueue, keywords: Mapping[str, Any]) -> Iterator[None]:
    server = Server()
    server.identity = os.urandom(8).hex()  # Each block works for itself.
    host = Host(jobs, resolve(keywords), server)
    host.prepare()
    with drain_on_sigterm(host):
        try:
            host.start()
            yield
        finally:
            host.stop()
