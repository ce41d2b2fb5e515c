"""A decorator hides from `@jobs.task` that its function is a generator."""

import functools

import pytest

from inproc_queue import JobFailed


@pytest.fixture
def url(sqlite_url):
    return sqlite_url


def generate_numbers():
    yield 1


async def generate_numbers_async():
    yield 1


@pytest.mark.parametrize("function", [generate_numbers, generate_numbers_async])
def test_job_fails_if_the_generator_is_not_consumed(jobs, function):
    task = jobs.task(functools.wraps(function)(lambda: function()))
    with jobs.running(), pytest.raises(JobFailed, match="is a generator"):
        task.enqueue().wait(20)


def test_decorator_may_consume_the_generator(jobs):
    task = jobs.task(functools.wraps(generate_numbers)(lambda: list(generate_numbers())))
    with jobs.running():
        assert task.enqueue().wait(20) == [1]
