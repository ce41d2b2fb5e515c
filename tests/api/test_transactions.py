import asyncio
import contextvars
import threading

import pytest

from inproc_queue import JobNotFound, JobQueue, QueueError


class Problems(Exception):
    """False when empty, as some validation errors are."""

    def __len__(self):
        return 0


def stored(jobs):
    return sorted(job.args[0] for job in jobs.find())


@pytest.fixture
def task(jobs):
    return jobs.task(lambda n: n)


def test_jobs_are_written_on_exit_under_the_ids_they_were_given(jobs, task):
    with jobs.transaction():
        job = task.enqueue(1)
        task.enqueue_many([(2,), (3,)])
        assert stored(jobs) == [] and job.created_at is None
        with pytest.raises(JobNotFound, match="not committed"):
            job.wait(20)
    assert stored(jobs) == [1, 2, 3]
    assert jobs.get(job.id).args == [1]


@pytest.mark.parametrize("error", [KeyError(), KeyboardInterrupt(), Problems()], ids=repr)
def test_an_error_discards_them(jobs, task, error):
    with pytest.raises(type(error)), jobs.transaction():
        task.enqueue(1)
        raise error
    task.enqueue(2)
    assert stored(jobs) == [2]


def test_an_inner_transaction_is_a_savepoint(jobs, task):
    with jobs.transaction():
        task.enqueue(1)
        with pytest.raises(KeyError), jobs.transaction():
            task.enqueue(2)
            raise KeyError
        with jobs.transaction():
            task.enqueue(3)
        assert stored(jobs) == []
    with pytest.raises(KeyError), jobs.transaction():
        with jobs.transaction():
            task.enqueue(4)
        raise KeyError
    assert stored(jobs) == [1, 3]


def test_concurrent_async_transactions_are_separate(jobs, task):
    async def request(n, meeting):
        async with jobs.transaction():
            await asyncio.gather(task.aenqueue(n), task.aenqueue_many([(n + 1,)]))
            await asyncio.to_thread(task.enqueue, n + 2)
            await meeting.wait()
            if n == 20:
                raise KeyError

    async def main():
        meeting = asyncio.Barrier(2)
        return await asyncio.gather(request(10, meeting), request(20, meeting), return_exceptions=True)

    assert [type(outcome) for outcome in asyncio.run(main())] == [type(None), KeyError]
    assert stored(jobs) == [10, 11, 12]


def test_other_threads_other_queues_and_latecomers_are_not_held(jobs, task, tmp_path):
    other = JobQueue(tmp_path / "other.db")
    with pytest.raises(KeyError), jobs.transaction():
        thread = threading.Thread(target=contextvars.Context().run, args=(task.enqueue, 1))
        thread.start()
        thread.join()
        other.remote("x").enqueue(2)
        inside = contextvars.copy_context()
        raise KeyError
    inside.run(task.enqueue, 3)
    assert (stored(jobs), stored(other)) == ([1, 3], [2])
    other.close()


def test_one_transaction_cannot_be_entered_inside_itself(local):
    transaction = local.transaction()
    with transaction:
        with pytest.raises(QueueError, match="already open"), transaction:
            pass
        local.remote("x").enqueue(1)
    assert stored(local) == [1]
