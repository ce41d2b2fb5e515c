"""Running jobs inside a Flask app's application context."""

from weakref import WeakKeyDictionary

from flask import Flask

from ..errors import ConfigError
from ..queue import JobQueue

_apps: WeakKeyDictionary[JobQueue, Flask] = WeakKeyDictionary()


def init_app(app: Flask, jobs: JobQueue) -> None:
    """Give each job a context of `app`, and take the database from `app.config["INPROC_QUEUE_URL"]` if it is set.

    This starts nothing. If a factory makes several apps, as it does in tests, jobs get the latest.
    """
    if not isinstance(app, Flask) or not isinstance(jobs, JobQueue):
        given = f"{type(app).__name__} and {type(jobs).__name__}"
        raise ConfigError(f"init_app takes a Flask app and then a JobQueue, not {given}")
    jobs.configure(url=app.config.get("INPROC_QUEUE_URL") or None)
    if jobs not in _apps:
        jobs.around(lambda job: _apps[jobs].app_context())
    _apps[jobs] = app
    app.extensions["inproc_queue"] = jobs
