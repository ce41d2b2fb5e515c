"""SIGTERM in a program that uses `with jobs.running():`."""

import multiprocessing
import signal
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from inproc_queue import JobQueue

BLOCKS = {
    "server": "with jobs.running():\n    HTTPServer(('127.0.0.1', 0), None).serve_forever()",
    "catches everything": """
        with jobs.running():
            while True:
                with suppress(BaseException):
                    time.sleep(60)""",
    "exits during the drain": "with jobs.running():\n    while not is_open('exit'):\n        time.sleep(0.01)",
    "nested": """
        other = JobQueue('other.db')
        other.task(note)
        with other.running(), jobs.running():
            time.sleep(60)""",
}
IMPORTS = """
import time
from contextlib import suppress
from http.server import HTTPServer
from tests.processes.app import JobQueue, is_open, jobs, note
"""


@pytest.mark.parametrize("block", BLOCKS)
def test_sigterm_drains_and_then_terminates(threaded, block):
    job = threaded.enqueue("hold", "job")
    process = threaded.spawn("-c", f"{IMPORTS}\n{textwrap.dedent(BLOCKS[block])}\nnote('after')")
    threaded.started("job")
    process.terminate()
    threaded.await_roles("worker", "draining")
    process.terminate()
    threaded.open("exit")
    threaded.open("job")
    assert process.wait(40) == -signal.SIGTERM
    assert (job.refresh().state, job.attempts, threaded.pids("after")) == ("succeeded", 1, [])
    threaded.assert_nothing_is_left()


@pytest.fixture
def local(sqlite_url):
    previous = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    jobs = JobQueue(sqlite_url)
    jobs.task(lambda: None, name="noop")
    yield jobs
    jobs.close()
    signal.signal(signal.SIGTERM, previous)


def test_default_action_is_restored_and_other_threads_install_nothing(local):
    def get_handler_inside_block():
        with local.running():
            return signal.getsignal(signal.SIGTERM)

    assert callable(get_handler_inside_block())
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    with ThreadPoolExecutor() as executor:
        assert executor.submit(get_handler_inside_block).result() is signal.SIG_DFL


@pytest.mark.parametrize("handler", [signal.SIG_IGN, print])
def test_handler_of_the_application_is_never_replaced(local, handler):
    with local.running():
        signal.signal(signal.SIGTERM, handler)
    with local.running():
        assert signal.getsignal(signal.SIGTERM) is handler
    assert signal.getsignal(signal.SIGTERM) is handler


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_has_the_default_action(local):
    @local.task
    def terminate_child():
        process = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
        process.start()
        process.terminate()
        process.join()
        return [process.exitcode, signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, [])]

    with local.running():
        assert terminate_child() == terminate_child.enqueue().wait(40) == [-signal.SIGTERM, False]
