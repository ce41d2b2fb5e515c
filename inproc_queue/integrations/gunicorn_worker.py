"""What a gunicorn worker can tell."""

import logging
import os
import signal
import sys
from contextlib import suppress
from typing import IO, Any

from ..runtime.server import Server
from .uvicorn import Uvicorn, find_uvicorn


def find_worker() -> Any:
    """gunicorn does not show an app its worker, but all that runs on the main thread is called by it."""
    if base := sys.modules.get("gunicorn.workers.base"):
        from traceback import walk_stack

        for frame, _ in walk_stack(sys._getframe()):
            if frame.f_code is base.Worker.init_process.__code__:
                return frame.f_locals["self"]
    return None


def error_handlers() -> list[logging.Handler]:
    """The list itself, which stays right when gunicorn replaces a handler."""
    return logging.getLogger("gunicorn.error").handlers


class Gunicorn(Server):
    def __init__(self, worker: Any, release: int | None = None) -> None:
        super().__init__(worker.ppid)
        self._worker = worker
        uvicorn = find_uvicorn()
        self._uvicorn = Uvicorn(uvicorn, worker.ppid) if uvicorn else None
        self.grace = worker.cfg.graceful_timeout
        self.release = None if worker.cfg.reload else release
        self.request_limit = worker.max_requests if worker.max_requests < sys.maxsize else None
        self.apps = [app] if (app := getattr(worker.app, "app_uri", None)) and not worker.cfg.paste else []
        self.has_failed = False
        """It has timed out or raised. Its successor starts only when it has gone."""
        users_worker_abort = worker.cfg.worker_abort

        def worker_abort(worker: Any) -> None:
            self.has_failed = True
            users_worker_abort(worker)

        worker.cfg.set("worker_abort", worker_abort)

    @property
    def log_stream(self) -> IO[Any] | None:
        return next((one.stream for one in error_handlers() if isinstance(one, logging.FileHandler)), None)

    def is_stopping(self) -> bool:
        return not self._worker.alive or self._is_orphan() or bool(self._uvicorn and self._uvicorn.is_stopping())

    def is_out_of_patience(self) -> bool:
        return self.has_failed or bool(self._uvicorn and self._uvicorn.is_out_of_patience())

    def is_recycling(self) -> bool:
        return self.has_failed or (self._uvicorn.is_recycling() if self._uvicorn else super().is_recycling())

    def keep_alive(self) -> None:
        with suppress(OSError, ValueError):
            self._worker.tmp.notify()

    def requests(self) -> int:
        return int(self._worker.nr)

    def postpone_recycling(self) -> None:
        self._worker.max_requests = sys.maxsize
        if self._uvicorn:
            self._uvicorn.postpone_recycling()

    def recycle(self) -> None:
        if self._uvicorn:
            self._uvicorn.recycle()
        else:
            os.kill(os.getpid(), signal.SIGTERM)  # Also wakes a worker that is waiting for a connection.

    def drained(self) -> None:
        if self._uvicorn and self._is_orphan():  # Alone among the workers it would serve on, with no queue.
            self._uvicorn.recycle()

    def _is_orphan(self) -> bool:
        return os.getppid() != self.pid
