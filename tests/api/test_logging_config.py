"""Configuring logging after the queue has started hides none of its errors, unless the app names its logger."""

import pytest

APP = """
import io, logging, logging.config
from inproc_queue import JobQueue, logs
from tests.support.waiting import reach

INI = '''
[loggers]
keys = root
[handlers]
keys = console
[formatters]
keys =
[logger_root]
handlers = console
[handler_console]
class = StreamHandler
'''
CONSOLE = dict(version=1, handlers=dict(console=dict([("class", "logging.StreamHandler")])))
logger, server_logger = logging.getLogger("inproc_queue"), logging.getLogger("server")
{before}
jobs = JobQueue()
divide = jobs.task(lambda: 1 / 0, name="divide", retries=0)
with jobs.running():
    {after}
    reach(divide.enqueue(), "failed")
"""


@pytest.mark.parametrize(
    ("before", "after", "expected_count"),
    [
        ("", "logging.config.dictConfig(dict(version=1))", 1),
        ("", "logging.config.dictConfig(dict(CONSOLE, root=dict(handlers=['console'])))", 1),
        ("", "logging.config.dictConfig(dict(CONSOLE, loggers=dict(inproc_queue=dict(handlers=['console']))))", 1),
        ("", "logging.config.fileConfig(io.StringIO(INI))", 1),
        ("", "logger.addHandler(logging.StreamHandler())", 1),
        (
            "server_logger.addHandler(logging.StreamHandler()); logs.make_visible(server_logger.handlers)",
            "logging.config.dictConfig(dict(version=1, loggers=dict(server={})))",
            1,
        ),
        ("", "logging.config.dictConfig(dict(version=1, loggers=dict(inproc_queue=dict(level='CRITICAL'))))", 0),
        ("", "logger.disabled = True", 0),
        ("logger.disabled = True", "pass", 0),
    ],
    ids=[
        "dictConfig",
        "root handler",
        "named handler",
        "fileConfig",
        "added handler",
        "server handlers removed",
        "named level",
        "disabled after start",
        "disabled before start",
    ],
)
def test_job_failure_is_logged_once_unless_the_app_disables_it(script, before, after, expected_count):
    output = script(APP.format(before=before, after=after)).stderr
    assert output.count("ZeroDivisionError: division by zero") == expected_count
