"""Restarting timers after the database's clock has stepped back.

Each relative timer (a delay, backoff, throttle, rate window, hold, lease or interval) stores when it was set. If that
time is in the future, the timer restarts now, so it is never further away than its own duration. An absolute time,
such as `run_at=`, follows the wall clock and is left unchanged. Every operation here is idempotent.
"""

from collections.abc import Callable, Collection
from contextlib import suppress

import msgspec

from . import bell, meters, schedules
from .database import Database
from .records import BATCH, CLOCK_TOLERANCE_SECONDS
from .session import Session

MAX_ADJUSTMENT_SECONDS = 3 * 3600
"""As in cron, a smaller step does not repeat an occurrence at a fixed time. A larger one corrects a wrong clock."""

_FUTURE = f"(:now + {CLOCK_TOLERANCE_SECONDS})"
_FUTURE_TURN = f"CAST({_FUTURE} * 1000000 AS BIGINT)"
_HAS_FUTURE_TIMESTAMP = f"(created_at > {_FUTURE} OR started_at > {_FUTURE} OR delay_started_at > {_FUTURE})"
_DELAY_SHIFT = f"CASE WHEN delay_started_at > {_FUTURE} THEN :now - delay_started_at ELSE 0 END"
_CREATION_SHIFT = f"CASE WHEN created_at > {_FUTURE} THEN :now - created_at ELSE 0 END"


def record_time(session: Session) -> None:
    session.execute("UPDATE ipq_schema SET latest_observed_time = :now WHERE latest_observed_time < :now")


def has_future_timestamps(session: Session) -> bool:
    """Return whether the clock has stepped back while no dispatcher was running. This reads few rows."""
    latest_time = session.value(
        """SELECT max(at) FROM (
               SELECT latest_observed_time AS at FROM ipq_schema
               UNION ALL SELECT max(next_run_computed_at) FROM ipq_schedules
               UNION ALL SELECT created_at FROM (SELECT created_at FROM ipq_jobs ORDER BY seq DESC LIMIT 100) AS newest
           ) AS timestamps"""
    )
    return bool(latest_time > session.now() + CLOCK_TOLERANCE_SECONDS)


def restart_future_timers(database: Database) -> int:
    """Restart every timer that was set at a time that is now in the future. Return how many rows changed."""
    row_count = database.transact(_restart_leases_and_holds)
    row_count += _restart_by_key(database, "ipq_meters", "name", "updated_at", _restart_meters)
    row_count += _restart_by_key(database, "ipq_parked", "gate", "suspended_at", _resume_subqueues)
    row_count += _restart_by_key(database, "ipq_schedules", "name", "next_run_computed_at", _recompute_schedules)
    if seqs := database.read(_find_future_jobs):
        enqueued_at = database.read(_get_time_before_later_jobs, max(seqs))
        for start in range(0, len(seqs), BATCH):
            row_count += database.transact(_restart_jobs, seqs[start : start + BATCH], enqueued_at)
    database.write(_finish_restart)
    return row_count


def _restart_by_key(
    database: Database, table: str, key: str, timestamp: str, restart: Callable[[Session, list[str]], None]
) -> int:
    keys = database.read(Session.column, f"SELECT {key} AS item FROM {table} WHERE {timestamp} > {_FUTURE}")
    for start in range(0, len(keys), BATCH):
        database.transact(restart, keys[start : start + BATCH])
    return len(keys)


def _restart_leases_and_holds(tx: Session) -> int:
    return tx.execute(
        f"""UPDATE ipq_processes SET seen_at = :now, progress_at = progress_at + :now - seen_at
            WHERE seen_at > {_FUTURE}"""
    ) + tx.execute(
        f"""UPDATE ipq_queues SET held_until = held_until + :now - suspended_at, suspended_at = :now
            WHERE suspended_at > {_FUTURE}"""
    )


def _restart_meters(tx: Session, names: Collection[str]) -> None:
    meters.save(tx, meters.load(tx, names, tx.now()).values())  # Loading a meter shifts its timestamps.


def _resume_subqueues(tx: Session, subqueue_keys: Collection[str]) -> None:
    """The next claim suspends a subqueue again if its limit is still reached."""
    tx.execute(
        """UPDATE ipq_parked SET suspended_at = :now, wake_at = CASE WHEN wake_at IS NOT NULL THEN :now END
           WHERE gate IN :keys""",
        keys=subqueue_keys,
    )


def _recompute_schedules(tx: Session, names: Collection[str]) -> None:
    for row in schedules.get(tx, names):
        next_at, now = row.next_at, tx.now()
        with suppress(ValueError, LookupError, OSError, msgspec.MsgspecError):  # The scheduler reports these.
            next_at = _compute_next_run(row, now)
        tx.execute(
            "UPDATE ipq_schedules SET next_at = :next_at, next_run_computed_at = :now WHERE name = :name",
            next_at=next_at,
            name=row.name,
            now=now,
        )


def _compute_next_run(row: schedules.ScheduleRow, now: float) -> float | None:
    timing = row.when()
    if timing.limit is not None and row.runs >= timing.limit:
        return None
    has_fixed_times = timing.has_fixed_hours() or (timing.every or 0) > 3600
    if has_fixed_times and row.last_at and now < row.last_at <= now + MAX_ADJUSTMENT_SECONDS:
        return row.next_at
    return timing.first(now)


def _find_future_jobs(session: Session) -> list[int]:
    return session.column(
        f"""SELECT seq AS item FROM ipq_jobs WHERE state = 'ready' AND abs(turn) > {_FUTURE_TURN}
            UNION SELECT seq FROM ipq_jobs WHERE state = 'running' AND {_HAS_FUTURE_TIMESTAMP}
            UNION SELECT seq FROM ipq_jobs WHERE state <> 'ready' AND state <> 'running'
                  AND state IN ('scheduled', 'blocked') AND {_HAS_FUTURE_TIMESTAMP}
            UNION SELECT seq FROM ipq_jobs WHERE dedupe_until > :now AND created_at > {_FUTURE}"""
    )


def _get_time_before_later_jobs(session: Session, seq: int) -> float:
    """Return a time that keeps the jobs up to `seq` ahead of those enqueued since the step."""
    next_created_at = session.value("SELECT created_at FROM ipq_jobs WHERE seq > :seq ORDER BY seq LIMIT 1", seq=seq)
    return float(min(session.now(), next_created_at or session.now())) - 0.001


def _restart_jobs(tx: Session, seqs: list[int], enqueued_at: float) -> int:
    """Jobs that get the same `turn` keep their order, because `seq` breaks the tie."""
    return tx.execute(
        f"""UPDATE ipq_jobs SET
                run_at = run_at + {_DELAY_SHIFT},
                expires_at = expires_at + CASE WHEN run_at IS NULL THEN {_CREATION_SHIFT} ELSE {_DELAY_SHIFT} END,
                dedupe_until = dedupe_until + {_CREATION_SHIFT},
                turn = CASE WHEN turn < 0 THEN -1 ELSE 1 END * CASE
                    WHEN state <> 'ready' AND run_at > :now THEN CAST((run_at + {_DELAY_SHIFT}) * 1000000 AS BIGINT)
                    WHEN abs(turn) > {_FUTURE_TURN} THEN CAST(:enqueued_at * 1000000 AS BIGINT)
                    ELSE abs(turn) END,
                delay_started_at = delay_started_at + {_DELAY_SHIFT},
                created_at = CASE WHEN created_at > {_FUTURE} THEN :enqueued_at ELSE created_at END,
                started_at = CASE WHEN started_at > {_FUTURE} THEN :now ELSE started_at END
            WHERE seq IN :seqs""",
        seqs=seqs,
        enqueued_at=enqueued_at,
    )


def _finish_restart(session: Session) -> None:
    session.execute("UPDATE ipq_schema SET latest_observed_time = :now")
    for topic in bell.ALL_TOPICS:  # Workers also keep in memory until when each limit is reached.
        session.ring(topic)
