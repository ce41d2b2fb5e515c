"""Totals for operators: jobs by state, failures by error, and runs over time."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from .browsing import condition
from .queries import COUNT_RUNNING, Count, Shelf
from .session import Session
from .stats import Tally

FEW_LINES = 50
"""Beyond this, planning a branch for each line costs more than it can save."""


class Oldest(Struct, array_like=True):
    id: str
    queue: str
    task: str
    since: float


class Errors(Struct, array_like=True, gc=False):
    """The failed jobs of one task whose errors are the same text."""

    task: str
    error: str
    jobs: int
    first_at: float
    last_at: float
    sample: str


class Period(Struct, array_like=True, gc=False):
    minute: int
    succeeded: int
    failed: int
    retried: int
    waited: float
    tallies: int


def count(session: Session, lines: Sequence[Shelf]) -> list[Count]:
    """Count lines that are all in one state. A range of the index for each is quicker than grouping."""
    line = "@state AS state, @queue AS queue, @task AS task"
    tally = f"count(*) AS jobs FROM ipq_jobs WHERE {condition(lines[0].state)}"
    if len(lines) > FEW_LINES:
        return session.fetch(Count, f"SELECT {line}, (SELECT {tally}) AS jobs FROM {{rows}}", lines)
    # PostgreSQL counts the branches of a union on several processors.
    branches = (re.sub(r"@(\w+)", rf":\1_{n}", f"SELECT {line}, {tally}") for n in range(len(lines)))
    values = {f"{field}_{n}": value for n, one in enumerate(lines) for field, value in asdict(one).items()}
    return session.fetch(Count, " UNION ALL ".join(branches), **values)


def count_running(session: Session) -> list[Count]:
    return session.fetch(Count, COUNT_RUNNING)


def oldest(session: Session, lines: Sequence[Shelf]) -> list[Oldest]:
    """For each line, the job that has been ready the longest: the first of some priority, or the last under LIFO.

    It skips through the index from one priority to the next, so the number of jobs does not matter.
    """
    line = "state = 'ready' AND queue = last.queue AND task = last.task"
    found = session.fetch(
        Oldest,
        f"""WITH RECURSIVE heads(seq, step) AS (
                SELECT (SELECT seq FROM ipq_jobs WHERE {condition("ready")} ORDER BY tier, nice, turn LIMIT 1), 0
                FROM {{rows}}
                UNION ALL
                SELECT (SELECT seq FROM ipq_jobs WHERE {line}
                        AND (tier, nice) >= (last.tier + 0, CAST(last.nice AS BIGINT) + 1)
                        ORDER BY tier, nice, turn LIMIT 1), step + 1
                FROM heads CROSS JOIN ipq_jobs AS last WHERE last.seq = heads.seq AND step < 100)
            SELECT j.id, j.queue, j.task, abs(j.turn) / 1000000.0 AS since
            FROM heads CROSS JOIN ipq_jobs AS last CROSS JOIN ipq_jobs AS j
            WHERE last.seq = heads.seq AND j.seq AMONG [
                SELECT (SELECT seq FROM ipq_jobs WHERE {line} AND tier = last.tier AND nice = last.nice AND turn >= 0
                        ORDER BY turn LIMIT 1)
                UNION ALL
                SELECT (SELECT seq FROM ipq_jobs WHERE {line} AND tier = last.tier AND nice = last.nice AND turn < 0
                        ORDER BY turn DESC LIMIT 1)]""",
        lines,
    )
    return sorted(found, key=lambda job: job.since)


def errors(session: Session, shelves: Sequence[Shelf], depth: int) -> list[Errors]:
    """Of the `depth` latest jobs on each shelf."""
    return session.fetch(
        Errors,
        f"""SELECT j.task, coalesce(j.error, '') AS error, count(*) AS jobs, min(j.finished_at) AS first_at,
                   max(j.finished_at) AS last_at, max(j.id) AS sample
            FROM {{rows}} CROSS JOIN ipq_jobs AS j WHERE j.seq AMONG [
                SELECT seq FROM ipq_jobs WHERE {condition("failed")} ORDER BY finished_at DESC, seq DESC LIMIT :depth]
            GROUP BY 1, 2""",
        shelves,
        depth=depth,
    )


def periods(session: Session, first: int, width: int, queue: str | None) -> list[Period]:
    """Runs since minute `first`, summed over periods of `width` minutes."""
    return session.fetch(
        Period,
        """SELECT minute / :width * :width AS minute, sum(succeeded) AS succeeded, sum(failed) AS failed,
                  sum(retried) AS retried, sum(waited) AS waited, count(*) AS tallies
           FROM ipq_stats WHERE minute >= :first AND (:queue IS NULL OR queue = :queue) GROUP BY 1""",
        first=first,
        width=width,
        queue=queue,
    )


def tallies(session: Session, minute: int) -> list[Tally]:
    return session.fetch(Tally, "SELECT * FROM ipq_stats WHERE minute = :minute ORDER BY queue", minute=minute)
