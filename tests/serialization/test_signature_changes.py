"""Stored values bind by the names that they had at enqueue, or the job fails; `find_incompatible_jobs` reports it."""

import functools
import inspect
from contextlib import closing
from datetime import date

import pytest

from inproc_queue import ArgumentError, JobFailed, JobQueue
from inproc_queue.manage import compatibility
from inproc_queue.manage.compatibility import find_incompatible_jobs
from inproc_queue.signature import Signature
from tests.serialization.support import SIZE_LIMIT


def call_after_deploy(old_function, new_function, *args, **kwargs):
    text = Signature("task", old_function).encode(args, kwargs, SIZE_LIMIT)
    new_args, new_kwargs = Signature("task", new_function).decode(text)
    return new_function(*new_args, **new_kwargs)


@pytest.fixture
def deployed_jobs(url):
    with closing(JobQueue(url)) as queue:
        yield queue


@pytest.mark.parametrize(
    ("new_function", "expected"),
    [
        (lambda a, x=0, b=0: (a, x, b), (1, 0, 2)),
        (lambda x=0, a=0, b=0, /: (x, a, b), (0, 1, 2)),
        (lambda b, a: (b, a), (2, 1)),
        (lambda *, b, a: (b, a), (2, 1)),
        (lambda a, b, x=0: (a, b, x), (1, 2, 0)),
        (lambda b, **options: (b, options), (2, {"a": 1})),
    ],
    ids=["inserted", "positional-only", "reordered", "keyword-only", "appended", "**kwargs"],
)
def test_values_follow_their_names(new_function, expected):
    assert call_after_deploy(lambda a, b: None, new_function, 1, 2) == expected
    assert call_after_deploy(lambda a, b: None, new_function, 1, b=2) == expected


def test_variadic_values_stay_variadic():
    assert call_after_deploy(lambda a, *ids: 0, lambda a, x=0, *keys: (a, x, keys), 1, 2, 3) == (1, 0, (2, 3))
    assert call_after_deploy(lambda *ids: 0, lambda x=0, *ids: (x, ids), 1) == (0, (1,))
    with pytest.raises(ValueError, match=r"values for \*args"):
        call_after_deploy(lambda a, *ids: 0, lambda a, x=0: 0, 1, 2)


def test_moved_value_is_decoded_by_its_own_annotation():
    def old_function(day: date, count: int): ...

    def new_function(count: int, note: str = "", day: date | None = None):
        return count, note, day

    signature = Signature("task", new_function)
    signature.decode(signature.encode([1, "a"], {}, SIZE_LIMIT))  # Prepares the decoder for two scalars.
    swapped_text = Signature("task", lambda note, count: 0).encode(["a", 1], {}, SIZE_LIMIT)
    assert signature.decode(swapped_text) == ([1, "a"], {})
    assert call_after_deploy(old_function, new_function, date(2030, 1, 2), 3) == (3, "", date(2030, 1, 2))


@pytest.mark.parametrize(
    ("new_function", "message"),
    [
        (lambda a, renamed: 0, "no parameter 'b'"),
        (lambda b, x=0: 0, "no parameter 'a'"),
        (lambda a, x, b: 0, "no value for 'x'"),
    ],
)
def test_value_that_cannot_be_bound_is_an_error(new_function, message):
    with pytest.raises(ValueError, match=message):
        call_after_deploy(lambda a, b: None, new_function, 1, 2)


def test_parameter_appended_by_a_newer_release_raises_in_the_call_so_that_it_is_retried():
    for old_function in (lambda a: 0, lambda a, *rest: 0):
        with pytest.raises(TypeError, match="'b'"):
            call_after_deploy(lambda a, b: None, old_function, 1, 2)


def test_arguments_without_names_bind_by_position():
    assert Signature("task", lambda x, y: 0).decode("[[1,2],{}]") == ([1, 2], {})
    assert call_after_deploy(lambda *args, **kwargs: 0, lambda x, y: (x, y), 1, 2) == (1, 2)


def test_batch_item_has_no_name():
    batch_signature = Signature("task", lambda rows: 0, per_item=True)
    for per_item in (True, False):
        text = Signature("task", lambda items: 0, per_item=per_item).encode([1], {}, SIZE_LIMIT)
        assert batch_signature.decode(text) == ([1], {})
    with pytest.raises(ValueError, match="signature has changed"):
        batch_signature.decode(Signature("task", lambda rows, flag: 0).encode([1, 2], {}, SIZE_LIMIT))


def test_jobs_and_schedules_survive_a_deploy(jobs, deployed_jobs):
    update = jobs.task(lambda email, is_new=False: None, name="update")
    job = update.enqueue("kim", True)
    renamed_job = jobs.task(lambda user: None, name="notify").enqueue(7)
    jobs.schedules.set("hourly", update, every=3600, args=["ada", True])
    deployed_jobs.task(lambda email, site=None, is_new=False: [email, site, is_new], name="update")
    deployed_jobs.task(lambda user_id: None, name="notify")
    with deployed_jobs.running():
        assert job.wait(20) == ["kim", None, True]
        assert deployed_jobs.schedules.run_now("hourly").wait(20) == ["ada", None, True]
        with pytest.raises(JobFailed, match="no parameter 'user'"):
            renamed_job.wait(20)
    assert (job.args, job.kwargs, renamed_job.attempts) == (["kim", True], {}, 1)
    [line] = find_incompatible_jobs(deployed_jobs)
    assert line.startswith("notify cannot be called with the stored arguments of 1 job;") and renamed_job.id in line


def test_incompatible_jobs_are_reported_per_task(jobs, deployed_jobs, monkeypatch):
    monkeypatch.setattr(compatibility, "JOB_BATCH_SIZE", 2)
    monkeypatch.setattr(compatibility, "SCHEDULE_BATCH_SIZE", 1)
    tasks = {name: jobs.task(lambda text: None, name=name) for name in ("old", "typed", "unchanged", "unknown")}
    job_ids = {name: task.enqueue("hunter2").id for name, task in tasks.items()}
    tasks["old"].using(delay=60).enqueue("x" * 10_000)
    tasks["old"].enqueue("cancelled").cancel()
    for name, task in tasks.items():
        jobs.schedules.set(name, task, every=3600, args=["hunter2"])
    assert find_incompatible_jobs(jobs) == []

    def typed(text: date): ...

    deployed_jobs.task(lambda text, *, site: None, name="new", aliases=["old"])
    deployed_jobs.task(typed, name="typed")
    deployed_jobs.task(lambda site=None, text="": None, name="unchanged")
    first, second = find_incompatible_jobs(deployed_jobs)
    assert first.startswith("new cannot be called with the stored arguments of 2 jobs and 1 schedule;")
    assert job_ids["old"] in first and "'site'" in first
    assert job_ids["typed"] in second and "argument 'text' does not fit" in second and "hunter2" not in second


def test_error_for_an_injecting_decorator_names_a_remedy_that_works(sqlite_url):
    def query(session: dict, user_id: int, limit: int = 0):
        return session["name"], user_id

    @functools.wraps(query)
    def wrapper(*args, **kwargs):
        return query({"name": "db"}, *args, **kwargs)

    with closing(JobQueue(sqlite_url)) as jobs:
        task = jobs.task(wrapper, name="before")
        for args in ([7], [7, 1]):
            with pytest.raises(ArgumentError, match="__signature__"):
                task.enqueue(*args)
        signature = inspect.signature(query)
        wrapper.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        with jobs.running():
            assert jobs.task(wrapper, name="after").enqueue(7).wait(20) == ("db", 7)
