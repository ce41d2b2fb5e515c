"""Catalog queries that explain why a worker cannot run, or cannot progress, on PostgreSQL. None of them writes."""

from msgspec import Struct

from . import schema
from .session import Session

MIN_REPORTED_WAIT = 1.0
"""Seconds. Shorter waits for a lock or a standby are normal."""

# OFFSET 0 forces one index lookup per name. The application's catalog may be large.
_QUEUE_TABLES = """unnest(CAST(:tables AS name ARRAY)) AS table_name CROSS JOIN LATERAL (
                       SELECT * FROM pg_class WHERE relname = table_name AND relkind = 'r'
                       AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
                       OFFSET 0) AS c"""
# The policies of table `c` that apply to this user. Role 0 is PUBLIC.
_USER_POLICIES = """pg_policy WHERE polrelid = c.oid AND EXISTS (
                        SELECT FROM unnest(polroles) AS policy_role
                        WHERE CASE WHEN policy_role = 0 THEN true ELSE pg_has_role(policy_role, 'USAGE') END)"""
_POLICY_ALLOWS_ALL_ROWS = """coalesce(pg_get_expr(polqual, polrelid), 'true') = 'true'
                             AND coalesce(pg_get_expr(polwithcheck, polrelid), 'true') = 'true'"""
_OWN_SESSIONS = """datname = current_database() AND usename = session_user
                   AND application_name = current_setting('application_name')"""
_SESSION_DESCRIPTION = """concat(coalesce('pid ' || holder.pid, 'a prepared transaction'),
                                 ' (' || nullif(concat_ws(', ', holder.usename, nullif(holder.application_name, ''),
                                                          holder.state), '') || ')')"""


class _Table(Struct, array_like=True):
    name: str
    owner: str
    is_owned: bool
    missing_privileges: str | None


def find_worker_error(session: Session) -> str | None:
    """Describe the first reason why this user could not migrate the tables, if necessary, and then work on them."""
    if error := find_read_only_error(session) or find_row_security_error(session):
        return error
    user, schema_name = session.value("SELECT current_user"), session.value("SELECT current_schema()")
    tables = _fetch_tables(session)
    for table in tables:
        if table.missing_privileges:
            return f"permission denied for table {table.name}; grant {table.missing_privileges} on it to {user}"
    version, latest_version = schema.version(session), len(schema.MIGRATIONS)
    if version > latest_version:
        return None
    if missing_names := set(schema.get_table_names(version)) - {table.name for table in tables}:
        return f"table {min(missing_names)} is missing from schema {schema_name}"
    if version == latest_version:
        return None
    action = f"upgrade the tables from format {version} to {latest_version}" if version else "create the tables"
    for table in tables:
        if not table.is_owned:
            return f"{user} must be owner of table {table.name} to {action}; connect once as {table.owner}"
    if not session.value("SELECT has_schema_privilege(current_schema(), 'CREATE')"):
        return f"permission denied for schema {schema_name}; {user} needs CREATE on it to {action}"
    return None


def find_read_only_error(session: Session) -> str | None:
    if session.value("SELECT pg_is_in_recovery()"):
        return "the server is a read-only standby; name the primary in the URL, or all hosts"
    if session.value("SELECT current_setting('transaction_read_only')") == "on":
        return "the session is read-only, because default_transaction_read_only is on"
    return None


def find_row_security_error(session: Session) -> str | None:
    """Row-level security hides rows without an error, so workers would consider the queue empty."""
    table_name = session.value(
        f"""SELECT min(relname) FROM {_QUEUE_TABLES}
            WHERE row_security_active(c.oid) AND (
                EXISTS (SELECT FROM {_USER_POLICIES} AND NOT polpermissive AND NOT ({_POLICY_ALLOWS_ALL_ROWS}))
                OR NOT (SELECT coalesce(bool_or(polcmd = '*') OR count(DISTINCT CAST(polcmd AS text)) = 4, false)
                        FROM {_USER_POLICIES} AND polpermissive AND {_POLICY_ALLOWS_ALL_ROWS}))""",
        tables=list(schema.get_table_names()),
    )
    if table_name is None:
        return None
    return f"row-level security restricts table {table_name}; disable it, or add a policy USING (true) for this user"


def find_lock_wait_error(session: Session, timeout: float) -> str | None:
    """Report a transaction older than `timeout` that blocks a connection of the queue."""
    holders = session.column(
        f"""SELECT DISTINCT {_SESSION_DESCRIPTION} AS item
            FROM (SELECT pid, query_start FROM pg_stat_activity
                  WHERE {_OWN_SESSIONS} AND wait_event_type = 'Lock' OFFSET 0) AS waiter
            CROSS JOIN unnest(pg_blocking_pids(waiter.pid)) AS holder_pid
            LEFT JOIN pg_stat_activity AS holder ON holder.pid = holder_pid
            -- The start of another user's transaction is NULL without pg_read_all_stats.
            WHERE coalesce(extract(epoch FROM now() - holder.xact_start) > :timeout,
                           extract(epoch FROM now() - waiter.query_start) > :min_wait)""",
        timeout=timeout,
        min_wait=MIN_REPORTED_WAIT,
    )
    return f"the queue is waiting for a lock held by {', '.join(holders)}" if holders else None


def find_replication_wait_error(session: Session) -> str | None:
    is_waiting = session.value(
        f"""SELECT EXISTS (SELECT FROM pg_stat_activity WHERE {_OWN_SESSIONS} AND wait_event = 'SyncRep'
                           AND extract(epoch FROM now() - query_start) > :min_wait)""",
        min_wait=MIN_REPORTED_WAIT,
    )
    return "commits are waiting for a standby that synchronous_standby_names requires" if is_waiting else None


def describe_oldest_lock_holder(session: Session) -> str:
    """Describe the oldest other transaction that has locked one of the queue's tables."""
    description = session.value(
        f"""SELECT {_SESSION_DESCRIPTION} FROM {_QUEUE_TABLES}
            JOIN pg_locks AS l ON relation = c.oid AND granted AND l.pid IS DISTINCT FROM pg_backend_pid()
            JOIN pg_database AS d ON d.oid = l.database AND d.datname = current_database()
            LEFT JOIN pg_stat_activity AS holder ON holder.pid = l.pid
            ORDER BY holder.xact_start NULLS FIRST LIMIT 1""",
        tables=list(schema.get_table_names()),
    )
    return description or "another session"


def _fetch_tables(session: Session) -> list[_Table]:
    return session.fetch(
        _Table,
        f"""SELECT relname AS name, pg_get_userbyid(relowner) AS owner, pg_has_role(relowner, 'USAGE') AS is_owned,
                   (SELECT string_agg(privilege, ', ')
                    FROM (VALUES ('SELECT'), ('INSERT'), ('UPDATE'), ('DELETE')) AS required (privilege)
                    WHERE NOT has_table_privilege(c.oid, privilege)
                      AND (relname <> 'ipq_schema' OR privilege IN ('SELECT', 'UPDATE'))) AS missing_privileges
            FROM {_QUEUE_TABLES} ORDER BY relname""",
        tables=list(schema.get_table_names()),
    )
