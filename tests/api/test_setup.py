import asyncio
import contextlib
import json

import pytest

from inproc_queue import ConfigError, JobQueue, current_job
from tests.support.waiting import wait_until

HEAVY = {"asyncio", "click", "croniter", "gunicorn", "jinja2", "psutil", "psycopg", "pydantic"}
HEAVY |= {"sqlite_utils", "starlette", "uvicorn", "multiprocessing", "inproc_queue.runtime"}


@pytest.mark.parametrize("url", ["", "postgresql:///app?host=/no/such/folder"])
def test_importing_an_app_opens_nothing_starts_nothing_and_loads_nothing_heavy(script, tmp_path, url):
    done = script(
        """
        import json, os, signal, sys

        def state():
            handlers = [str(signal.getsignal(number)) for number in (signal.SIGTERM, signal.SIGINT)]
            return [os.listdir("/dev/fd"), len(sys._current_frames()), handlers]

        before = state()
        from inproc_queue import JobQueue
        jobs = JobQueue(include=["never.imported"])

        @jobs.task(retries=1, every=60)
        async def work(n: int = 0): ...

        assert state() == before
        print(json.dumps(list(sys.modules)))
        """,
        INPROC_QUEUE_URL=url,
    )
    assert not HEAVY & set(json.loads(done.stdout))
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


def test_enqueueing_to_an_existing_database_loads_little(script, local):
    local.counts()
    source = "import sys, inproc_queue; inproc_queue.JobQueue('queue.db').remote('x').enqueue(); print(*sys.modules)"
    assert HEAVY & set(script(source).stdout.split()) <= {"psutil"}


def test_the_url_is_explicit_or_from_the_environment_or_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert JobQueue().database.name == str(tmp_path / "inproc-queue.db")
    monkeypatch.setenv("INPROC_QUEUE_URL", "sqlite:///variable.db")
    assert JobQueue().database.name == str(tmp_path / "variable.db")
    for url in ("a b.db", tmp_path / "a b.db", "sqlite:///a b.db", f"sqlite+pysqlite:///{tmp_path}/a b.db"):
        assert JobQueue(url).database.name == str(tmp_path / "a b.db")
    assert list(tmp_path.iterdir()) == []


def test_configure_works_until_first_use(url, tmp_path):
    jobs = JobQueue(tmp_path / "unused.db")
    task = jobs.task(lambda: None)
    jobs.configure(url=url)
    job = task.enqueue()
    jobs.configure(url=url)
    with pytest.raises(ConfigError, match="too late"):
        jobs.configure(url=tmp_path / "unused.db")
    assert jobs.get(job.id) and not (tmp_path / "unused.db").exists()
    jobs.close()


def test_include_imports_tasks_before_work_starts(script, write):
    write("app.py", "from inproc_queue import JobQueue\njobs = JobQueue(include=['chores'])")
    write("chores.py", "from app import jobs\n@jobs.task\ndef sweep(): return 'swept'")
    source = """
        from app import jobs
        job = jobs.remote("chores.sweep").enqueue()
        with jobs.running():
            print(job.wait(60))
        """
    assert script(source).stdout == "swept\n"


def test_a_script_names_its_tasks_as_an_import_would_and_may_be_imported_again(script, write):
    write("app.py", "from inproc_queue import JobQueue\njobs = JobQueue()")
    source = """
        import importlib
        from app import jobs

        @jobs.task
        def work(): ...

        if __name__ == "__main__":
            import script
            print(work.name, importlib.reload(script).work.name)
        """
    assert script(source).stdout == "script.work script.work\n"


def lifespans(events):
    def plain():
        events.append("enter")
        yield "pool"
        events.append("exit")

    async def coroutine(jobs):
        assert isinstance(jobs, JobQueue)
        async with asyncio.TaskGroup():
            events.append("enter")
            yield "pool"
        events.append("exit")

    return {
        "generator": plain,
        "factory": contextlib.contextmanager(plain),
        "instance": contextlib.contextmanager(plain)(),
        "async generator": coroutine,
        "async factory": contextlib.asynccontextmanager(coroutine),
    }


@pytest.mark.parametrize("form", lifespans([]))
@pytest.mark.parametrize("is_async", [False, True])
def test_lifespan_surrounds_a_workers_jobs(local, form, is_async):
    events = []

    def use():
        events.append(current_job().state)

    async def ause():
        use()

    local.configure(lifespan=lifespans(events)[form])
    batch = local.task(ause if is_async else use).enqueue_many([(), ()])
    with local.running():
        for job in batch:
            job.wait(20)
    assert events == ["enter", "pool", "pool", "exit"]


def test_an_async_lifespan_is_on_the_loop_of_the_jobs(sqlite_url):
    async def lifespan():
        yield asyncio.get_running_loop()

    jobs = JobQueue(sqlite_url, lifespan=lifespan)

    @jobs.task
    async def same_loop():
        return current_job().state is asyncio.get_running_loop()

    with jobs.running():
        assert same_loop.enqueue().wait(20)
    jobs.close()


def test_no_job_runs_until_a_failing_lifespan_has_been_entered(local, caplog):
    tries = []

    async def lifespan():
        tries.append(1)
        if len(tries) < 3:
            raise ConnectionError("the pool is down")
        yield len(tries)

    local.configure(lifespan=lifespan)
    job = local.task(lambda: current_job().state).enqueue()
    with local.running():
        assert (job.wait(20), job.attempts) == (3, 1)
    assert "the pool is down" in caplog.text


def test_a_lifespan_that_is_no_context_manager_is_named(local, caplog):
    async def forgot_to_yield():
        pass

    local.task(lambda: None)
    for wrong in (42, forgot_to_yield):
        local.configure(lifespan=wrong)
        with pytest.raises(ConfigError, match="must be a context manager"), local.running():
            pass
    local.configure(lifespan=lambda: {"pool": 1})
    with local.running():
        wait_until(lambda: "must yield, or return a context manager" in caplog.text)
