"""The web workers of one server, which agree through lock files on which of them is the host."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from ..store import locks

RECHECK = 2.0
"""How long a lock is trusted before looking whether something has tidied its file away."""


class Peers:
    def __init__(self, prefix: Path, create_directory: Callable[[], object] = lambda: None) -> None:
        """The names of all of this server's lock files start with `prefix`."""
        self.prefix = prefix
        self._create_directory = create_directory
        self.is_host = False
        self._trusted_until = 0.0
        self._member = self.file(f"{os.getpid()}.member")
        self._host = self.file("host")

    def file(self, name: str) -> Path:
        return Path(f"{self.prefix}.{name}")

    def files(self, kind: str) -> list[Path]:
        return list(self.prefix.parent.glob(f"{self.prefix.name}.*.{kind}"))

    def attend(self) -> None:
        """Register this web worker as a member, and recreate its lock files if they were deleted."""
        if (now := time.monotonic()) < self._trusted_until:
            return
        if not locks.is_mine(self._member):
            self._create_directory()
            locks.join_election(self._host)
            locks.keep(self._member)
        if self.is_host and not locks.restore_leadership(self._host):
            self.resign()  # A web worker started while the file was missing, and has become the leader.
        self._trusted_until = now + RECHECK

    def volunteer(self) -> bool:
        """Become the host if there is none. Say whether this worker is it."""
        self.is_host = self.is_host or locks.acquire_leadership(self._host)
        return self.is_host

    def resign(self) -> None:
        if self.is_host:
            locks.release(self._host)
            self.is_host = False

    def leave(self) -> None:
        self.resign()
        locks.leave_election(self._host)
        locks.release(self._member)

    def has_others(self) -> bool:
        return any(locks.is_held(path) for path in self.files("member") if path != self._member)
