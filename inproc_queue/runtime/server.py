"""What the queue needs to know of the web server that it lives in."""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

TICK = 1 / 3
STANDBY_TICK = 1 / 2
"""How often the host looks at its server, and a peer at the host. Together they hand over within a second."""


class Server:
    """The defaults describe a lone process; each integration overrides what its server can tell."""

    grace: float | None = None
    """The seconds between being told to stop and being killed."""
    release: int | None = None
    """Rises when the server reloads its code; None if that cannot be seen."""
    request_limit: int | None = None
    """The number of requests after which this worker is recycled."""
    apps: Sequence[str] = ()
    """What a fork supervisor must import besides the queue: modules, or `module:factory()`."""

    def __init__(self, pid: int | None = None) -> None:
        self.pid = pid or os.getpid()
        """The process that all of this server's web workers descend from."""
        self.identity = f"{_container():08x}-{self.pid}"
        """Differs between servers, even in containers that share a volume and a pid."""

    @property
    def log_stream(self) -> IO[Any] | None:
        """The file that the server logs to now, unless that is standard error."""
        return None

    def is_stopping(self) -> bool:
        return False

    def is_out_of_patience(self) -> bool:
        """Whether this worker is to end now, without a drain."""
        return False

    def is_recycling(self) -> bool:
        """Whether this worker, if it ends now, will simply be replaced."""
        return self.request_limit is not None and self.requests() >= self.request_limit

    def keep_alive(self) -> None:
        """Tell the server that this worker is not hung."""

    def requests(self) -> int:
        return 0

    def postpone_recycling(self) -> None:
        """Keep serving past the request limit, until `recycle`."""

    def recycle(self) -> None:
        """Let this worker end, and be replaced."""

    def drained(self) -> None:
        """The queue has stopped in this worker."""


def _container() -> int:
    namespace = 0
    with suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino
    return zlib.crc32(f"{os.uname().nodename} {namespace}".encode())
