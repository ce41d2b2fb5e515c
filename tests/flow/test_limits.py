import pytest

from inproc_queue import ArgumentError, Concurrency, ConfigError, JobCancelled, JobQueue, Rate, Snooze, current_job
from inproc_queue.store import bell, claims
from tests.flow.driver import Driver, ids, states
from tests.support.waiting import reach, wait_until

HOUR = 3600


def by_key(key, **_):
    return key


def limited(jobs, name="limited", **options):
    return jobs.task(lambda key="", n=0: None, name=name, **options)


def keys_of(jobs, claimed):
    return "".join(jobs.get(job).args[0] for job in claimed)


@pytest.mark.parametrize("concurrency", [1, Concurrency(1, key=by_key)], ids=["task", "key"])
@pytest.mark.parametrize("leave", ["succeed", "fail", "retry", "cancel", "crash", "hand_back"])
def test_every_way_out_of_running_frees_the_slot(jobs, driver, concurrency, leave):
    first, second, _ = limited(jobs, concurrency=concurrency).enqueue_many([("a",)] * 3)
    assert driver.claim() == ids(first)
    assert driver.claim() == []
    if leave == "cancel":
        first.cancel()
        assert driver.claim() == []
        driver.succeed(first)
    elif leave == "crash":
        driver.crash()
    elif leave == "retry":
        driver.fail(first, retry_in=HOUR)
    else:
        getattr(driver, leave)(first)
    assert driver.claim() == ids(first if leave in ("crash", "hand_back") else second)


def test_each_key_has_its_own_limit(jobs, driver):
    limited(jobs, concurrency=Concurrency(2, key=by_key)).enqueue_many([(key,) for key in "aaaabbbc"])
    assert sorted(keys_of(jobs, driver.claim())) == list("aabbc")
    assert jobs.counts()["blocked"] == 3


def test_keys_take_turns(jobs, driver):
    limited(jobs, concurrency=Concurrency(9, key=by_key)).enqueue_many([(key,) for key in "aaaaabbc"])
    assert keys_of(jobs, [job for _ in range(8) for job in driver.claim(1)]) == "abcabaaa"


def test_keys_take_turns_within_one_claim(jobs, driver):
    limited(jobs, concurrency=Concurrency(9, key=by_key)).enqueue_many([(key,) for key in "aaaaabbbbc"])
    assert sorted(keys_of(jobs, driver.claim(7))) == list("aaabbbc")


def test_within_a_key_priority_and_then_arrival_decide(jobs, driver):
    task = limited(jobs, concurrency=Concurrency(1, key=by_key))
    one, two, three = task.enqueue_many([("a",)] * 3)
    urgent = task.using(priority=1).enqueue("a")
    three.set_priority(2)
    for job in (three, urgent, one, two):
        assert driver.claim() == ids(job)
        driver.succeed(job)


@pytest.mark.parametrize("key", [None, by_key])
def test_a_group_shares_its_limits(jobs, driver, key):
    options = {"concurrency": Concurrency(2, key=key, group="g"), "rate": Rate(3, HOUR, key=key, group="g")}
    for task in (limited(jobs, "x", **options), limited(jobs, "y", queue="other", **options)):
        task.enqueue_many([("a",)] * 3)
    for expected in (2, 1):
        claimed = driver.claim()
        assert len(claimed) == expected
        driver.succeed(*claimed)
    assert driver.claim() == []
    driver.advance(HOUR)
    assert len(driver.claim()) == 2


@pytest.mark.parametrize("remove", ["cancel", "delete"])
def test_the_line_moves_up_when_its_first_job_is_removed(jobs, driver, remove):
    first, second = limited(jobs, concurrency=Concurrency(1, key=by_key)).enqueue_many([("a",)] * 2)
    getattr(first, remove)()
    assert driver.claim() == ids(second)


@pytest.mark.parametrize("key", [None, by_key])
def test_the_excess_is_discarded_on_request(jobs, driver, key):
    task = limited(jobs, concurrency=Concurrency(2, key=key, excess="discard"))
    *kept, third = task.enqueue_many([("a",)] * 3)
    assert (third.state, task.enqueue("a").state) == ("cancelled", "cancelled")
    assert (task.enqueue("b").state == "cancelled") == (key is None)
    with pytest.raises(JobCancelled, match="Discarded"):
        third.wait()
    assert set(driver.claim()) >= set(ids(*kept))
    driver.succeed(kept[0])
    assert task.enqueue("a").state != "cancelled"


@pytest.mark.parametrize("key", [None, by_key])
def test_the_window_of_a_rate_slides(jobs, driver, key):
    limited(jobs, rate=Rate(3, per=HOUR, key=key)).enqueue_many([("a",)] * 10)
    assert len(driver.claim(1)) == 1
    driver.advance(HOUR / 2)
    assert len(driver.claim()) == 2
    driver.advance(HOUR / 2)
    driver.prune()
    assert len(driver.claim()) == 1
    driver.advance(HOUR / 2)
    assert len(driver.claim()) == 2


def test_held_back_jobs_delay_no_other(jobs, driver, task):
    rated = limited(jobs, rate=Rate(5, per=HOUR, key=by_key))
    rated.enqueue_many([("a",)] * 1000)
    assert len(driver.claim()) == 5
    others = [rated.enqueue("b"), task.enqueue()]
    assert driver.claim(2) == ids(*others)


def test_a_queues_limits_change_while_it_runs(jobs, task, work):
    blocker = jobs.task(lambda: work.release.wait(), name="blocker")
    jobs.limit("default", concurrency=1)
    blocker.enqueue_many([()] * 4)
    work()
    for running in (1, 3):
        jobs.limit("default", concurrency=running)
        wait_until(lambda: jobs.counts()["running"] >= running)  # noqa: B023
        task.using(queue="other").enqueue().wait(20)
        assert jobs.counts(queue="default")["running"] == running
    jobs.limit("default", rate=Rate(2, per=HOUR))
    last = task.enqueue_many([()] * 3)
    reach(last[0], "succeeded")
    task.using(queue="other").enqueue().wait(20)
    assert states(*last[1:]) == ["ready", "ready"]
    jobs.limit("default")
    last[2].wait(20)


def test_a_limit_that_is_declared_later_binds_the_waiting_jobs(url, jobs):
    limited(jobs).enqueue_many([("a",), ("b",)])
    limited(release := JobQueue(url), concurrency=Concurrency(1, key=by_key))
    assert len(Driver(release).claim()) == 1
    release.close()


def test_a_limit_that_is_dropped_frees_its_jobs(url, jobs):
    limited(jobs, concurrency=Concurrency(1, key=by_key)).enqueue_many([("a",)] * 3)
    limited(release := JobQueue(url))
    assert len(Driver(release).claim()) == 3
    release.close()


@pytest.mark.parametrize(
    "hold, options, other_key_runs",
    [
        ("key", {"rate": Rate(100, key=by_key)}, True),
        ("key", {"rate": Rate(100), "concurrency": Concurrency(9, key=by_key)}, True),
        ("key", {"rate": Rate(100)}, False),
        ("queue", {}, False),
    ],
)
def test_a_task_holds_back_its_key_or_queue(jobs, task, work, hold, options, other_key_runs):
    refusals = [Snooze(HOUR, hold=hold)]

    @jobs.task(**options)
    def fetch(key):
        if refusals:
            raise refusals.pop()
        return current_job().attempt

    work()
    first = reach(fetch.enqueue("a"), "scheduled")
    same, other = fetch.enqueue_many([("a",), ("b",)])
    if other_key_runs:
        other.wait(20)
    task.using(queue="other").enqueue().wait(20)
    assert (same.refresh().attempts, other.refresh().attempts) == (0, other_key_runs)
    jobs.database.clock_offset += HOUR
    assert [job.wait(20) for job in (first, same, other)] == [1, 1, 1]


def test_mistakes_are_refused():
    jobs = JobQueue()
    for call, message in [
        (lambda: Concurrency(0), "from 1"),
        (lambda: Concurrency(1, key="account"), "must be a function"),
        (lambda: Concurrency(1, excess="drop"), "wait, discard"),
        (lambda: Rate(1, per=0), "more than 0"),
        (lambda: limited(jobs, rate=5), r"must be a Rate"),
        (lambda: jobs.limit("q", rate=Rate(1, key=by_key)), "no key or group"),
    ]:
        with pytest.raises(ConfigError, match=message):
            call()
    with pytest.raises(ArgumentError, match="key function"):
        limited(jobs, concurrency=Concurrency(1, key=lambda account: account)).enqueue("a")


@pytest.mark.parametrize(("divisor", "state"), [(1, "succeeded"), (0, "failed")])
@pytest.mark.parametrize("limit", ["task", "key", "queue"])
def test_an_ending_tells_the_workers_that_its_limit_has_room(jobs, work, limit, divisor, state):
    concurrency = {"task": 1, "key": Concurrency(1, key=by_key), "queue": None}[limit]
    task = jobs.task(lambda key: 1 / key, concurrency=concurrency, retries=0)
    if limit == "queue":
        jobs.limit("default", concurrency=1)
    work()
    heard = []
    jobs.database.bell.subscribe(heard.append)
    reach(task.enqueue(divisor), state)
    wait_until(lambda: any(bell.ROOM in topics and topics != bell.ALL_TOPICS for topics in heard))
    jobs.database.bell.unsubscribe(heard.append)


def test_a_success_frees_no_room_before_a_hold_from_the_same_call_is_written(jobs, work):
    @jobs.batch_task(2, concurrency=2)
    def call(items):
        return ["done", Snooze(HOUR, hold="queue")]

    def on_ring(topics):
        if bell.ROOM in topics and topics != bell.ALL_TOPICS:  # Rung by the worker's own thread, after its commit.
            held.append(all(lane.held_until for lane in jobs.database.read(claims.lanes)))

    held = []
    call.enqueue_many([(1,), (2,), (3,), (4,)])
    jobs.database.bell.subscribe(on_ring)
    work()
    wait_until(lambda: held)
    jobs.database.bell.unsubscribe(on_ring)
    assert held[0]
