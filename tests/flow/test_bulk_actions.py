"""An action that proceeds in batches has the same effect as one transaction would."""

import pytest

from inproc_queue import Concurrency, Dedupe, selection
from inproc_queue.manage import actions
from inproc_queue.manage.console import Console
from inproc_queue.store import flows
from tests.flow.driver import ids, states


@pytest.fixture(params=["library", "admin"])
def apply_action(request, jobs, monkeypatch):
    """Applies an action in batches of three, and calls `between` after each."""
    monkeypatch.setattr(selection, "BATCH", 3)
    monkeypatch.setattr(actions, "BATCH", 3)

    def apply_action(name, between=lambda: None, **job_filter):
        if request.param == "library":
            return getattr(jobs.where(**job_filter), name)(lambda _: between())
        bulk = actions.Bulk(all=True, **job_filter)
        return actions.on_all(Console(jobs), actions.named(name), bulk, progress=lambda _: between()).changed

    return apply_action


def enqueue_chain(task, length, on_failure, head_delay=3600):
    chain = [task.using(delay=head_delay).enqueue()]
    while len(chain) < length:
        chain.append(task.using(after=chain[-1], on_failure=on_failure).enqueue())
    return chain


@pytest.mark.parametrize("action", ["cancel", "delete"])
@pytest.mark.parametrize("on_failure", ["run", "fail"])
def test_no_selected_job_of_a_chain_starts_or_fails(jobs, task, driver, apply_action, action, on_failure):
    enqueue_chain(task, 10, on_failure)
    assert apply_action(action, driver.claim) == 10
    assert driver.held == {}
    assert [job.state for job in jobs.find()] == ["cancelled"] * 10 * (action == "cancel")


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_dependent_that_is_older_than_its_dependency_does_not_start(jobs, task, driver, apply_action, action):
    parent = task.using(queue="other").enqueue()
    task.using(after=parent, on_failure="run").enqueue()
    driver.claim()
    task.using(delay=3600).enqueue_many([()] * 5)
    jobs.database.transact(flows.extend, parent.id, ids(task.using(delay=3600).enqueue()))
    driver.succeed(parent)
    assert apply_action(action, driver.claim, queue="default") == 7
    assert driver.held == {}


def test_unselected_dependent_is_released(task, driver, apply_action):
    dependent = task.using(after=enqueue_chain(task, 7, "run"), on_failure="run", queue="other").enqueue()
    assert apply_action("cancel", queue="default") == 7
    assert driver.claim() == ids(dependent)


def test_job_that_the_action_makes_ready_is_not_selected(jobs, apply_action):
    limited = jobs.task(lambda key: None, name="limited", concurrency=Concurrency(1, key=lambda key: key))
    limited.enqueue_many([(key,) for key in range(7)] * 2)
    assert apply_action("cancel", state="ready") == 7
    assert jobs.counts()["ready"] == 7


def test_jobs_enqueued_during_a_deletion_are_kept(jobs, task, apply_action):
    for job in task.enqueue_many([()] * 20)[5:15]:
        job.delete()
    later_jobs = []
    assert apply_action("delete", lambda: later_jobs.append(task.enqueue())) == 10
    assert jobs.find() == later_jobs[::-1]


@pytest.mark.parametrize("on_failure", ["run", "fail"])
def test_retried_chain_runs_in_order(jobs, task, driver, apply_action, on_failure):
    chain = enqueue_chain(task, 10, on_failure)
    jobs.where().cancel()
    assert apply_action("retry", driver.claim, state="cancelled") == 10
    assert states(*chain) == ["running"] + ["blocked"] * 9


def test_retry_counts_the_selected_dependents_that_it_resets(jobs, task, driver, apply_action):
    chain = enqueue_chain(task, 10, "fail", head_delay=0)
    driver.fail(*driver.claim())
    assert apply_action("retry", state="failed") == 10
    assert states(*chain) == ["ready"] + ["blocked"] * 9


def test_retry_selects_the_newest_job_of_a_dedupe_key(task, driver, apply_action):
    versions = []
    for version in range(8):
        versions.append(task.using(dedupe=Dedupe("key", keep_latest=True)).enqueue(version))
        driver.fail(*driver.claim())
    assert apply_action("retry", state="failed") == 1
    assert driver.claim() == ids(versions[-1])


def test_rejected_retry_changes_nothing(jobs, task):
    dependency, dependent = enqueue_chain(task, 2, "fail")
    assert dependent.cancel() and dependency.cancel()
    expected_row = dependent.refresh().row
    assert not dependent.retry()
    assert dependent.row == expected_row


def test_jobs_enqueued_before_the_clock_stepped_back_are_selected(jobs, task, apply_action):
    jobs.database.clock_offset = 3600
    task.enqueue_many([()] * 10)
    jobs.database.clock_offset = 0
    assert apply_action("delete") == 10


def test_jobs_enqueued_while_a_queue_is_emptied_are_kept(jobs, task, monkeypatch):
    monkeypatch.setattr(actions, "BATCH", 3)
    enqueue_chain(task, 7, "run")
    task.enqueue_many([()] * 4)
    later_jobs = []
    done = actions.empty_queue(Console(jobs), "default", None, progress=lambda _: later_jobs.append(task.enqueue()))
    assert done == actions.Done(11)
    assert jobs.find() == later_jobs[::-1]


def test_retry_counts_a_dependent_whose_dependencies_span_batches(jobs, task, driver, apply_action):
    dependent = task.using(after=task.enqueue_many([()] * 8)).enqueue()
    for job_id in driver.claim():
        driver.fail(job_id)
    assert apply_action("retry", state="failed") == 9
    assert states(dependent) == ["blocked"]
