"""Listing and searching jobs. No call reads more than it has time for; a cursor says where to go on."""

import re
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from hashlib import sha256

from msgspec import Struct

from .. import checks
from ..codec import encode
from ..errors import ConfigError
from ..store import browsing, queries
from ..store.browsing import Hit, Where
from ..store.records import BATCH
from ..store.session import Session
from .console import Console
from .views import Brief, brief

LARGEST_PAGE = 200
DEEPEST_OFFSET = 10_000
SEARCH_TIME = 0.06
FEW = 20_000
"""Up to this many jobs are found through the indexes; more are met soon enough by reading in order."""
START = 2**62

_VARYING = re.compile(r"""[0-9a-f-]{16,}|0x[0-9a-f]+|[\w.+-]{1,64}@[\w.-]+|\d+(\.\d+)*""")


class Filter(Struct, forbid_unknown_fields=True, kw_only=True):
    state: str | None = None
    queue: str | None = None
    task: str | None = None
    search: str | None = None
    group: str | None = None
    """A group of failures."""

    @property
    def is_sifted(self) -> bool:
        """Whether jobs must be read to know if they match, so that no count tells how many do."""
        return self.search is not None or self.group is not None

    def where(self, console: Console) -> Where:
        """The part that the indexes can answer, checked."""
        state = "failed" if self.group and not self.state else self.state
        checked = console.jobs.where(state=state, task=self.task, queue=self.queue)
        return Where(checked.state, checked.queue, checked.task)


class Query(Filter, kw_only=True):
    limit: int = 50
    cursor: str | None = None


class Page(Struct):
    jobs: list[Brief]
    next: str | None
    """The cursor for what follows. A search may need it even when this page is not full."""


def group_of(console: Console, task: str, error: str | None) -> str:
    """Errors that differ only in numbers, ids and addresses are one group.

    The salt keeps a viewer from testing guesses of a secret that the error quotes.
    """
    return sha256(f"{console.salt}\n{task}\n{_VARYING.sub('#', (error or '')[:200])}".encode()).hexdigest()[:16]


class Walk:
    """The jobs that match a filter, newest first, from below `before`; which is 0 once all have been seen."""

    def __init__(self, console: Console, chosen: Filter, before: int = START) -> None:
        self._console = console
        self._group = None if chosen.group is None else checks.name("group", chosen.group).lower()
        self._text = None if chosen.search is None else checks.name("search", chosen.search).lower()
        self.where = chosen.where(console)
        self.before = before

    def batches(self, size: int, seconds: float) -> Iterator[list[Hit]]:
        read, deadline = self._console.jobs.database.read, time.monotonic() + seconds
        like = self._text and _like(self._text)
        few = read(browsing.few, self.where, FEW) if self.where != Where() else None
        width = 2000
        while stretch := self._stretch(few, width):
            started = time.monotonic()
            hits = read(browsing.hits, self.where, like, stretch, size)
            self.before = hits[-1].seq if len(hits) == size else stretch[0]
            if len(hits) < size and time.monotonic() - started < SEARCH_TIME / 8:
                width *= 2
            yield [hit for hit in hits if self._admits(hit)]
            if time.monotonic() > deadline and self._stretch(few, 1):
                return
        self.before = 0

    def fetch_matches(self, session: Session, seqs: list[int]) -> list[Hit]:
        """Return the jobs among the sorted `seqs` that match the filter, regardless of `before`."""
        hits = browsing.hits(session, self.where, self._text and _like(self._text), seqs, len(seqs))
        return [hit for hit in hits if self._admits(hit)]

    def _stretch(self, few: list[int] | None, width: int) -> Sequence[int]:
        if few is not None:
            end = bisect_left(few, self.before)
            return few[max(0, end - width) : end]
        top = self._console.jobs.database.read(browsing.next_below, self.before)
        return () if top is None else range(max(1, top - width), top + 1)

    def _admits(self, hit: Hit) -> bool:
        if self._group and group_of(self._console, hit.task, hit.error) != self._group:
            return False
        if not self._text:
            return True
        # Only what may be shown can be found, or a search would let anyone guess a secret letter by letter.
        masked = self._console.masked(hit.task, hit.args)
        arguments = encode([masked.args or [], masked.kwargs or {}]).decode()
        shown = f"{hit.id}\n{arguments}\n{masked.text(hit.error or '')}".lower()
        return self._text in shown or encode(self._text).decode()[1:-1] in shown


def _like(text: str) -> str:
    """A pattern that lets through too much rather than too little: the databases fold only ASCII letters alike."""
    return re.sub("%+", "%", f"%{''.join(map(_loosened, text))}%")


def _loosened(letter: str) -> str:
    if letter in '"\\':  # Stored JSON escapes these.
        return "%"
    return "_" if not letter.isascii() and letter.upper() != letter else letter


def page(console: Console, query: Query) -> Page:
    """One state's jobs in their own order, as `jobs.find` has it; anything else newest first."""
    limit = checks.whole("limit", query.limit, 1, LARGEST_PAGE)
    if not (cursor := re.fullmatch(r"(o[0-9]{1,5}|s[0-9]{1,18})?", query.cursor or "")):
        raise ConfigError(f"cursor must be the `next` of an earlier page, not {query.cursor!r:.80}")
    kind, position = cursor[0][:1], int(cursor[0][1:] or 0)
    walk = Walk(console, query, position if kind == "s" else START)
    read, where = console.jobs.database.read, walk.where
    if where.state and not query.is_sifted and kind != "s":
        offset = checks.whole("the cursor's offset", position, 0, DEEPEST_OFFSET)
        rows = read(queries.find, where.state, where.queue, where.task, limit + 1, offset, browsing.BRIEF)
        more = len(rows) > limit and offset + limit <= DEEPEST_OFFSET
        return Page([brief(console, row) for row in rows[:limit]], f"o{offset + limit}" if more else None)
    job = console.jobs.get(query.search) if query.search and not query.group else None
    if job and where.admits(job.state, job.queue, job.task):
        return Page([brief(console, job.row)], None)
    found: list[Hit] = []
    for hits in walk.batches(BATCH // 2 if query.is_sifted else limit + 1, SEARCH_TIME):
        found += hits
        if len(found) > limit:
            walk.before = found[limit - 1].seq
            break
    rows = read(browsing.briefs, [hit.id for hit in found[:limit]])
    return Page([brief(console, row) for row in rows], f"s{walk.before}" if walk.before else None)
