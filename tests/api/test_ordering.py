import random
import threading
import time
from collections import Counter

import pytest

from inproc_queue.runtime import execution
from tests.support.waiting import reach, wait_until


@pytest.mark.parametrize(("queue_count", "task_count"), [(1, 1), (3, 2), (12, 15)])
def test_order_is_queue_then_priority_then_arrival(jobs, queue_count, task_count):
    ran, chance = [], random.Random(1)
    tasks = [jobs.task(lambda n: ran.append(n), name=f"task{i}") for i in range(task_count)]
    queues = [f"q{i}" for i in range(queue_count)]
    chance.shuffle(queues)
    places = [(chance.randrange(queue_count), chance.choice([-1, 0, 0, 5]), n) for n in range(240)]
    with jobs.transaction():
        for queue, priority, n in places:
            chance.choice(tasks).using(queue=queues[queue], priority=priority).enqueue(n)
    with jobs.running(threads=1, queues=queues):
        wait_until(lambda: len(ran) == len(places), 90)
    assert ran == [n for *_, n in sorted(places, key=lambda place: (place[0], -place[1], place[2]))]


def test_queues_under_one_pattern_share_a_line_and_others_are_left(jobs):
    ran = []
    task = jobs.task(lambda n: ran.append(n))
    other = task.using(queue="other", priority=9).enqueue(-1)
    for n in range(30):
        task.using(queue=f"mail-{n * 7 % 10}").enqueue(n)
    task.using(queue="mail-3", lifo=True).enqueue("first")
    with jobs.running(threads=1, queues="mail*"):
        wait_until(lambda: len(ran) == 31)
    assert ran == ["first", *range(30)]
    assert other.refresh().state == "ready"


def test_an_urgent_job_overtakes_a_backlog(jobs):
    ran, release = [], threading.Event()
    task = jobs.task(lambda n: release.wait(20) and ran.append(n))
    first, *_ = task.enqueue_many([(n,) for n in range(5)])
    with jobs.running(threads=1):
        reach(first, "running")
        task.using(priority=1).enqueue("urgent")
        release.set()
        wait_until(lambda: len(ran) == 6)
    assert ran == [0, "urgent", 1, 2, 3, 4]


def test_jobs_claimed_ahead_are_handed_back_free_when_a_quick_task_turns_slow(jobs, monkeypatch):
    monkeypatch.setattr("inproc_queue.runtime.offers.QUICK", 1.0)  # So that a busy machine counts as quick too.
    monkeypatch.setattr("inproc_queue.runtime.claimer.AHEAD_WORK", 1000.0)
    ran, stuck, release = [], threading.Event(), threading.Event()
    handed_back, hand_back = [], execution.hand_back
    monkeypatch.setattr(execution, "hand_back", lambda run: (handed_back.append(run.id), hand_back(run)))

    @jobs.task
    def work(n):
        if n == "slow":
            stuck.set()
            release.wait(60)
        ran.append(n)

    with jobs.running(threads=1):
        work.enqueue_many([("warm",)] * 30)[-1].wait(20)
        slow, *behind = work.enqueue_many([("slow",), *((n,) for n in range(50))])
        try:
            assert stuck.wait(20)
            wait_until(lambda: jobs.counts()["ready"] == 50)
            assert {(job.attempts, job.started_at, len(job.errors)) for job in jobs.find(state="ready")} == {
                (0, None, 0)
            }
        finally:
            release.set()
        behind[-1].wait(20)
    assert len(handed_back) >= 50
    assert ran[30:] == ["slow", *range(50)]
    assert {job.refresh().attempts for job in [slow, *behind]} == {1}


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_of_quick_jobs_with_stumbles_runs_each_as_often_as_it_should(jobs, monkeypatch, seed):
    monkeypatch.setattr("inproc_queue.runtime.offers.QUICK", 0.05)
    monkeypatch.setattr("inproc_queue.runtime.claimer.AHEAD_WORK", 1000.0)
    chance, ran = random.Random(seed), Counter()
    slow, flaky = (set(chance.sample(range(3000), 4)) for _ in range(2))

    def work(n):
        ran[n] += 1
        if n in slow:
            time.sleep(0.06)  # Long enough for those behind it to be handed back.
        assert n not in flaky or ran[n] > 1
        return n

    async def awork(n):
        return work(n)

    tasks = [jobs.task(function, backoff=0.01) for function in (work, awork)[: 1 + seed % 2]]
    with jobs.running(threads=chance.choice([1, 8])):
        batches = [
            chance.choice(tasks).using(priority=chance.randrange(2)).enqueue_many((n,) for n in range(at, at + 600))
            for at in range(0, 3000, 600)
        ]
        wait_until(lambda: jobs.counts()["succeeded"] == 3000, 90)
    assert ran == {n: 1 + (n in flaky) for n in range(3000)}
    done = {job.id: job for job in jobs.find(state="succeeded", limit=3000)}
    stored = [(done[job.id].result, done[job.id].attempts) for batch in batches for job in batch]
    assert stored == sorted(ran.items())


def test_an_urgent_job_that_an_ending_releases_runs_next(jobs, monkeypatch):
    monkeypatch.setattr("inproc_queue.runtime.offers.QUICK", 0.0)
    monkeypatch.setattr("inproc_queue.runtime.offers.REUSE", 60.0)
    ran = []
    task = jobs.task(lambda n: ran.append(n))
    task.using(after=task.enqueue_many([(n,) for n in range(9)])[5], priority=1).enqueue("urgent")
    with jobs.running(threads=1):
        wait_until(lambda: len(ran) == 10)
    assert ran == [0, 1, 2, 3, 4, 5, "urgent", 6, 7, 8]
