import pytest

from inproc_queue import Abort, JobQueue, Retention
from tests.support.waiting import reach, wait_until

DAY = 86400


def work(fails=False):
    if fails:
        raise Abort("asked to")


@pytest.fixture
def make(url):
    made = []
    yield lambda retention=None: made.append(JobQueue(url, retention=retention)) or made[-1]
    for jobs in made:
        jobs.close()


def finish(url, calls):
    """Run (task name, fails) pairs in order, with a queue that prunes none of them."""
    jobs = JobQueue(url)
    tasks = {name: jobs.task(work, name=name) for name in {name for name, _ in calls}}
    with jobs.transaction():
        batch = [tasks[name].enqueue(fails) for name, fails in calls]
    with jobs.running(threads=1):
        reach(batch[-1], "succeeded", "failed")
    jobs.close()
    return batch


def prune(jobs, *kept):
    with jobs.running(queues="none"):
        wait_until(lambda: set(jobs.find(limit=2000)) == set(kept), what=jobs.counts)


def test_by_default_finished_jobs_go_after_a_day_but_failed_and_waiting_ones_stay(make, url):
    _, failed = finish(url, [("a", False), ("a", True)])
    jobs = make()
    task = jobs.task(work, name="a")
    waiting, recent = task.enqueue(), task.enqueue()
    task.enqueue().cancel()
    jobs.database.clock_offset = DAY / 2
    recent.cancel()
    jobs.database.clock_offset = DAY + 600
    prune(jobs, failed, waiting, recent)


def test_counts_keep_the_newest_over_all_tasks(make, url):
    batch = finish(url, [("a", True)] * 3 + [("a", False), ("b", False)] * 300)
    jobs = make(Retention(count=5, failed_count=1))
    jobs.task(work)
    prune(jobs, batch[2], *batch[-5:])


def test_a_task_can_keep_its_jobs_for_more_or_less_time(make, url):
    batch = finish(url, [("audit", False), ("ping", False), ("ping", True), ("usual", False), ("usual", True)])
    jobs = make(Retention(age=DAY))
    jobs.task(work, name="audit2", aliases=["audit"], retention=Retention(age=None))
    jobs.task(work, name="ping", retention=Retention(age=0, failed_age=0))
    prune(jobs, batch[0], *batch[3:])
    jobs.database.clock_offset = 2 * DAY
    prune(jobs, batch[0], batch[4])
