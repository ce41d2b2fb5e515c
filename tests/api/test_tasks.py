import asyncio
import contextvars
import functools
import threading
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from inproc_queue import ArgumentError, JobNotFound, JobQueue, QueueError, ResultError, current_job
from inproc_queue.store import enqueue, transfer
from inproc_queue.store.session import Session
from tests.support.waiting import reach


def test_plain_and_async_tasks_run_and_stay_callable(jobs):
    @jobs.task
    def add(a, b=1):
        """Adds."""
        return a + b

    @jobs.task(queue="other")
    async def double(a):
        await asyncio.sleep(0)
        return 2 * a

    assert (add(1), asyncio.run(double(2)), add.__doc__) == (2, 4, "Adds.")
    assert add.name == f"{__name__}.{add.__qualname__}"
    assert sum(jobs.counts().values()) == 0
    with jobs.running():
        assert [job.wait(20) for job in (add.enqueue(1), add.enqueue(1, b=5), double.enqueue(a=4))] == [2, 6, 8]


def test_enqueue_many_takes_tuples_and_dicts_and_is_all_or_nothing(jobs):
    add = jobs.task(lambda a, b=0: a + b)
    assert add.enqueue_many([]) == []
    with pytest.raises(ArgumentError, match=r"item 2 of enqueue_many.*'b'"):
        add.enqueue_many([(1,), (2,), (3, object())])
    with pytest.raises(ArgumentError, match=r"item 0 .*such as \(x,\)"):
        add.enqueue_many(["ab"])
    assert jobs.find() == []
    batch = add.enqueue_many(iter([(1,), [1, 2], {"a": 3, "b": 4}]))
    with jobs.running():
        assert [job.wait(20) for job in batch] == [1, 3, 7]


def test_a_job_is_a_snapshot_until_refreshed(jobs):
    echo = jobs.task(lambda a, b: a, name="echo", queue="mail", priority=3)
    before = datetime.now(UTC) - timedelta(seconds=1)
    job = echo.enqueue("x", b=[1])
    for view in (job, jobs.get(job.id)):
        assert (view.task, view.queue, view.priority, view.state) == ("echo", "mail", 3, "ready")
        assert (view.args, view.kwargs, view.attempts, view.errors) == (["x"], {"b": [1]}, 0, [])
        assert {view.error, view.progress, view.worker, view.run_at, view.started_at, view.finished_at} == {None}
        assert view.created_at > before and not view.finished and not view.overdue
        assert view == job and hash(view) == hash(job)
    with pytest.raises(ResultError, match="wait"):
        _ = job.result
    with pytest.raises(TimeoutError, match=job.id):
        job.wait(timeout=timedelta(milliseconds=10))
    with jobs.running():
        jobs.get(job.id).wait(20)
    assert job.state == "ready"
    assert (job.refresh().state, job.attempts, job.result, job.finished) == ("succeeded", 1, "x", True)
    assert before < job.started_at <= job.finished_at and job.worker
    assert job.delete()
    with pytest.raises(JobNotFound, match=job.id):
        job.wait(20)


def test_using_changes_one_enqueue_and_chains(jobs):
    task = jobs.task(lambda: None, queue="a", priority=1)
    job = task.using(queue="b", delay=timedelta(hours=1)).using(priority=-2).enqueue().refresh()
    assert (job.queue, job.priority, job.state) == ("b", -2, "scheduled")
    assert (job.run_at - job.created_at).total_seconds() == pytest.approx(3600, abs=0.01)
    plain = task.enqueue()
    assert (plain.queue, plain.priority, plain.state) == ("a", 1, "ready")
    assert task.using(run_at=datetime(2001, 1, 1, tzinfo=UTC)).enqueue().state == "ready"


def test_a_delayed_job_starts_no_sooner_than_its_time(jobs):
    task = jobs.task(lambda: None)
    with jobs.running():
        due = datetime.now(UTC) + timedelta(seconds=0.2)
        for job in [task.using(delay=0.2).enqueue(), task.using(run_at=due).enqueue()]:
            assert reach(job, "succeeded").started_at >= due - timedelta(milliseconds=20)


def test_get_counts_and_find(jobs):
    one, two = jobs.task(lambda: 1, name="one"), jobs.task(lambda: 2, name="two", queue="mail")
    elsewhere = jobs.remote("elsewhere")
    a, b, c, d = one.enqueue(), two.using(priority=1).enqueue(), two.using(delay=99).enqueue(), elsewhere.enqueue()
    zeros = dict.fromkeys(["scheduled", "blocked", "ready", "running", "succeeded", "failed", "cancelled"], 0)
    assert jobs.counts() == zeros | {"ready": 3, "scheduled": 1}
    assert jobs.counts(queue="mail") == jobs.counts(task=two) == zeros | {"ready": 1, "scheduled": 1}
    assert jobs.find() == [d, c, b, a]
    assert jobs.find(limit=2, offset=1) == jobs.find(task="two") == jobs.find(queue="mail") == [c, b]
    assert jobs.find(state="ready") == [b, a, d]
    assert jobs.find(state="scheduled", task=two) == [c]
    assert jobs.find(task=elsewhere) == [d]
    assert jobs.find(state="failed") == []
    assert jobs.get(f" {a.id.upper()}\n") == a
    assert {jobs.get(text) for text in ("", "0" * 32, "it's", "a\0b", "\ud800")} == {None}


def test_current_job_describes_the_run(jobs):
    def describe():
        job = current_job()
        job.report({"done": 1})
        return [job.id, job.task, job.queue, job.attempt, job.cancelled, job.state]

    async def adescribe():
        return await asyncio.to_thread(describe)

    with pytest.raises(QueueError, match="only inside a task"):
        current_job()
    batch = [jobs.task(function).enqueue() for function in (describe, adescribe)]
    with jobs.running():
        for job in batch:
            assert job.wait(20) == [job.id, job.task, "default", 1, False, None]
            assert job.progress == {"done": 1}


def test_context_variables_pass_neither_to_a_job_nor_between_jobs(local):
    user = contextvars.ContextVar("user", default=None)

    @local.task
    def swap():
        seen = user.get()
        user.set("job")
        return seen

    user.set("caller")
    with local.running(threads=1):
        assert [swap.enqueue().wait(20) for _ in range(2)] == [None, None]


def test_decorated_functions_partials_and_callable_objects(local):
    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @logged
    async def wrapped(when: datetime):
        return when.year

    def year_plus(years: int, when: "datetime"):
        return when.year + years

    class Year:
        def __call__(self, when: "datetime"):
            return when.year

    functions = {"wrapped": wrapped, "partial": functools.partial(year_plus, 0), "object": Year()}
    batch = [local.task(function, name=name).enqueue(datetime(2020, 1, 1)) for name, function in functions.items()]
    with local.running():
        assert [job.wait(20) for job in batch] == [2020] * 3


def test_threads_and_coroutines_are_the_most_that_run_at_once(local):
    release = threading.Event()

    async def hold():
        await asyncio.to_thread(release.wait, 20)

    plain = local.task(lambda: release.wait(20)).enqueue_many([()] * 4)
    coroutines = local.task(hold).enqueue_many([()] * 5)
    with local.running(threads=2, coroutines=3):
        for job in plain[:2] + coroutines[:3]:
            reach(job, "running")
        counts = local.counts()
        release.set()
        assert (counts["running"], counts["ready"]) == (5, 4)
        for job in plain + coroutines:
            job.wait(20)


def test_an_alias_keeps_queued_jobs_alive_through_a_rename(jobs, url):
    old_release = JobQueue(url)
    queued = old_release.task(lambda x: None, name="old").enqueue(2)
    renamed = jobs.task(lambda x: x * 2, name="new", aliases=["old"])
    with jobs.running():
        assert queued.wait(20) == 4
    assert renamed.enqueue(1).task == "new"
    old_release.close()


def test_a_remote_job_waits_for_a_worker_that_knows_it(jobs, url):
    job = jobs.remote("resize", queue="images", priority=5).enqueue(3, by=2)
    mine = jobs.task(lambda: None)
    with jobs.running():
        mine.enqueue().wait(20)
    assert (job.refresh().state, job.attempts, job.queue) == ("ready", 0, "images")
    other = JobQueue(url)
    other.task(lambda size, by: size * by, name="resize")
    with other.running():
        assert job.wait(20) == 6
    other.close()


def test_a_lone_plain_job_is_stored_exactly_as_one_of_several_is(jobs, monkeypatch):
    task, database = jobs.remote("task").using(queue="mail", priority=3), jobs.database
    database.check()
    for connection in database._writers.items:
        monkeypatch.setattr(connection, "now", lambda: 1_800_000_000.25)
    assert enqueue.is_plain(task.draft(("text",), {}))
    pair = [task.enqueue("text"), task.enqueue_many([("text",)] * 2)[0]]
    columns = database.read(Session.fetch, transfer._Column, database.dialect.columns, table="ipq_jobs")
    for column in {column.name for column in columns} - {"id", "seq"}:
        query = f"SELECT {column} AS item FROM ipq_jobs WHERE id IN :ids"
        lone, among_several = database.read(Session.column, query, ids=[job.id for job in pair])
        assert lone == among_several, column
    assert pair[0].created_at == pair[1].created_at


def test_a_job_with_any_further_option_is_not_plain(jobs):
    draft = jobs.remote("task").draft((), {})
    stored = {"id", "plan", "args", "task", "queue", "priority"}
    set_by_the_store = {"duplicate", "created_at", "state"}
    only_for_duplicates = {"is_deferred"}
    for field in set(draft.__struct_fields__) - stored - set_by_the_store - only_for_duplicates:
        assert not enqueue.is_plain(replace(draft, **{field: 1})), field
    for field in set(draft.plan.__struct_fields__) - stored:
        assert not enqueue.is_plain(replace(draft, plan=replace(draft.plan, **{field: 1}))), field


def test_an_interrupted_coroutine_that_must_not_rerun_fails_and_says_so(jobs):
    failures, started = [], threading.Event()
    jobs.hooks.add("failed", failures.append)

    @jobs.task(on_crash="fail")
    async def charge():
        started.set()
        await asyncio.Event().wait()

    job = charge.enqueue()
    with jobs.running(shutdown_timeout=0):
        assert started.wait(20)
    reach(job, "failed")
    assert [(event.id, str(event.error)) for event in failures] == [(job.id, "Interrupted: its process was stopped")]
