"""The pytest plugin. Every pytest run loads it, so it imports nothing of the app until a test asks."""

from collections.abc import Iterator

import pytest

from ..loading import load_queue
from .queue import IsolatedQueue, isolated


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("inproc_queue", 'The queue that the job_queue fixture isolates, such as "myapp:jobs".')


@pytest.fixture
def job_queue(pytestconfig: pytest.Config) -> Iterator[IsolatedQueue]:
    """The app's queue with an empty database of its own. Its jobs run on `run()`, `advance()` and `finish()`."""
    target = pytestconfig.getini("inproc_queue")
    if not target:
        pytest.fail('name the queue in pytest\'s configuration, as in inproc_queue = "myapp:jobs"', pytrace=False)
    with isolated(load_queue(target)) as queue:
        yield queue
