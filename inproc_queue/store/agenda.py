"""What a dispatcher has to do, read in one statement because an idle one asks every second."""

from msgspec import Struct

from . import arrivals, control, waiting
from .database import Database
from .session import Session


class Agenda(Struct, array_like=True, gc=False):
    due_at: float | None
    """When the next scheduled job, or parked gate, is to be released."""
    expires_at: float | None
    has_arrivals: bool


def read(session: Session) -> Agenda:
    return session.fetch(
        Agenda,
        """SELECT
               (SELECT min(at) FROM (
                    SELECT (SELECT run_at FROM ipq_jobs WHERE state = 'scheduled' ORDER BY run_at LIMIT 1) AS at
                    UNION ALL
                    SELECT (SELECT wake_at FROM ipq_parked WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 1)
                ) AS timers) AS due_at,
               (SELECT expires_at FROM ipq_jobs WHERE expires_at IS NOT NULL AND finished_at = 0 AND attempts = 0
                ORDER BY expires_at LIMIT 1) AS expires_at,
               (SELECT seq FROM ipq_arrivals ORDER BY seq LIMIT 1) IS NOT NULL AS has_arrivals""",
    )[0]


def work_off(database: Database, agenda: Agenda) -> bool:
    """Do a batch of each thing whose time has come; say whether there was any."""
    now = database.now()
    chores = {
        arrivals.admit: agenda.has_arrivals,
        control.expire: agenda.expires_at is not None and agenda.expires_at <= now,
        waiting.release_due: agenda.due_at is not None and agenda.due_at <= now,
    }
    for chore, is_due in chores.items():
        if is_due:
            database.transact(chore)
    return any(chores.values())
