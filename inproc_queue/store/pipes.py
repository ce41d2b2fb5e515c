"""Wake-ups on one host: a named pipe for each listening process, beside the SQLite file."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path

from .. import native
from . import locks
from .bell import SOON, WORK, Bell, Receiver
from .session import Session
from .sqlite_modes import copy_owner

RESCAN = 0.02


class PipeReceiver(Receiver):
    def __init__(self, path: Path) -> None:
        self._path = path
        _remove_abandoned(path.parent)
        locks.keep(path.with_suffix(".listens"))
        directory_status = os.stat(path.parent)
        os.mkfifo(path, 0o600)
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
        copy_owner(self._descriptor, directory_status)
        with suppress(PermissionError):  # The filesystem does not store modes.
            os.fchmod(self._descriptor, directory_status.st_mode & 0o666)

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> str:
        return os.read(self._descriptor, 65536).decode(errors="ignore")

    def is_reachable(self) -> bool:
        return self._path.exists()

    def close(self) -> None:
        os.close(self._descriptor)
        self._path.unlink(missing_ok=True)
        locks.release(self._path.with_suffix(".listens"))


class PipeBell(Bell):
    def __init__(self, folder: Path, make_folder: Callable[[], Path]) -> None:
        self._folder = folder
        self._make_folder = make_folder
        super().__init__()

    def forget(self) -> None:
        super().forget()
        self._own_name = ""
        self._pipes: dict[str, FileIO] = {}
        self._scanned_at = -RESCAN
        self._mutex = native.new_lock()

    def open_receiver(self) -> Receiver:
        self._own_name = f"{os.urandom(8).hex()}.bell"  # Others may still hold the last one open, by its name.
        return PipeReceiver(self._make_folder() / self._own_name)

    def ring_after_commit(self, guest: Session) -> None:
        self.ring(guest, SOON)

    def forewarn(self) -> None:
        """An idle worker takes about as long to wake as the job takes to store, so let it do that meanwhile."""
        if time.monotonic() - self._scanned_at >= RESCAN:
            with self._mutex:
                for pipe in self._pipes.values():
                    pipe.write(WORK.encode())

    def send(self, session: Session, topics: str) -> None:
        with self._mutex:
            for pipe in self._pipes.values():
                pipe.write(topics.encode())  # Does nothing when the pipe is full, which is wake-up enough.
            if time.monotonic() - self._scanned_at >= RESCAN:
                self._scan(topics)

    def _scan(self, topics: str) -> None:
        self._scanned_at = time.monotonic()
        names = set()
        with suppress(OSError):
            names = {name for name in os.listdir(self._folder) if name.endswith(".bell")} - {self._own_name}
        for name in self._pipes.keys() - names:
            self._pipes.pop(name).close()
        for name in names - self._pipes.keys():
            with suppress(OSError):
                self._pipes[name] = _open_pipe(self._folder / name)
                self._pipes[name].write(topics.encode())

    def __del__(self) -> None:
        for pipe in self._pipes.values():
            pipe.close()


def _open_pipe(path: Path) -> FileIO:
    """Also as a reader, so that writing to the pipe of a process that has died cannot raise SIGPIPE."""
    return FileIO(os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW), "w")


def _remove_abandoned(folder: Path) -> None:
    for pipe in folder.glob("*.bell"):
        if not locks.is_held(pipe.with_suffix(".listens")):
            with suppress(OSError):
                pipe.unlink()
                locks.remove_if_free(pipe.with_suffix(".listens"))
