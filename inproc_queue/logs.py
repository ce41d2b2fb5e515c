"""Making the queue's log visible in a process whose app has not set logging up."""

import logging
import re
import sys
from collections.abc import Sequence

FORMAT = logging.Formatter("[%(asctime)s] [%(process)d] [%(levelname)s] %(message)s", "%Y-%m-%d %H:%M:%S %z")
_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

log = logging.getLogger("inproc_queue")


class _QueueLogger(type(log)):  # type: ignore[misc]  # The app may have called `setLoggerClass`.
    """Ignores `disable_existing_loggers`, by which `dictConfig` and `fileConfig` disable every logger they do not name.

    They can run at any time, and `logging` has no hook for them. The app can still set `disabled` itself.
    """

    def __setattr__(self, name: str, value: object) -> None:
        if not (name == "disabled" and value and sys._getframe(1).f_globals.get("__name__") == "logging.config"):
            super().__setattr__(name, value)


log.__class__ = _QueueLogger
log.disabled = False


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _STEERING.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _Fallback(logging.Handler):
    """Stands in for the root logger's handlers while neither it nor the queue's logger has any from the app."""

    def __init__(self, targets: Sequence[logging.Handler]) -> None:
        super().__init__()
        self.targets = targets
        """The server's own list, which a later `dictConfig` may empty."""
        self._stream = logging.StreamHandler()
        self._stream.setFormatter(FORMAT)

    def emit(self, record: logging.LogRecord) -> None:
        if logging.root.handlers or len(log.handlers) > 1:
            return
        try:
            plain = {"msg": printable(self.format(record)), "args": None, "exc_info": None, "exc_text": None}
            for target in self.targets or [self._stream]:
                target.handle(logging.makeLogRecord(vars(record) | plain))
        except Exception:
            self.handleError(record)


def make_visible(server_handlers: Sequence[logging.Handler] = ()) -> None:
    if log.level == logging.NOTSET:
        log.setLevel(min(logging.INFO, logging.root.level))
    if not log.handlers:
        log.addHandler(_Fallback(server_handlers))


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(FORMAT.format(record))


def take_over() -> None:
    """In a process of the queue's own, the tasks' logs are shown too."""
    stream = logging.StreamHandler()
    stream.setFormatter(_Printable())
    logging.basicConfig(level=logging.INFO, handlers=[stream])
    make_visible()
