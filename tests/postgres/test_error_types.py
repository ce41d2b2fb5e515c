"""The type of a StorageError tells whether the statement may have committed."""

import psycopg
import pytest

from inproc_queue import JobQueue, StorageError
from inproc_queue.errors import ConnectionLost, DuplicateKey
from inproc_queue.store.session import Session

INSERT = "INSERT INTO ipq_job_aliases VALUES ('alias', 'job')"


@pytest.fixture
def database(network, postgres_url):
    jobs = JobQueue(network.url(postgres_url), timeout=0.3)
    jobs.database.check()
    yield jobs.database
    jobs.close()


@pytest.mark.parametrize(("method", "request_bytes"), [("write", b"INSERT"), ("transact", b"COMMIT\0")])
def test_disconnection_after_commit_raises_connection_lost(database, network, method, request_bytes):
    network.lose_answer_to = request_bytes
    with pytest.raises(ConnectionLost):
        getattr(database, method)(Session.execute, INSERT)
    with pytest.raises(DuplicateKey):
        getattr(database, method)(Session.execute, INSERT)


def test_terminated_backend_raises_connection_lost(database):
    with pytest.raises(ConnectionLost, match="administrator command"):
        database.write(Session.execute, "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(1)")


def test_response_timeout_raises_connection_lost(database, network):
    def insert_without_response(session):
        network.down = True
        session.execute(f"SELECT pg_sleep(0.1); {INSERT}")

    with pytest.raises(ConnectionLost, match="did not answer"):
        database.write(insert_without_response)


def test_failure_to_connect_is_not_connection_lost(database, network):
    network.lose_answer_to = b"inproc-queue"  # The application_name in the startup message.
    with pytest.raises(StorageError) as caught:
        database.write(Session.execute, INSERT)
    assert type(caught.value) is StorageError


@pytest.mark.parametrize("method", ["write", "transact"])
def test_lock_timeout_is_not_connection_lost(database, postgres_url, method):
    with psycopg.connect(postgres_url) as blocker, pytest.raises(StorageError, match="lock") as caught:
        blocker.execute("LOCK TABLE ipq_job_aliases")
        getattr(database, method)(Session.execute, INSERT)
    assert type(caught.value) is StorageError
