"""Creating and upgrading the tables on PostgreSQL while other sessions use them."""

import logging
import time
from functools import partial
from typing import TYPE_CHECKING

import psycopg

from ..errors import ConfigError, StorageError
from . import postgres_checks, schema
from .database import Database
from .postgres_search_path import SchemaResolver
from .postgres_settings import format_duration
from .session import Session

if TYPE_CHECKING:
    from .postgres import PostgresConnection

INITIAL_LOCK_TIMEOUT = 0.1
MAX_LOCK_TIMEOUT = 1.6
"""Longer than the default `deadlock_timeout`, after which a waiter cancels an autovacuum that blocks it."""

log = logging.getLogger("inproc_queue")


def migrate(connection: "PostgresConnection", database: Database, resolver: SchemaResolver) -> str:
    """Apply any missing migrations, and return the name of the queue's schema.

    Every statement on a table queues behind a migration that waits to lock it. So the migration waits briefly,
    and lets those statements run before its next attempt.
    """
    start_time, lock_timeout, has_warned = time.monotonic(), INITIAL_LOCK_TIMEOUT, False
    while True:
        schema_name = resolver.resolve_schema()
        connection.use_schema(schema_name)
        if not schema.version(connection) and (error := postgres_checks.find_row_security_error(connection)):
            raise ConfigError(f"cannot use {database.name}: {error}")
        if not schema.is_outdated(connection, database.name, database.create, database.upgrade):
            return schema_name
        try:
            connection.run_transaction(
                partial(_apply_migrations, connection, database.name, resolver, schema_name, lock_timeout)
            )
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            holder = postgres_checks.describe_oldest_lock_holder(connection)
            message = (
                f"the migration of {database.name} to format {len(schema.MIGRATIONS)} is waiting for a lock "
                f"held by {holder}; end that transaction"
            )
            elapsed_time = time.monotonic() - start_time
            if elapsed_time >= database.timeout:
                raise StorageError(message) from None
            if elapsed_time >= postgres_checks.MIN_REPORTED_WAIT and not has_warned:
                log.warning("The queue has not started yet: %s", message)
                has_warned = True
            lock_timeout = min(2 * lock_timeout, MAX_LOCK_TIMEOUT, (database.timeout - elapsed_time) / 2)
            time.sleep(lock_timeout)


def _apply_migrations(
    tx: Session, database_name: str, resolver: SchemaResolver, schema_name: str, lock_timeout: float
) -> None:
    if not schema.version(tx):
        # A process with a different search_path may be creating a queue in a schema that is also on this one's path.
        tx.execute("SELECT pg_advisory_xact_lock(hashtext('inproc-queue create'))")
        if resolver.resolve_schema() != schema_name:
            return
    if schema.version(tx) >= len(schema.MIGRATIONS):
        return
    if error := postgres_checks.find_worker_error(tx):
        raise ConfigError(f"cannot use {database_name}: {error}")
    tx.execute(f"SET LOCAL lock_timeout = {format_duration(lock_timeout)}")
    if previous_version := schema.migrate(tx):
        for table_name in set(schema.get_table_names()) - set(schema.get_table_names(previous_version)):
            _copy_access_rights(tx, table_name)
        log.info("Upgraded %s from format %d to %d", database_name, previous_version, len(schema.MIGRATIONS))
    else:
        _set_storage_parameters(tx)
        log.info("Created the queue's tables in %s", database_name)


def _copy_access_rights(tx: Session, table_name: str) -> None:
    """Give a new table the grants and owner of `ipq_jobs`, so that every user of the queue can still use it."""
    grants = tx.column(
        """SELECT concat('GRANT ', privilege_type, ' ON ', :table_name, ' TO ',
                         CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END) AS item
           FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
           WHERE oid = to_regclass('ipq_jobs')""",
        table_name=table_name,
    )
    # Only a superuser can assign a table to a role that could not have created it.
    owner_changes = tx.column(
        """SELECT concat('ALTER TABLE ', :table_name, ' OWNER TO ', quote_ident(pg_get_userbyid(relowner))) AS item
           FROM pg_class WHERE oid = to_regclass('ipq_jobs')
           AND (has_schema_privilege(relowner, relnamespace, 'CREATE') OR current_setting('is_superuser') = 'on')""",
        table_name=table_name,
    )
    tx.run("; ".join(grants + owner_changes).replace("%", "%%"))


def _set_storage_parameters(tx: Session) -> None:
    # A queue's rows die quickly, and claims have to skip the dead ones until they are vacuumed.
    tx.execute(
        """ALTER TABLE ipq_jobs SET (autovacuum_vacuum_scale_factor = 0.02,
           autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on)"""
    )
    # Each job gets three entries in these, as it is enqueued, claimed and finished.
    for index_name in ("ipq_jobs_pkey", "ipq_jobs_id_key"):
        tx.execute(f"ALTER INDEX {index_name} SET (fillfactor = 30)")
