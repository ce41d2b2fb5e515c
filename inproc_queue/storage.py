"""Which database a queue uses. That is settled on first use, so an app factory can still choose it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from . import native
from .errors import ConfigError
from .store import open_database
from .store.committer import Committer
from .store.database import Database
from .store.urls import Url as Url
from .store.urls import normalize_url

DEFAULT_FILE = "inproc-queue.db"


def url_from_environment() -> str:
    return os.environ.get("INPROC_QUEUE_URL", "").strip()


class Storage:
    timeout: float
    """Set by the queue, which may learn it as late as in `locate`."""

    def __init__(self, url: Url | None, locate: Callable[[Url | None], Url]) -> None:
        """`locate` has the last word on `url`, and supplies the default."""
        self.location = ""
        """The database's URL or path as `normalize_url` returns it, once `committer` has been asked for."""
        self._url, self._locate = url, locate
        self._own: Committer | None = None
        self._substitute: Committer | None = None
        self._mutex = native.new_lock()

    def committer(self) -> Committer:
        if committer := self._substitute or self._own:
            return committer
        committer = Committer(self._open(self._url))
        with self._mutex:
            self._own = self._own or committer
            return self._own

    def point_at(self, url: Url) -> None:
        if self._substitute:
            if url != self._url:
                self._own = None
        elif self._own and self._open(url).url != self._own.database.url:
            if self._own.database.checked:
                in_use = self._own.database.name
                raise ConfigError(f"configure(url=...) came too late: the queue already uses {in_use}")
            self._own = None
        self._url = url

    @contextmanager
    def replaced_by(self, database: Database) -> Iterator[None]:
        """For tests: use `database` until the block ends, wherever the app points the queue meanwhile."""
        outer, self._substitute = self._substitute, Committer(database)
        try:
            yield
        finally:
            self._substitute = outer

    def close(self) -> None:
        if committer := self._substitute or self._own:
            committer.database.close()

    def _open(self, given: Url | None) -> Database:
        self.location = normalize_url(self._locate(given))
        return open_database(self.location, timeout=self.timeout)
