"""A web worker's part in fork mode: if it becomes the host, it keeps the supervisor's process alive.

Starting that from a web worker gives it the server's user and none of its sockets.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from .. import loading
from ..options import RunOptions
from ..queue import JobQueue
from ..store import locks
from . import sidecar
from .peers import Peers
from .role import Backoff
from .server import Server
from .supervisor import LAST_MOMENT

SIDECAR_EXIT = 2 * LAST_MOMENT + 0.5
"""The time that a fork supervisor needs to end, after its drain's time is up."""


class ForkDuty:
    def __init__(self, jobs: JobQueue, options: RunOptions, server: Server, target: str, peers: Peers) -> None:
        self._server, self._peers = server, peers
        self._orders = sidecar.Orders(
            target=target,
            apps=list(server.apps),
            task_modules=loading.task_modules(jobs),
            sys_path=list(map(str, sys.path)),
            url=jobs.database.url,
            options=options,
            server_pid=server.pid,
            prefix=str(peers.prefix),
            release=server.release or 0,
        )
        self._processes: list[subprocess.Popen[bytes]] = []
        self._backoff = Backoff()
        self._started_at = self._next_start = 0.0

    def tend(self) -> None:
        self._peers.attend()
        if self._peers.volunteer():
            self._keep_alive()

    def stop(self, deadline: float, give_up: Callable[[], object]) -> None:
        """The supervisor outlives any one web worker, and ends with the last."""
        self._peers.leave()
        if self._server.is_recycling():
            return
        is_last = not self._peers.has_others()
        # Where a reload cannot be seen, any worker that is told to stop may mean one.
        if is_last or self._server.release is None:
            self._dismiss()
        if is_last:
            self._wait(deadline + SIDECAR_EXIT, give_up)

    def _keep_alive(self) -> None:
        """Start a supervisor unless one of this release, or a later one, is there."""
        now = time.monotonic()
        latest = self._processes[-1] if self._processes else None
        self._processes = [process for process in self._processes if process.poll() is None]
        if latest and latest.returncode:
            self._next_start = now + self._backoff.after_running_for(now - self._started_at)
        self._unseat(self._orders.release - 1)
        is_booting = any(not self._has_booted(process.pid) for process in self._processes)
        if now >= self._next_start and not is_booting and not self._any_held("supervisor"):
            self._start()

    def _start(self) -> None:
        if self._server.pid not in (os.getpid(), os.getppid()):  # Some servers' workers outlive their parent.
            self._orders.server_pid = os.getpid()
        process = subprocess.Popen(
            [sys.executable, "-c", f"from {sidecar.__name__} import main; main()", "inproc-queue", "supervisor"],
            stdin=subprocess.PIPE,
            stderr=self._server.log_stream,
            start_new_session=True,
        )
        self._processes.append(process)
        self._started_at = time.monotonic()
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(msgspec.json.encode(self._orders))

    def _dismiss(self) -> None:
        """Make the supervisor drain, unless it is a later release's."""
        for process in self._processes:
            if process.poll() is None and not self._has_booted(process.pid):
                process.terminate()
        self._unseat(self._orders.release)

    def _wait(self, deadline: float, give_up: Callable[[], object]) -> None:
        while time.monotonic() < deadline and not give_up():
            running = [process for process in self._processes if process.poll() is None]
            if not running and not self._any_held("sidecar"):
                return
            time.sleep(0.05)

    def _unseat(self, up_to_release: int) -> None:
        for path in self._peers.files("supervisor"):
            if int(path.suffixes[-2][1:]) <= up_to_release:
                locks.revoke(path)

    def _any_held(self, kind: str) -> bool:
        return any(map(locks.is_held, self._peers.files(kind)))

    def _has_booted(self, pid: int) -> bool:
        return self._peers.file(f"{pid}.sidecar").exists()
