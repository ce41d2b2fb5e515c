"""An enqueue whose connection is lost is retried, and stores its jobs once."""

from contextlib import closing

import pytest

from inproc_queue import Dedupe, JobQueue, StorageError


@pytest.fixture
def remote_task(network, postgres_url):
    with closing(JobQueue(network.url(postgres_url), timeout=20)) as queue:
        queue.database.check()
        yield queue.remote("task")


@pytest.mark.parametrize("job_count", [1, 3])
def test_committed_insert_is_not_repeated(network, remote_task, job_count):
    network.lose_answer_to = b"marker"
    enqueued = remote_task.enqueue_many([("marker",)] * job_count)
    assert network.lose_answer_to is None
    assert remote_task.jobs.find() == enqueued[::-1]


@pytest.mark.parametrize(
    "lost_response", [b"set_config", b"marker", b"COMMIT\0"], ids=["setup", "rolled back", "committed"]
)
def test_transaction_is_stored_once(network, remote_task, lost_response):
    deduplicated = remote_task.using(dedupe=Dedupe("key", keep_latest=True))
    network.lose_answer_to = lost_response
    with remote_task.jobs.transaction():
        first, second = deduplicated.enqueue("first"), deduplicated.enqueue("marker")
        dependent = remote_task.using(after=second).enqueue()
    assert network.lose_answer_to is None
    assert remote_task.jobs.find() == [dependent, first] == [dependent, second]
    assert (first.refresh().args, dependent.refresh().state) == (["marker"], "blocked")


def test_error_says_when_the_outcome_is_unknown(network, postgres_url):
    with closing(JobQueue(network.url(postgres_url), timeout=0.5)) as queue:
        task = queue.remote("task")
        task.enqueue()
        network.down = True
        with pytest.raises(StorageError, match="may have been stored"):
            task.enqueue()
