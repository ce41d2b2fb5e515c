"""How `around` wrappers affect an attempt, and which exception they receive."""

import asyncio
from contextlib import suppress

import pytest

from inproc_queue import Abort, JobFailed, JobQueue, Snooze, current_job
from inproc_queue.testing import isolated
from tests.support.waiting import wait_until


@pytest.fixture
def queue():
    with isolated(JobQueue()) as queue:
        queue.calls, queue.outer_errors = [], []

        @queue.jobs.around
        def record_error(job):
            try:
                yield
            except BaseException as error:
                queue.outer_errors.append(error)
                raise

        yield queue


@pytest.fixture(params=["sync", "async"])
def task(request, queue):
    def record_call(error_message=None):
        queue.calls.append(current_job().attempt)
        if error_message:
            raise OSError(error_message)

    async def record_async_call(error_message=None):
        record_call(error_message)

    return queue.jobs.task(record_call if request.param == "sync" else record_async_call, name="task", retries=1)


@pytest.mark.parametrize(
    ("error", "expected_state", "expected_attempts"),
    [(LookupError("no tenant"), "scheduled", 1), (Abort("no tenant"), "failed", 1), (Snooze(60), "scheduled", 0)],
)
def test_error_before_yield_skips_the_task(queue, task, error, expected_state, expected_attempts):
    @queue.jobs.around
    def select_tenant(job):
        raise error
        yield

    job = task.enqueue()
    queue.run(check=False)
    assert (job.refresh().state, job.attempts) == (expected_state, expected_attempts)
    assert (queue.calls, queue.outer_errors) == ([], [error])


def return_before_yield(job):
    return
    yield


def return_none(job):
    pass


@pytest.mark.parametrize("wrapper", [return_before_yield, return_none])
def test_wrapper_that_does_not_yield_fails_the_attempt(queue, task, wrapper):
    queue.jobs.around(wrapper)
    with pytest.raises(JobFailed, match=f"ConfigError: the around wrapper {wrapper.__name__} .*yield"):
        queue.finish(task.enqueue())
    assert queue.calls == []


def test_error_after_a_successful_task_fails_the_attempt(queue, task):
    @queue.jobs.around
    def commit(job):
        yield
        if job.attempt == 1:
            raise OSError("commit failed")

    job = task.enqueue()
    queue.finish(job)
    assert queue.calls == [1, 2]
    assert [str(attempt) for attempt in job.errors] == ["OSError: commit failed"]
    assert [str(error) for error in queue.outer_errors] == ["commit failed"]


@pytest.mark.parametrize(
    ("error", "expected"),
    [(KeyError("rollback"), ("scheduled", "OSError: down")), (Abort("x"), ("failed", "Abort: x"))],
)
def test_only_abort_and_snooze_replace_the_error_of_a_task(queue, task, error, expected, caplog):
    @queue.jobs.around
    def translate_error(job):
        with suppress(OSError):
            yield
        raise error

    job = task.enqueue("down")
    queue.run(check=False)
    assert (job.refresh().state, job.error) == expected
    assert ("translate_error failed in job" in caplog.text) == isinstance(error, KeyError)


def test_instrumentation_cannot_fail_a_job(queue, task, caplog):
    def fail_on_exit(job):
        yield
        raise KeyError

    queue.jobs.hooks.add_wrapper(lambda job: 1 / 0, can_fail_job=False)
    queue.jobs.hooks.add_wrapper(fail_on_exit, can_fail_job=False)
    queue.finish(task.enqueue())
    assert (queue.calls, queue.outer_errors, caplog.text.count("failed in job")) == ([1], [], 2)


def return_after_stop():
    wait_until(lambda: current_job().cancelled)


def raise_after_stop():
    return_after_stop()
    raise ValueError


async def sleep_forever():
    await asyncio.Event().wait()


@pytest.mark.parametrize("function", [return_after_stop, raise_after_stop, sleep_forever])
def test_wrapper_and_hook_receive_timeout_error(queue, function):
    events = []
    queue.jobs.on("failed")(events.append)
    queue.jobs.task(function, timeout=0.02, retries=0).enqueue()
    queue.run(check=False)
    assert [type(error) for error in (*queue.outer_errors, events[0].error)] == [TimeoutError, TimeoutError]


def test_wrapper_receives_cancelled_error_when_a_cancelled_task_returns(queue):
    @queue.jobs.task
    def cancel_self():
        queue.jobs.get(current_job().id).cancel()
        return_after_stop()

    cancel_self.enqueue()
    assert [job.state for job in queue.run()] == ["cancelled"]
    assert [type(error) for error in queue.outer_errors] == [asyncio.CancelledError]


def test_wrapper_receives_the_selected_member_of_a_group(queue):
    snooze = Snooze(60)

    @queue.jobs.task
    def raise_group():
        raise ExceptionGroup("", [snooze])

    raise_group.enqueue()
    queue.run()
    assert queue.outer_errors == [snooze]
