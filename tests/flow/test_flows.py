import asyncio
import gc

import pytest

from inproc_queue import (
    Abort,
    Concurrency,
    ConfigError,
    Job,
    JobCancelled,
    JobFailed,
    JobNotFound,
    Retention,
    current_job,
)
from inproc_queue.store import journal
from tests.flow.driver import ids, states
from tests.support.waiting import reach, wait_until

HOUR = 3600


@pytest.fixture
def add(jobs, driver):
    """What `current_job().add` does, for a job that the driver holds."""
    return lambda job, *added: jobs.database.transact(journal.add_to_flow, [driver.held[job.id][1]], ids(*added))


def test_a_diamond_across_queues_passes_results_down(jobs, task, work):
    @jobs.task(queue="other")
    def join(label):
        return f"{label}({' '.join(job.result for job in current_job().dependencies)})"

    @jobs.task
    async def ajoin():
        return [job.result for job in await current_job().adependencies()]

    work()
    with jobs.transaction():
        top = task.enqueue("top")
        left, right = join.using(after=top).enqueue_many([("left",), ("right",)])
        bottom = ajoin.using(after=[right, left, right]).enqueue()
        assert jobs.where().count() == 0
    assert bottom.wait(20) == ["right(top)", "left(top)"]
    assert join.using(after=top.id).enqueue("late").wait(20) == "late(top)"


def test_a_flow_is_stored_whole_or_not_at_all(jobs, task):
    with pytest.raises(JobNotFound, match="missing"), jobs.transaction():
        task.using(after=[task.enqueue(), "missing"]).enqueue()
    assert jobs.where().count() == 0
    assert task.using(after=[]).enqueue().state == "ready"


@pytest.mark.parametrize(
    "end, reason",
    [
        ("fail", "ValueError: broken"),
        ("cancel", "Cancelled"),
        ("delete", "Deleted"),
        ("expire", "Expired"),
        ("crash", "died 5 times"),
    ],
)
def test_a_dependency_that_ends_badly_fails_its_dependents_until_it_is_retried(driver, task, end, reason):
    root = task.using(expires=HOUR).enqueue()
    child = task.using(after=root).enqueue()
    grandchild = task.using(after=child).enqueue()
    regardless = task.using(after=grandchild, on_failure="run").enqueue()
    if end == "fail":
        driver.fail(*driver.claim())
    elif end == "expire":
        driver.advance(HOUR)
    elif end == "crash":
        for _ in range(5):
            assert driver.claim() == ids(root)
            driver.crash()
    else:
        getattr(root, end)()
    assert states(child, grandchild, regardless) == ["failed", "failed", "ready"]
    assert root.id in child.error and reason in child.error
    assert child.id in grandchild.error
    driver.succeed(*driver.claim())
    assert not child.retry()
    assert states(child, grandchild) == ["failed", "failed"]
    if end != "delete":
        assert root.retry()
        assert (child.refresh().state, child.error) == ("blocked", None)
        for job in (root, child, grandchild):
            assert driver.claim() == ids(job)
            driver.succeed(job)
    assert driver.claim() == []


def test_a_dependent_revives_only_when_all_its_failed_dependencies_are_retried(driver, task):
    one, two = task.enqueue_many([(), ()])
    last = task.using(after=[one, two]).enqueue()
    for job in driver.claim():
        driver.fail(job)
    one.retry()
    assert two.id in last.refresh().error
    two.retry()
    driver.succeed(*driver.claim())
    assert driver.claim() == ids(last)


def test_a_dependent_still_keeps_its_time_and_its_limit(jobs, driver, task):
    limited = jobs.task(lambda: None, name="limited", concurrency=Concurrency(1, key=lambda: "k"))
    root = task.enqueue()
    delayed = task.using(after=root, delay=HOUR).enqueue()
    one, two = limited.using(after=root).enqueue_many([(), ()])
    driver.succeed(*driver.claim())
    assert driver.claim() == ids(one)
    assert states(delayed, two) == ["scheduled", "blocked"]


def test_a_lenient_job_reads_errors_and_a_deleted_dependency_keeps_its_place(jobs, task, work):
    @jobs.task
    def broken():
        raise Abort("no")

    @jobs.task
    def report():
        *_, deleted, _ = dependencies = current_job().dependencies
        with pytest.raises(JobCancelled):
            _ = deleted.result
        return [job.error or job.result for job in dependencies]

    parts = [broken.enqueue(), task.enqueue("deleted"), task.enqueue("kept")]
    last = report.using(after=parts, on_failure="run").enqueue()
    parts[1].delete()
    work()
    assert last.wait(20) == ["Abort: no", "Deleted", "kept"]


def test_deleting_a_dependency_that_succeeded_fails_nothing(driver, task):
    one, two = task.enqueue_many([(), ()])
    last = task.using(after=[one, two]).enqueue()
    driver.claim()
    driver.succeed(one)
    one.delete()
    driver.fail(two)
    two.retry()
    driver.succeed(*driver.claim())
    assert driver.claim() == ids(last)


def test_a_job_is_not_pruned_while_a_dependent_may_yet_run(jobs, driver, task):
    def left():
        driver.advance(1)
        driver.prune()
        return jobs.where().count()

    jobs.retention = Retention(age=0)
    last = task.using(after=task.enqueue()).enqueue()
    driver.succeed(*driver.claim())
    assert left() == 2
    driver.fail(*driver.claim())
    assert left() == 2
    last.retry()
    driver.succeed(*driver.claim())
    assert left() == 0
    assert jobs.database.read(lambda session: session.value("SELECT count(*) FROM ipq_edges")) == 0


def test_a_running_job_adds_jobs_that_its_dependents_wait_for(jobs, work):
    @jobs.task
    async def crawl(depth):
        if depth:
            await current_job().aadd(await crawl.aenqueue_many([(depth - 1,)] * 2))
        await asyncio.sleep(0)
        return depth

    @jobs.task
    def collect():
        return [job.result for job in current_job().dependencies]

    root = crawl.enqueue(2)
    last = collect.using(after=root).enqueue()
    work()
    assert last.wait(20) == collect.using(after=root).enqueue().wait(20) == [2, 1, 1, 0, 0, 0, 0]


def test_an_added_job_that_has_already_failed_fails_the_dependents(driver, task, add):
    root, added = task.enqueue_many([(), ()])
    last = task.using(after=root).enqueue()
    driver.claim()
    driver.fail(added)
    add(root, added)
    driver.succeed(root)
    assert added.id in last.refresh().error
    added.retry()
    driver.succeed(*driver.claim())
    assert driver.claim() == ids(last)


def test_a_dependent_that_was_cancelled_meanwhile_waits_for_added_jobs_too(driver, task, add):
    root = task.enqueue()
    last = task.using(after=root).enqueue()
    driver.claim()
    last.cancel()
    add(root, added := task.enqueue())
    driver.succeed(root)
    last.retry()
    assert driver.claim() == ids(added)


def test_an_addition_that_would_make_a_cycle_is_refused(driver, task, add):
    root, other = task.enqueue_many([(), ()])
    child = task.using(after=root).enqueue()
    grandchild = task.using(after=child).enqueue()
    driver.claim()
    add(other, grandchild)
    for job in (root, child, grandchild, other):
        with pytest.raises(ConfigError, match=r"itself|cycle"):
            add(root, job)
    driver.succeed(root)
    assert driver.claim() == ids(child)


def test_a_chain_far_deeper_than_the_stack_fails_and_revives(jobs, task):
    with jobs.transaction():
        last = root = task.enqueue()
        for _ in range(2000):
            last = task.using(after=last).enqueue()
    root.cancel()
    assert jobs.counts()["failed"] == 2000
    with pytest.raises(JobFailed, match="DependencyFailed"):
        last.wait()
    root.retry()
    assert jobs.counts()["blocked"] == 2000


def test_a_wide_fan_in_runs_once_with_every_result(jobs, task, work):
    total = jobs.task(lambda: [job.result for job in current_job().dependencies], name="total")
    last = total.using(after=task.enqueue_many([(n,) for n in range(1200)])).enqueue()
    work()
    assert reach(last, "succeeded", timeout=90).result == list(range(1200))
    assert last.attempts == 1


def test_dependencies_are_freed_after_the_execution(jobs, task, work):
    count_dependencies = jobs.task(lambda: len(current_job().dependencies), name="count")
    dependency_id = task.enqueue().id
    work()
    assert count_dependencies.using(after=dependency_id).enqueue().wait(20) == 1
    wait_until(lambda: not any(type(item) is Job and item.id == dependency_id for item in gc.get_objects()))
