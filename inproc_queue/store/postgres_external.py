"""Enqueueing on the application's own PostgreSQL connection."""

import weakref
from collections.abc import Sequence

from ..errors import ConfigError
from . import arrivals, durable_enqueue, enqueue
from .database import Database
from .dialects import POSTGRES
from .records import Draft
from .session import Session

# Read from the catalog, because a statement that fails on a missing table would abort the application's transaction.
# Before PostgreSQL 14 the epoch is a float, whose text depends on the session's extra_float_digits.
_FINGERPRINT = """concat_ws(' ', current_database(),
                            CAST(extract(epoch FROM pg_postmaster_start_time()) * 1e6 AS bigint),
                            CAST(to_regclass('ipq_jobs') AS oid))"""
_TRANSACTION_ID = "CAST(txid_current() AS text)"

_fingerprints: weakref.WeakKeyDictionary[Database, str] = weakref.WeakKeyDictionary()


def store_jobs(database: Database, session: Session, drafts: Sequence[Draft]) -> None:
    database.check()
    transaction_id, _, fingerprint = session.value(f"SELECT {_TRANSACTION_ID} || ' ' || {_FINGERPRINT}").partition(" ")
    if fingerprint != _fingerprints.get(database):
        _fingerprints[database] = database.read(Session.value, f"SELECT {_FINGERPRINT}")
        if fingerprint != _fingerprints[database]:
            schema_name = database.read(Session.value, "SELECT current_schema()")
            raise ConfigError(
                f"the connection is not to the queue's database, {database.name}, "
                f"or its search_path does not select the queue's tables in schema {schema_name}"
            )
    if not enqueue.is_one_statement(drafts, POSTGRES) and session.value(f"SELECT {_TRANSACTION_ID}") != transaction_id:
        # Autocommit: there is no transaction to join, and these statements need one.
        return durable_enqueue.store_jobs(database, drafts)
    if arrivals.concerns_others(drafts):
        arrivals.announce(session, drafts)
    else:
        enqueue.insert(session, drafts, unlocked=True)
    database.bell.ring_after_commit(session)
