"""Keeping query plans independent of the statistics that an application's ANALYZE or PRAGMA optimize stores.

A queue's tables change size by orders of magnitude within seconds, so any sample of them misleads the planner, and
the statements are written for its default estimates. A connection cannot opt out of stored statistics.
"""

from .session import Session

_IS_QUEUE_TABLE = "tbl GLOB 'ipq_*'"


def has_statistics(session: Session) -> bool:
    return session.has_table("sqlite_stat1") and bool(
        session.value(f"SELECT count(*) FROM sqlite_stat1 WHERE {_IS_QUEUE_TABLE}")
    )


def delete_statistics(tx: Session) -> None:
    """Delete the statistics of the queue's tables only, and make every connection discard its copy."""
    for table in ("sqlite_stat1", "sqlite_stat4"):
        if tx.has_table(table):
            tx.execute(f"DELETE FROM {table} WHERE {_IS_QUEUE_TABLE}")
    # Statistics are loaded with the schema, and a connection reloads the schema when this number changes.
    tx.execute(f"PRAGMA schema_version = {tx.value('PRAGMA schema_version') + 1}")
