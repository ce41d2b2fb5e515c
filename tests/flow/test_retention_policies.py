"""A job's retention does not depend on which program's dispatcher prunes it."""

from contextlib import ExitStack, closing

import pytest

from inproc_queue import JobQueue, Retention
from tests.flow.driver import Driver
from tests.support.waiting import wait_until

DAY = 86400
UNLIMITED = Retention(age=None, count=None)


@pytest.fixture
def create_queue(url):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(JobQueue(url, **options)))


def run_audit_job(queue, **options):
    task = queue.task(lambda: None, name="audit", **options)
    with queue.running():
        (job := task.enqueue()).wait(20)
    return job


def prune_after(queue, seconds):
    queue.database.clock_offset = seconds
    Driver(queue).prune()


@pytest.mark.parametrize("scope", ["task", "queue"])
@pytest.mark.parametrize("declaration", ["none", "remote", "task"])
def test_program_with_default_options_keeps_jobs_with_unlimited_retention(create_queue, scope, declaration):
    if scope == "task":
        job = run_audit_job(create_queue(), retention=UNLIMITED)
    else:
        job = run_audit_job(create_queue(retention=UNLIMITED))
    second = create_queue()
    if declaration == "remote":
        second.remote("audit")
    elif declaration == "task":
        second.task(lambda: None, name="audit")
    prune_after(second, 1000 * DAY)
    assert second.get(job.id) == job


def test_short_retention_of_another_program_does_not_replace_an_explicit_one(create_queue):
    job = run_audit_job(create_queue(retention=Retention(age=DAY)))
    second = create_queue(retention=Retention(age=0.001, count=0))
    second.remote("audit")
    task = second.task(lambda: None, name="ping")
    with second.outcomes(timeout=20) as outcomes, second.running():
        own_job = task.enqueue()
        assert next(iter(outcomes)).job == own_job.id
        wait_until(lambda: second.get(own_job.id) is None)
    assert second.get(job.id) == job


def test_jobs_of_a_removed_task_are_pruned_by_its_last_policy(create_queue):
    job = run_audit_job(create_queue(), retention=Retention(age=7 * DAY))
    second = create_queue()
    prune_after(second, 6 * DAY)
    assert second.get(job.id) == job
    prune_after(second, 8 * DAY)
    assert second.get(job.id) is None


def test_explicit_retention_replaces_the_stored_policy(create_queue):
    job = run_audit_job(create_queue(), retention=UNLIMITED)
    second = create_queue(retention=Retention())
    second.task(lambda: None, name="audit")
    prune_after(second, 2 * DAY)
    assert second.get(job.id) is None


def test_removing_a_short_retention_restores_the_default(create_queue):
    job = run_audit_job(create_queue(), retention=Retention(age=600))
    second = create_queue()
    second.task(lambda: None, name="audit")
    prune_after(second, 3600)
    assert second.get(job.id) == job


def test_count_limit_keeps_the_newest_job_after_the_clock_steps_back(create_queue):
    queue = create_queue(retention=Retention(count=2))
    task, driver = queue.task(lambda: None, name="audit"), Driver(queue)
    queue.database.clock_offset = DAY
    task.enqueue_many([()] * 2)
    driver.succeed(*driver.claim())
    queue.database.clock_offset = 0
    newest_job = task.enqueue()
    driver.succeed(*driver.claim())
    driver.prune()
    assert queue.get(newest_job.id) == newest_job


def test_program_that_only_enqueues_a_task_can_extend_its_default_retention(create_queue):
    first, second = create_queue(), create_queue(retention=UNLIMITED)
    job = run_audit_job(first)
    second.remote("audit")
    for queue in (second, first):
        prune_after(queue, 1000 * DAY)
    assert first.get(job.id) == job
