import asyncio
import logging
from datetime import UTC, datetime, timedelta

from inproc_queue import Retention, current_job
from inproc_queue.store.records import BATCH
from tests.flow.driver import ids, states

HOUR = 3600


def test_a_paused_queue_starts_nothing_until_it_is_resumed(jobs, task, work):
    jobs.pause("mail")
    work()
    held = task.using(queue="mail").enqueue()
    task.enqueue().wait(20)
    assert states(held) == ["ready"]
    jobs.resume("mail")
    held.wait(20)


def test_lifo_and_priority(driver, task):
    first, second = task.enqueue_many([(), ()])
    older, newer = (task.using(lifo=True).enqueue() for _ in range(2))
    assert second.set_priority(1)
    assert driver.claim() == ids(second, newer, older, first)
    assert not first.set_priority(1)


def test_changing_a_jobs_time(jobs, driver, task):
    job = task.enqueue()
    assert not job.run_now()
    assert job.reschedule(delay=HOUR) and job.state == "scheduled"
    assert job.reschedule(run_at=datetime.now(UTC) + timedelta(hours=3))
    driver.advance(2 * HOUR)
    assert driver.claim() == []
    assert job.run_now() and job.state == "ready"
    driver.fail(*driver.claim(), retry_in=HOUR)
    assert jobs.where(state="scheduled").run_now() == 1
    assert driver.claim() == ids(job)
    assert not job.reschedule(delay=HOUR)


def test_run_now_does_not_pass_a_dependency(task):
    job = task.using(after=task.enqueue(), delay=HOUR).enqueue()
    assert job.run_now() and job.state == "blocked"


def test_a_filtered_set_is_changed_in_bounded_batches(jobs, task):
    many = 2 * BATCH + 1
    task.using(queue="mail").enqueue_many([()] * many)
    spared = [task.enqueue(), jobs.remote("other").using(queue="mail").enqueue()]
    chosen = {"task": task, "queue": "mail"}
    batches = []
    assert jobs.where(**chosen).cancel(batches.append) == many
    assert batches == [BATCH, BATCH, 1]
    assert jobs.where(**chosen).cancel() == 0
    assert asyncio.run(jobs.where(state="cancelled").aretry()) == many
    assert jobs.where(state="ready", **chosen).delete(lambda _: task.using(queue="mail").enqueue()) == many
    assert jobs.where(**chosen).count() == 3
    assert states(*spared) == ["ready", "ready"]


def test_deleting_a_job_leaves_nothing_of_it(jobs, task, work):
    @jobs.task
    def busy(large):
        logging.getLogger(__name__).warning("line")
        current_job().add(task.enqueue())
        current_job().step("step", list)

    job = busy.using(after=task.enqueue()).enqueue("x" * 50_000)
    work()
    job.wait(20)
    assert job.delete() and jobs.get(job.id) is None
    for table in ("payloads", "steps", "logs", "additions", "edges"):
        assert jobs.database.read(lambda session, sql: session.value(sql), f"SELECT count(*) FROM ipq_{table}") == 0


def test_retention_by_age_and_count_for_each_task(jobs, driver, task):
    few = jobs.task(lambda: None, name="few", retention=Retention(count=2, age=None, failed_age=HOUR))
    made = few.enqueue_many([()] * 5) + task.enqueue_many([()] * 2)
    driver.claim()
    for job in made:
        driver.fail(job) if job in (made[0], made[-1]) else driver.succeed(job)
        driver.advance(1)
    for wait, kept in [(0, [0, 3, 4, 5, 6]), (HOUR, [3, 4, 5, 6]), (24 * HOUR, [3, 4, 6])]:
        driver.advance(wait)
        driver.prune()
        assert set(jobs.find()) == {made[n] for n in kept}
