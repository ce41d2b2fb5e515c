from concurrent.futures import ThreadPoolExecutor

import pytest

from inproc_queue import Concurrency, ConfigError, Dedupe, JobNotFound, Retention
from inproc_queue.store.durable_enqueue import store_jobs
from tests.flow.driver import ids, states

HOUR = 3600
MODES = {
    "unfinished": Dedupe("k"),
    "throttle": Dedupe("k", throttle=100 * HOUR),
    "debounce": Dedupe("k", debounce=HOUR),
    "keep_latest": Dedupe("k", keep_latest=True),
}


def bring(driver, job, to):
    if to in ("cancelled", "deleted"):
        return job.cancel() if to == "cancelled" else job.delete()
    driver.advance(HOUR)
    if to != "waiting":
        assert driver.claim() == ids(job)
    {
        "retrying": lambda: driver.fail(job, retry_in=HOUR),
        "crashed": driver.crash,
        "handed back": lambda: driver.hand_back(job),
        "succeeded": lambda: driver.succeed(job),
        "failed": lambda: driver.fail(job),
    }.get(to, bool)()


@pytest.mark.parametrize(
    "situation, outcomes",
    [
        ("waiting", "same same replaced replaced"),
        ("handed back", "same same replaced replaced"),
        ("running", "same same new follows"),
        ("retrying", "same same new follows"),
        ("crashed", "same same new follows"),
        ("succeeded", "new same new new"),
        ("failed", "new same new new"),
        ("cancelled", "new new new new"),
        ("deleted", "new new new new"),
    ],
)
def test_what_a_second_enqueue_does(jobs, driver, task, situation, outcomes):
    for (mode, dedupe), expected in zip(MODES.items(), outcomes.split(), strict=True):
        driver.crash()
        jobs.where().delete()
        first = task.using(dedupe=dedupe).enqueue(1)
        bring(driver, first, situation)
        second = task.using(dedupe=dedupe).enqueue(2).refresh()
        if second == first:
            assert ("same" if second.args == [1] else "replaced") == expected, mode
        else:
            assert ("follows" if second.state == "blocked" else "new") == expected, mode


@pytest.mark.parametrize("mode", MODES)
def test_racing_and_batched_enqueues_make_one_job(jobs, task, mode):
    deduped = task.using(dedupe=MODES[mode])
    made = deduped.enqueue_many([(1,), (2,)])
    assert made[0].refresh().args == ([1] if mode in ("unfinished", "throttle") else [2])
    made[0].delete()
    with ThreadPoolExecutor(8) as threads:
        made = set(threads.map(deduped.enqueue, range(32)))
    assert len(made) == jobs.where().count() == 1


def test_a_key_belongs_to_its_task(jobs, task):
    other = jobs.task(lambda: None, name="other")
    assert (
        len({task.using(dedupe="k").enqueue(), other.using(dedupe="k").enqueue(), task.using(dedupe="K").enqueue()})
        == 3
    )


def test_a_throttle_outlasts_retention_and_ends_on_time(jobs, driver, task):
    jobs.retention = Retention(age=0)
    throttled = task.using(dedupe=Dedupe("k", throttle=HOUR))
    first = throttled.enqueue()
    driver.succeed(*driver.claim())
    driver.advance(HOUR / 2)
    driver.prune()
    assert throttled.enqueue() == first
    driver.advance(HOUR / 2)
    assert throttled.enqueue() != first


def test_a_debounce_waits_for_quiet(driver, task):
    for value in range(3):
        job = task.using(dedupe=MODES["debounce"], expires=HOUR).enqueue(value)
        driver.advance(HOUR * 0.9)
        assert driver.claim() == []
    driver.advance(HOUR * 0.1)
    assert driver.claim() == ids(job)
    assert job.refresh().args == [2]


def test_keep_latest_does_not_put_its_job_off(driver, task):
    for value in range(2):
        job = task.using(dedupe=MODES["keep_latest"], delay=HOUR).enqueue(value)
        driver.advance(HOUR / 2)
    assert driver.claim() == ids(job)


@pytest.mark.parametrize("end", ["succeed", "fail"])
def test_keep_latest_has_one_follow_up_through_retries_and_crashes(driver, task, end):
    latest = task.using(dedupe=MODES["keep_latest"])
    v1 = latest.enqueue("v1")
    assert driver.claim() == ids(v1)
    v2, v3 = latest.enqueue("v2"), latest.enqueue("v3")
    for setback in (driver.crash, lambda: driver.fail(v1, retry_in=0)):
        assert driver.claim() == []
        setback()
        assert driver.claim() == ids(v1)
    getattr(driver, end)(v1)
    assert driver.claim() == ids(v2) == ids(v3)
    assert (v1.refresh().args, v3.refresh().args) == (["v1"], ["v3"])


def test_new_arguments_bring_their_limit_key_along(jobs, driver):
    task = jobs.task(lambda key: None, name="keyed", concurrency=Concurrency(1, key=lambda key: key))
    moved = task.using(dedupe=MODES["keep_latest"]).enqueue("a")
    behind = task.enqueue("a")
    task.using(dedupe=MODES["keep_latest"]).enqueue("b")
    assert set(driver.claim()) == set(ids(moved, behind))


def test_large_arguments_are_replaced_too(task):
    for value in ("a" * 50_000, "b" * 50_000, "c"):
        assert task.using(dedupe=MODES["keep_latest"]).enqueue(value).refresh().args == [value]


def test_a_retry_yields_to_the_job_that_has_the_key_now(task):
    first = task.using(dedupe="k").enqueue()
    first.cancel()
    second = task.using(dedupe="k").enqueue()
    assert not first.retry()
    second.cancel()
    assert first.retry()
    assert task.using(dedupe="k").enqueue() == first


def test_a_revival_brings_back_one_job_for_a_key(task):
    root = task.enqueue()
    root.cancel()
    older, newer = (task.using(dedupe="k", after=root).enqueue() for _ in range(2))
    root.retry()
    assert states(older, newer) == ["failed", "blocked"]


def test_a_duplicate_stands_for_its_job_in_a_flow(jobs, driver, task):
    existing = task.using(dedupe="k").enqueue()
    with jobs.transaction():
        last = task.using(after=task.using(dedupe="k").enqueue()).enqueue()
    assert driver.claim() == ids(existing)
    driver.succeed(existing)
    assert driver.claim() == ids(last)


def test_a_duplicate_that_is_rolled_back_can_be_stored_on_a_second_try(jobs, task):
    existing = task.using(dedupe="k").enqueue()
    draft = task.using(dedupe="k").draft((), {})
    with pytest.raises(JobNotFound):
        store_jobs(jobs.database, [draft, task.using(after="missing").draft((), {})])
    existing.cancel()
    store_jobs(jobs.database, [draft])
    assert jobs.get(draft.id).state == "ready"


def test_mistakes_are_refused(task):
    for call, message in [
        (lambda: Dedupe(""), "not empty"),
        (lambda: task.using(dedupe=7), "must be a string"),
        (lambda: Dedupe("k", throttle=1, keep_latest=True), "only one of"),
        (lambda: task.using(dedupe=MODES["debounce"], after="abc"), "cannot be combined"),
    ]:
        with pytest.raises(ConfigError, match=message):
            call()
