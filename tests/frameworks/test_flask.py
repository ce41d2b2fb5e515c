import asyncio

import pytest
from flask import Flask, current_app, g

from inproc_queue import ConfigError, JobQueue
from inproc_queue.integrations.flask import init_app
from inproc_queue.testing import isolated


def test_each_job_has_its_own_context_of_the_latest_app():
    jobs, torn_down = JobQueue(), []
    for name in ("earlier", "latest"):
        app = Flask(name)
        app.teardown_appcontext(torn_down.append)
        init_app(app, jobs)

    @jobs.task
    async def remember(value):
        g.value = value
        await asyncio.sleep(0)
        return [current_app.name, g.value]

    @jobs.task(retries=0)
    def fail():
        raise KeyError(current_app.name)

    with isolated(jobs) as queue:
        remember.enqueue_many([(1,), (2,)])
        assert [job.result for job in queue.run()] == [["latest", 1], ["latest", 2]]
        fail.enqueue()
        queue.run(check=False)
    assert list(map(repr, torn_down)) == ["None", "None", "KeyError('latest')"]


def test_the_apps_config_names_the_database(tmp_path):
    app, jobs = Flask("app"), JobQueue()
    app.config["INPROC_QUEUE_URL"] = tmp_path / "configured.db"
    init_app(app, jobs)
    assert jobs.database.name == str(tmp_path / "configured.db")
    assert list(tmp_path.iterdir()) == []


def test_swapped_arguments_are_refused():
    with pytest.raises(ConfigError, match="not JobQueue and Flask"):
        init_app(JobQueue(), Flask("app"))


def test_a_failing_teardown_fails_the_attempt():
    jobs, app = JobQueue(), Flask("shop")
    app.teardown_appcontext(lambda error: 1 / 0)
    init_app(app, jobs)
    with isolated(jobs) as queue:
        jobs.task(lambda: None, name="save", retries=0).enqueue()
        assert [job.error for job in queue.run(check=False)] == ["ZeroDivisionError: division by zero"]
