"""On PostgreSQL the app's transaction locks nothing, so the world may change before it commits."""

import pytest

from inproc_queue import Concurrency, Dedupe
from tests.postgres.app import Mark, hold
from tests.support.waiting import reach, wait_until
from tests.transactional.connections import lend

LATEST = Dedupe("key", keep_latest=True)


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture
def lent(url):
    with lend("postgres plain sync", url) as lent:
        yield lent


def test_an_open_transaction_holds_up_no_worker_and_no_other_enqueue(app, lent, tmp_path):
    mark = Mark(tmp_path / "mark")
    with app.jobs.running():
        running = app.hold.using(dedupe=LATEST).enqueue(mark.path)
        wait_until(lambda: mark.pids)
        app.jobs.pause("later")
        waiting = app.echo.using(dedupe=LATEST, queue="later").enqueue("old")

        follow_up = lent.enqueue(app.hold, mark.path, dedupe=LATEST)
        assert lent.enqueue(app.echo, "new", dedupe=LATEST) == waiting
        dependent = lent.enqueue(app.dependencies, after=[running, waiting])
        limited = lent.enqueue(app.alone, "key", str(tmp_path))

        mark.release()
        app.jobs.resume("later")
        assert [running.wait(20), waiting.wait(20)] == [1, "old"]
        app.alone.using(delay=0.01, dedupe="other").enqueue("key", str(tmp_path)).wait(20)
        reach(app.hold.enqueue(mark.path, fail=True), "failed")

        lent.commit()
        assert [job.wait(20) for job in (follow_up, dependent, limited)] == [1, [1, "old"], None]
        # The job that was to take the new arguments had run by then, so they got a job of their own.
        wait_until(lambda: "new" in [job.result for job in app.jobs.find(task=app.echo, state="succeeded")])


def test_of_two_transactions_that_take_one_key_one_job_runs(app, lent, url):
    with lend("postgres plain sync", url) as rival:
        first, second = lent.enqueue(app.echo, 1, dedupe="key"), rival.enqueue(app.echo, 2, dedupe="key")
        dependent = rival.enqueue(app.dependencies, after=second)
        lent.commit()
        rival.commit()
    with app.jobs.running():
        assert dependent.wait(20) == [1]
    assert (second.refresh().state, second.error) == ("cancelled", f"Duplicate of job {first.id}")


def test_new_arguments_count_only_if_committed_and_the_newest_win(app, lent):
    job = app.echo.using(dedupe=LATEST).enqueue(1)
    lent.enqueue(app.echo, 2, dedupe=LATEST)
    lent.commit()
    assert app.echo.using(dedupe=LATEST).enqueue(3) == job
    lent.enqueue(app.echo, 4, dedupe=LATEST)
    lent.rollback()
    with app.jobs.running():
        assert job.wait(20) == 3
    assert app.jobs.find() == [job]


@pytest.mark.parametrize("fate", ["cancel", "delete"])
def test_a_dependency_that_is_lost_before_the_commit_fails_its_dependents(app, lent, fate):
    parent = app.echo.enqueue()
    child = lent.enqueue(app.echo, after=parent)
    grandchild = lent.enqueue(app.echo, after=child)
    lenient = lent.enqueue(app.echo, "anyway", after=parent, on_failure="run")
    getattr(parent, fate)()
    lent.commit()
    with app.jobs.running():
        assert reach(child, "failed").error.startswith(f"DependencyFailed: job {parent.id}")
        assert child.id in reach(grandchild, "failed").error
        assert lenient.wait(20) == "anyway"


def test_a_job_can_be_managed_before_any_worker_has_seen_it(app, lent):
    parent = app.echo.using(delay=3600).enqueue("parent")
    cancelled, deleted = lent.enqueue_many(app.dependencies, [(), ()], after=parent)
    changed = lent.enqueue(app.echo, "changed", dedupe="key", delay=3600)
    lent.commit()
    dependent = app.dependencies.using(after=changed).enqueue()
    assert cancelled.cancel() and deleted.delete() and changed.set_priority(7) and changed.run_now()
    with app.jobs.running():
        assert dependent.wait(20) == ["changed"]
        assert (changed.refresh().priority, app.jobs.get(deleted.id)) == (7, None)
        assert cancelled.retry() and cancelled.state == "blocked"
        parent.run_now()
        assert cancelled.wait(20) == ["parent"]


def test_a_limit_that_discards_counts_at_the_commit(app, lent):
    task = app.jobs.task(lambda: None, name="sparing", concurrency=Concurrency(2, excess="discard"))
    lent.enqueue_many(task, [()] * 150, delay=3600)
    lent.commit()
    with app.jobs.running():
        wait_until(lambda: app.jobs.counts()["blocked"] == 0)
    assert (app.jobs.counts()["scheduled"], app.jobs.counts()["cancelled"]) == (2, 148)


def test_whatever_waits_for_a_duplicate_waits_for_the_job_that_took_its_place(app, lent, url):
    with lend("postgres plain sync", url) as rival:
        first = lent.enqueue(app.echo, 1, dedupe="key", delay=3600)
        second = rival.enqueue(app.echo, 2, dedupe="key")
        lent.commit()
        rival.commit()
    early = app.dependencies.using(after=second).enqueue()
    with app.jobs.running():
        reach(second, "cancelled")
        late = app.dependencies.using(after=second).enqueue()
        in_transaction = lent.enqueue(app.dependencies, after=second)
        lent.commit()
        assert [early.refresh().state, late.refresh().state] == ["blocked", "blocked"]
        first.run_now()
        assert [job.wait(20) for job in (early, late, in_transaction)] == [[1], [1], [1]]
        assert app.dependencies.using(after=second).enqueue().wait(20) == [1]


def test_a_job_that_is_retried_before_any_worker_has_seen_it_still_waits(app, lent):
    parent = app.echo.using(delay=3600).enqueue("parent")
    child = lent.enqueue(app.dependencies, after=parent)
    lent.commit()
    assert child.cancel() and child.retry() and child.state == "blocked"
    parent.run_now()
    with app.jobs.running():
        assert child.wait(20) == ["parent"]


@pytest.mark.parametrize("fate", ["cancelled", "duplicate", "orphaned"])
def test_a_job_that_ended_on_arrival_keeps_its_limit_and_dependencies_for_a_retry(app, lent, tmp_path, fate):
    task = app.jobs.task(hold, name="keyed", concurrency=Concurrency(1, key=lambda **_: "key"))
    mark, other = Mark(tmp_path / "mark"), Mark(tmp_path / "other")
    parent, spare = app.echo.using(delay=3600).enqueue_many([(), ()])
    job = lent.enqueue(task, other.path, dedupe="key", after=[parent, spare] if fate == "orphaned" else parent)
    spare.delete()
    rival = task.using(dedupe="key", delay=3600).enqueue(other.path)
    lent.commit()
    if fate == "cancelled":
        job.cancel()
    other.release()
    with app.jobs.running():
        task.enqueue(mark.path)
        wait_until(lambda: mark.pids)
        reach(job, "cancelled", "failed")
        assert rival.cancel() and job.retry() and job.state == "blocked"
        parent.run_now()
        parent.wait(20)
        wait_until(lambda: job.refresh().state != "ready")
        assert job.state == "blocked"
        mark.release()
        assert job.wait(20) == 1
