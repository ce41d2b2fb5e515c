"""What a uvicorn server can tell, read without taking over any of its signals."""

import signal
import sys
from typing import Any

from ..runtime.server import Server


def find_uvicorn() -> Any:
    """While it serves, uvicorn's TERM handler is a method of its server object."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return server if hasattr(server, "should_exit") and hasattr(server, "server_state") else None


class Uvicorn(Server):
    def __init__(self, uvicorn: Any, pid: int | None) -> None:
        super().__init__(pid)
        self._uvicorn = uvicorn
        config = uvicorn.config
        # Versions with jitter keep this worker's limit on the server.
        self._limit_holder = uvicorn if hasattr(uvicorn, "limit_max_requests") else config
        limit = self._limit_holder.limit_max_requests
        self.request_limit = limit if limit and limit < sys.maxsize else None
        if isinstance(config.app, str):
            self.apps = [f"{config.app}()" if config.factory else config.app.partition(":")[0]]

    def is_stopping(self) -> bool:
        # At its request limit, uvicorn stops without setting `should_exit`.
        return bool(self._uvicorn.should_exit or (self._limit_holder.limit_max_requests and self.is_recycling()))

    def is_out_of_patience(self) -> bool:
        return bool(self._uvicorn.force_exit)

    def is_recycling(self) -> bool:
        return super().is_recycling() and not self._uvicorn.should_exit

    def requests(self) -> int:
        return int(self._uvicorn.server_state.total_requests)

    def postpone_recycling(self) -> None:
        self._limit_holder.limit_max_requests = None

    def recycle(self) -> None:
        self._uvicorn.should_exit = True
