import sqlite3
from contextlib import closing


def query_value(path, sql, *parameters):
    """Run one statement on a new connection, as another program would."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        rows = connection.execute(sql, parameters).fetchall()
    return rows[0][0] if rows else None


def read_job_ids(path):
    """Return the ids that are in the file, after checking its integrity."""
    assert query_value(path, "PRAGMA integrity_check") == "ok"
    return set((query_value(path, "SELECT group_concat(id) FROM ipq_jobs") or "").split(",")) - {""}
