"""Checking the password, with a limit on wrong guesses. docs/dashboard.md states the rule.

A request over its limits is rejected without comparing its password, or the response would reveal a correct guess.
A correct password resets no limit, or a guesser would gain from each request of a scraper at the same address.
"""

import hmac
import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import Request

from ..errors import QueueError
from ..queue import JobQueue
from ..store import schema
from . import clients
from .throttle_state import ExpiringKeys, StateFile

WINDOW_SECONDS = 600.0
CLIENT_LIMIT = 10
PROXY_LIMIT = 50
TOTAL_LIMIT = 100
MAX_FAILURE_KEY_COUNT = 5000
MAX_KNOWN_CLIENT_COUNT = 1000
KNOWN_CLIENT_TTL_SECONDS = 30 * 86400
RENEWAL_INTERVAL_SECONDS = 600.0
"""Shorter than the age at which the dispatcher deletes an unlocked file from the runtime directory."""

Buckets = dict[str, int]
"""Leaky buckets: each key's number of wrong guesses per `WINDOW_SECONDS`."""

log = logging.getLogger("inproc_queue")


@dataclass(frozen=True)
class PasswordCheck:
    is_correct: bool = False
    retry_after_seconds: int = 0
    """Positive if the request was throttled, and its password not compared."""
    set_cookie: str | None = None
    """The Set-Cookie header for a client that has the password but no valid device cookie."""


class PasswordThrottle:
    def __init__(self, jobs: JobQueue, credentials: bytes) -> None:
        self._jobs = jobs
        self._credentials = credentials
        self._failures = ExpiringKeys(MAX_FAILURE_KEY_COUNT, max_ttl_seconds=WINDOW_SECONDS)
        self._known_clients = ExpiringKeys(MAX_KNOWN_CLIENT_COUNT, max_ttl_seconds=math.inf)
        self._state_file = StateFile(failures=self._failures, known_clients=self._known_clients)
        self._lock = threading.Lock()
        self._device_cookie: clients.DeviceCookie | None = None
        self._next_warning_at = 0.0

    def check_password(self, request: Request, credentials: bytes) -> PasswordCheck:
        """Compare `credentials`, if one of the request's sets of buckets has capacity. Does blocking I/O."""
        # /health reports an unavailable database to those who have the password, so that must not raise here.
        with suppress(QueueError):
            self._device_cookie = self._device_cookie or clients.DeviceCookie(self._read_signing_key())
        cookie = self._device_cookie
        device_id = cookie.verify(request) if cookie else None
        fingerprint = self._hash("fingerprint", clients.get_fingerprint(request))
        with self._lock:
            now = time.time()
            self._load_state(now)
            candidates = self._list_bucket_sets(request, fingerprint, device_id, now)
            delay, buckets = min(((self._get_delay(each, now), each) for each in candidates), key=lambda pair: pair[0])
            if delay:
                self._log_throttling()
                return PasswordCheck(retry_after_seconds=math.ceil(delay))
            if not hmac.compare_digest(credentials, self._credentials):
                self._record_failure(buckets, credentials, now)
                return PasswordCheck()
            self._record_success(fingerprint, now)
        return PasswordCheck(is_correct=True, set_cookie=cookie.issue(request) if cookie and not device_id else None)

    def _list_bucket_sets(
        self, request: Request, fingerprint: str, device_id: str | None, now: float
    ) -> Iterator[Buckets]:
        """Yield the buckets that any client has, then the one of each kind of known client."""
        peer, forwarded = clients.get_peer_network(request), clients.get_forwarded_network(request)
        buckets = {self._hash("client", peer, forwarded): CLIENT_LIMIT}
        if forwarded is None:
            yield buckets | {self._hash("all direct"): TOTAL_LIMIT}
        else:  # The header may be forged.
            yield buckets | {self._hash("proxy", peer): PROXY_LIMIT, self._hash("all forwarded"): TOTAL_LIMIT}
        if self._known_clients.get_ttl(fingerprint, now):
            yield {fingerprint: CLIENT_LIMIT}
        if device_id:
            yield {self._hash("device", device_id): CLIENT_LIMIT}

    def _get_delay(self, buckets: Buckets, now: float) -> float:
        """Return the seconds until each of `buckets` has capacity for one guess."""
        ttls = (self._failures.get_ttl(key, now) + WINDOW_SECONDS / limit for key, limit in buckets.items())
        return max(0.0, max(ttls) - WINDOW_SECONDS)

    def _record_failure(self, buckets: Buckets, credentials: bytes, now: float) -> None:
        guess = self._hash("guess", credentials)
        if self._failures.get_ttl(guess, now):  # A client with an outdated password repeats it, and learns nothing.
            return
        ttls = {key: self._failures.get_ttl(key, now) + WINDOW_SECONDS / limit for key, limit in buckets.items()}
        self._failures.merge({key: now + ttl for key, ttl in (ttls | {guess: WINDOW_SECONDS}).items()}, now)
        self._save_state()

    def _record_success(self, fingerprint: str, now: float) -> None:
        if self._known_clients.get_ttl(fingerprint, now) < KNOWN_CLIENT_TTL_SECONDS - RENEWAL_INTERVAL_SECONDS:
            self._known_clients.merge({fingerprint: now + KNOWN_CLIENT_TTL_SECONDS}, now)
            self._save_state()

    def _load_state(self, now: float) -> None:
        if self._device_cookie:  # The database has been opened, so finding the directory cannot block.
            self._state_file.load(self._jobs.database.get_runtime_directory(), now)

    def _save_state(self) -> None:
        if self._device_cookie:
            with suppress(OSError, QueueError):  # The dashboard must work on a full disk.
                self._state_file.save(self._jobs.database.run_folder())

    def _log_throttling(self) -> None:
        if time.monotonic() >= self._next_warning_at:
            self._next_warning_at = time.monotonic() + WINDOW_SECONDS
            log.warning("The dashboard is rejecting requests with status 429 after too many wrong passwords")

    def _hash(self, *parts: object) -> str:
        """Return a fixed-length key. Dashboards with different credentials share the file, but none of its keys."""
        return clients.sign_message(self._credentials, repr(parts))

    def _read_signing_key(self) -> bytes:
        """The database's random identity is included, or a forged cookie could test a guess of the password."""
        return self._jobs.database.read(schema.identity).encode() + self._credentials
