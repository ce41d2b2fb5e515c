"""Unchanged `django.tasks` code on the queue."""

from datetime import UTC, datetime, timedelta
from importlib import import_module

import pytest
from asgiref.sync import async_to_sync
from django.core import checks
from django.db import transaction
from django.test import override_settings
from django.utils.safestring import mark_safe

from inproc_queue import ArgumentError, JobCancelled, ResultError
from inproc_queue.testing import isolated
from tests.frameworks.project import SHOP, needs_django_6, tasks_setting

pytestmark = needs_django_6


@pytest.fixture
def tasks(shop_queue):
    return import_module(f"{SHOP}.standard")


@pytest.fixture
def signals(shop):
    from django.tasks import signals

    heard = []
    names = {getattr(signals, f"task_{name}"): name for name in ("enqueued", "started", "finished")}

    def hear(signal, task_result, **_):
        shop.Order.objects.count()  # Receivers may use the ORM, whatever the kind of task.
        heard.append(f"{names[signal]} {task_result.status}")

    for signal in names:
        signal.connect(hear)
    yield heard
    for signal in names:
        signal.disconnect(hear)


def test_a_result_from_enqueue_to_return_value(tasks, shop_queue, signals):
    result = tasks.echo.enqueue("hi", twice=True)
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    shop_queue.run()
    result.refresh()
    assert (result.status, result.return_value, result.attempts, result.errors) == ("SUCCESSFUL", ["hi", "hi"], 1, [])
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    found = tasks.echo.get_result(result.id)
    assert (found.task, found.args, found.kwargs) == (tasks.echo, ["hi"], {"twice": True})
    assert signals == ["enqueued READY", "started RUNNING", "finished SUCCESSFUL"]


def test_an_async_task_uses_the_orm(tasks, shop, shop_queue, signals):
    result = async_to_sync(tasks.place.aenqueue)("tea")
    [job] = shop_queue.run()
    async_to_sync(result.arefresh)()
    assert (result.return_value, job.queue, job.priority, shop.Order.objects.count()) == ("tea", "mail", 5, 1)
    assert signals == ["enqueued READY", "started RUNNING", "finished SUCCESSFUL"]


def test_arguments_are_djangos_json(tasks, shop_queue):
    tasks.echo.enqueue([mark_safe("<b>"), (1, 2), b"bytes"])
    assert shop_queue.run()[0].result == ["<b>", [1, 2], "bytes"]
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(datetime.now(UTC))
    with pytest.raises(ArgumentError, match="missing a required argument: 'value'"):
        tasks.echo.enqueue()


@pytest.mark.parametrize("use_tz", [True, False])
def test_priority_and_run_after(tasks, shop_queue, use_tz):
    from django.utils import timezone

    with override_settings(USE_TZ=use_tz):
        moment = shop_queue.now + timedelta(hours=1)
        later = tasks.echo.using(run_after=moment if use_tz else timezone.make_naive(moment)).enqueue("later")
        tasks.echo.enqueue("usual")
        tasks.echo.using(priority=10).enqueue("urgent")
        assert [job.result for job in shop_queue.advance(3500)] == ["urgent", "usual"]
        assert [job.result for job in shop_queue.advance(200)] == ["later"]
        later.refresh()
        assert timezone.is_aware(later.finished_at) == use_tz


@pytest.mark.parametrize(("name", "error"), [("explode", ValueError), ("unfit", TypeError)])
def test_a_failure_is_not_retried(tasks, shop_queue, signals, name, error):
    result = getattr(tasks, name).enqueue()
    shop_queue.advance(600, check=False)
    result.refresh()
    assert (result.status, result.attempts, [e.exception_class for e in result.errors]) == ("FAILED", 1, [error])
    assert "Traceback" in result.errors[0].traceback
    assert signals[1:] == ["started RUNNING", "finished FAILED"]


def test_the_settings_add_retries_and_limits(tasks, shop_queue, signals):
    result = tasks.third_time_lucky.enqueue("ada")
    shop_queue.advance(600, check=False)
    result.refresh()
    assert (result.return_value, result.attempts, len(result.errors)) == (result.id, 3, 2)
    assert result.last_attempted_at - result.started_at > timedelta(seconds=110)
    assert signals[2::2] == ["finished READY", "finished READY", "finished SUCCESSFUL"]


def test_the_settings_add_a_schedule_in_local_time(shop, tasks):
    with isolated(shop.jobs, start=datetime(2030, 1, 1, 7, 59, tzinfo=UTC)) as queue:
        queue.advance(120)
        assert tasks.close_shop.get_result(queue.assert_enqueued(tasks.close_shop).id).status == "SUCCESSFUL"


def test_atomic_holds_the_job_and_its_signal(tasks, shop_queue, signals):
    with transaction.atomic():
        tasks.echo.enqueue("rolled back")
        transaction.set_rollback(True)
    with transaction.atomic():
        result = async_to_sync(tasks.echo.aenqueue)("kept")
        assert (shop_queue.enqueued(), signals, result.enqueued_at) == ([], [], None)
    assert ([job.id for job in shop_queue.enqueued()], signals) == ([result.id], ["enqueued READY"])
    assert result.enqueued_at


def test_a_cancelled_job_has_failed(shop, tasks):
    result = tasks.echo.enqueue(1)
    shop.jobs.get(result.id).cancel()
    result.refresh()
    assert (result.status, result.errors[0].exception_class) == ("FAILED", JobCancelled)


def test_a_result_that_is_too_large_never_reads_as_none(tasks, shop_queue):
    result = tasks.echo.enqueue("x" * 600_000, twice=True)
    shop_queue.run()
    result.refresh()
    assert (result.status, result.errors[0].exception_class) == ("FAILED", ResultError)


def test_results_that_are_not_there(shop, tasks):
    from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch

    for job_id in ("nothing", "../\0", 7, shop.count_orders.enqueue().id):
        with pytest.raises(TaskResultDoesNotExist):
            tasks.echo.get_result(job_id)
    with pytest.raises(TaskResultMismatch):
        tasks.echo.get_result(tasks.explode.enqueue().id)


def test_a_django_task_gains_the_queues_other_options(tasks, shop_queue):
    from inproc_queue.integrations.django import queue_task

    once = queue_task(tasks.place).using(dedupe="tea")
    assert once.enqueue("tea") == once.enqueue("tea")
    shop_queue.run()
    assert tasks.place.get_result(shop_queue.assert_enqueued(tasks.place, item="tea").id).return_value == "tea"


@pytest.mark.parametrize(
    ("path", "message"), [(f"{SHOP}.standard.ecko", "cannot be imported"), (f"{SHOP}.models.Order", "is not a task")]
)
def test_check_names_a_wrong_task(tasks, path, message):
    with override_settings(TASKS=tasks_setting(tasks={path: {"retries": 1}})):
        [problem] = checks.run_checks(databases=[])
    assert path in problem.msg
    assert message in problem.msg


@pytest.mark.parametrize("name", ["return_coroutine", "require_loop", "run_in_decorator"])
def test_async_task_under_synchronous_decorator(shop, shop_queue, signals, name):
    task = getattr(import_module(f"{SHOP}.decorated"), name)
    # The first job is called on a thread; later ones may be called on the event loop.
    for item, expected_status in [("tea", "SUCCESSFUL"), ("", "FAILED"), ("milk", "SUCCESSFUL")]:
        signals.clear()
        result = task.enqueue(item)
        shop_queue.run(check=False)
        result.refresh()
        assert signals == ["enqueued READY", "started RUNNING", f"finished {expected_status}"]
        assert result.status == expected_status
        if item:
            assert result.return_value == item
        else:
            assert result.errors[0].exception_class is ValueError
    assert shop.Order.objects.count() == 2
