"""Large arguments on SQLite, which rewrites a whole row at every update. The job's own `args` is then empty."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import accumulate

from msgspec import Struct

from .session import Session


class _Slice(Struct, gc=False):
    job: str
    start: int
    size: int


def save(tx: Session, arguments: Mapping[str, str]) -> None:
    """They travel as one blob, which SQLite can cut up far faster than it parses JSON."""
    encoded = [text.encode() for text in arguments.values()]
    starts = accumulate(map(len, encoded), initial=1)
    tx.execute(
        "INSERT INTO ipq_payloads (job, args) SELECT @job, CAST(substr(:all, @start, @size) AS TEXT) FROM {rows}",
        list(map(_Slice, arguments, starts, map(len, encoded))),
        all=b"".join(encoded),
    )


def load(session: Session, jobs: Collection[str]) -> dict[str, str]:
    """Leaves out any that is not text, so that only its own job fails."""
    joined = session.value(
        session.dialect.as_lines.format("job || ' ' || args", "ipq_payloads WHERE job IN :jobs"), jobs=jobs
    )
    found = {}
    for line in joined.split(b"\n") if joined else ():
        job, _, args = line.partition(b" ")
        with suppress(UnicodeError):
            found[job.decode()] = args.decode()
    return found
