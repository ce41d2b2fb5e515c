"""A rejected or deduplicated enqueue has exactly the effect that its caller sees."""

import asyncio

import pytest

from inproc_queue import Concurrency, Dedupe, JobNotFound, current_job
from tests.flow.driver import ids

REPLACING_MODES = pytest.mark.parametrize("mode", [{"keep_latest": True}, {"debounce": 0.001}], ids=str)


def commit_as_one_group(jobs, *coroutines):
    """Run concurrent enqueues so that they share one group commit, and return their results or errors."""

    async def gather_enqueues():
        committer = jobs.storage.committer()
        with committer._writing:
            tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
            while len(committer._entries) < len(tasks):
                await asyncio.sleep(0)
        return await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(gather_enqueues())


@REPLACING_MODES
@pytest.mark.parametrize("is_rejected_first", [False, True])
def test_rejected_transaction_does_not_change_another_callers_job(jobs, task, mode, is_rejected_first):
    deduplicated = task.using(dedupe=Dedupe("key", **mode))

    async def enqueue_with_missing_dependency():
        async with jobs.transaction():
            await deduplicated.aenqueue("rejected")
            await task.using(after="0" * 32).aenqueue()

    coroutines = [deduplicated.aenqueue("accepted"), enqueue_with_missing_dependency()]
    order = -1 if is_rejected_first else 1
    job, error = commit_as_one_group(jobs, *coroutines[::order])[::order]
    assert isinstance(error, JobNotFound)
    assert job.args == job.refresh().args == ["accepted"]
    assert jobs.find() == [job]


def test_rejected_transaction_leaves_no_dependency_on_its_jobs(jobs, task, driver):
    deduplicated = task.using(dedupe=Dedupe("key", keep_latest=True))
    running = deduplicated.enqueue()
    driver.claim()
    follow_up, error = commit_as_one_group(jobs, deduplicated.aenqueue(1), task.using(after="0" * 32).aenqueue())
    assert isinstance(error, JobNotFound)
    driver.succeed(running)
    assert driver.claim() == ids(follow_up)


@REPLACING_MODES
@pytest.mark.parametrize("paused_queue", ["first", "second"])
@pytest.mark.parametrize("is_one_transaction", [False, True])
def test_duplicate_for_another_queue_keeps_the_jobs_queue(jobs, driver, mode, paused_queue, is_one_transaction):
    @jobs.task(concurrency=Concurrency(1, key=lambda account, **_: account))
    def synchronize(account, version): ...

    def enqueue_both():
        rule = Dedupe("key", **mode)
        return [synchronize.using(queue=name, dedupe=rule).enqueue("a", name) for name in ("first", "second")]

    jobs.pause(paused_queue)
    if is_one_transaction:
        with jobs.transaction():
            original, duplicate = enqueue_both()
    else:
        original, duplicate = enqueue_both()
    assert (duplicate.id, duplicate.queue) == (original.id, "first")
    other = synchronize.using(queue="second").enqueue("a", "other")
    driver.advance(1)
    assert driver.claim() == ids(other if paused_queue == "first" else original)
    assert original.refresh().args == ["a", "second"]


@pytest.mark.parametrize("rule", ["key", Dedupe("key", throttle=60)], ids=["unfinished", "throttle"])
@pytest.mark.parametrize("argument", ["short", "long" * 1000], ids=["short", "long"])
def test_duplicate_describes_the_existing_job(task, rule, argument):
    original = task.using(dedupe=rule, queue="mail", priority=3).enqueue(argument)
    duplicate = task.using(dedupe=rule).enqueue("ignored")
    assert (duplicate.id, duplicate.queue, duplicate.priority, duplicate.args) == (original.id, "mail", 3, [argument])


@pytest.mark.parametrize("rule", ["key", Dedupe("key", throttle=60), Dedupe("key", keep_latest=True)], ids=str)
@pytest.mark.parametrize("is_original_stored", [False, True])
def test_id_read_inside_a_transaction_resolves_to_the_existing_job(jobs, task, driver, rule, is_original_stored):
    deduplicated = task.using(dedupe=rule)
    original = deduplicated.enqueue() if is_original_stored else None
    with jobs.transaction():
        original = original or deduplicated.enqueue()
        early_id = deduplicated.enqueue().id
        first_dependent = task.using(after=early_id).enqueue()
    second_dependent = task.using(after=early_id).enqueue()
    assert jobs.get(early_id) == original
    assert driver.claim() == ids(original)
    driver.succeed(original)
    assert driver.claim() == ids(first_dependent, second_dependent)
    assert original.delete()
    assert jobs.get(early_id) is None
    assert jobs.database.read(lambda session: session.value("SELECT count(*) FROM ipq_job_aliases")) == 0


def test_id_read_inside_a_transaction_can_be_added_to_a_flow(jobs, task, work):
    @jobs.task
    def split():
        with jobs.transaction():
            early_ids = [task.using(dedupe="key").enqueue(7).id for _ in range(2)]
        current_job().add(early_ids)

    @jobs.task
    def collect():
        return [job.result for job in current_job().dependencies]

    job = collect.using(after=split.enqueue()).enqueue()
    work()
    assert job.wait(20) == [None, 7]


@pytest.mark.parametrize("is_same_task", [False, True])
@pytest.mark.parametrize("is_limit_reached", [False, True])
def test_lifo_job_runs_first_under_a_keyed_limit(jobs, driver, is_same_task, is_limit_reached):
    limit = Concurrency(1, key=lambda account: account, group="account")
    first_task = jobs.task(lambda account: None, name="first", concurrency=limit)
    second_task = first_task if is_same_task else jobs.task(lambda account: None, name="second", concurrency=limit)
    fifo_jobs = [first_task.enqueue("a") for _ in range(3)]
    if is_limit_reached:
        running = fifo_jobs.pop(0)
        assert driver.claim() == ids(running)
    lifo_jobs = [second_task.using(lifo=True).enqueue("a") for _ in range(2)]
    if is_limit_reached:
        assert driver.claim() == []
        driver.succeed(running)
    for expected in [*reversed(lifo_jobs), *fifo_jobs]:
        assert driver.claim() == ids(expected)
        driver.succeed(expected)
