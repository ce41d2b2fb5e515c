import asyncio
import time
from datetime import date

import pytest

from inproc_queue import Abort, JobFailed, Rate, current_job
from tests.support.waiting import reach, wait_until

HOUR = 3600


def test_a_full_batch_starts_at_once_and_the_rest_after_the_wait(jobs, task, work):
    calls = []

    @jobs.batch_task(3, wait=HOUR)
    def shift(days: list[date]) -> list[date]:
        calls.append(len(days))
        return [day.replace(year=2030) for day in days]

    work()
    made = shift.enqueue_many([(date(2027, 1, n),) for n in range(1, 8)])
    assert [job.wait(20) for job in made[:6]] == [date(2030, 1, n) for n in range(1, 7)]
    task.enqueue().wait(20)
    assert calls == [3, 3]
    jobs.database.clock_offset += HOUR
    made[6].wait(20)
    assert calls == [3, 3, 1]


def test_a_keyed_limit_fills_a_batch_as_far_as_it_allows_and_in_turns(jobs, work):
    calls = []

    @jobs.batch_task(6, rate=Rate(4, per=HOUR, key=lambda hosts: hosts))
    def fetch(hosts):
        calls.append("".join(sorted(hosts)))

    made = fetch.enqueue_many([(host,) for host in "aaaaaabbb"])
    work()
    for job in (made[3], made[-1]):
        job.wait(20)
    assert calls == ["aaabbb", "a"]


def test_items_fail_and_are_retried_singly(jobs, work):
    calls = []

    @jobs.batch_task(10, backoff=0)
    async def send(items):
        calls.append(items)
        return [{"bad": Abort("no"), "flaky": OSError() if len(calls) == 1 else "sent"}.get(x, "sent") for x in items]

    good, bad, flaky = send.enqueue_many([("good",), ("bad",), ("flaky",)])
    work()
    assert (good.wait(20), flaky.wait(20), reach(bad, "failed").error) == ("sent", "sent", "Abort: no")
    assert calls == [["good", "bad", "flaky"], ["flaky"]]


@pytest.mark.parametrize(
    "function, error",
    [
        (lambda items: 1 / 0, "ZeroDivisionError"),
        (lambda items: [1], "an entry for each"),
        (lambda items: current_job().step("s", list), "no steps"),
    ],
)
def test_a_call_that_fails_fails_every_item(jobs, work, function, error):
    made = jobs.batch_task(10, name="broken", retries=0)(function).enqueue_many([(1,), (2,)])
    work()
    for job in made:
        with pytest.raises(JobFailed, match=error):
            job.wait(20)


def test_a_timeout_gives_every_item_its_retry(jobs, work):
    @jobs.on("started")
    def spread_the_starts(event):
        time.sleep(0.02)

    @jobs.batch_task(5, timeout=0.3, backoff=HOUR)
    async def hang(items):
        await asyncio.Event().wait()

    made = hang.enqueue_many([(n,) for n in range(5)])
    work()
    for job in made:
        assert reach(job, "scheduled", "failed").state == "scheduled"
        assert job.error.startswith("TimeoutError")


def test_a_call_is_stopped_once_all_its_items_are_cancelled(jobs, work):
    seen = []

    @jobs.batch_task(2)
    def hold(items):
        seen.append(current_job())
        wait_until(lambda: work.release.is_set() or current_job().cancelled)

    both = hold.enqueue_many([(1,), (2,)])
    work()
    wait_until(lambda: seen)
    for job in both:
        job.cancel()
    assert [reach(job, "cancelled").attempts for job in both] == [1, 1]
    assert seen[0].cancelled

    unwanted, wanted = hold.enqueue_many([(1,), (2,)])
    wait_until(lambda: len(seen) == 2)
    unwanted.cancel()
    work.release.set()
    wanted.wait(20)
    reach(unwanted, "cancelled")
    assert not seen[1].cancelled
