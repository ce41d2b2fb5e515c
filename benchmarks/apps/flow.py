"""The tasks that use flow control. Limits are set high enough to be checked without being the brake."""

import logging
import os
from collections.abc import Iterator

from benchmarks.apps.tasks import jobs, mark
from inproc_queue import Concurrency, CurrentJob, Rate, current_job

AMPLE = 1_000_000
A_DAY = 86_400

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)


def by_key(key: int, **_: object) -> int:
    return key


def keyed(number: int, key: int = 0) -> None:
    mark(number)


plain = jobs.task(keyed, name="plain")
few_at_once = jobs.task(keyed, name="few_at_once", concurrency=8)
one_per_key = jobs.task(keyed, name="one_per_key", concurrency=Concurrency(1, key=by_key))
discarding = jobs.task(keyed, name="discarding", concurrency=Concurrency(1, key=by_key, excess="discard"))
in_group = [jobs.task(keyed, name=f"in_group_{n}", concurrency=Concurrency(8, group="both")) for n in (1, 2)]
rated = jobs.task(keyed, name="rated", rate=Rate(AMPLE))
rated_per_key = jobs.task(keyed, name="rated_per_key", rate=Rate(AMPLE, key=by_key))
once_a_day = jobs.task(keyed, name="once_a_day", rate=Rate(1, per=A_DAY, key=by_key))
with_timeout = jobs.task(keyed, name="with_timeout", timeout=60)
expiring = jobs.task(keyed, name="expiring", expires=A_DAY)
at_most_once = jobs.task(keyed, name="at_most_once", on_crash="fail")


@jobs.batch_task(100, wait=0.01)
def batched(numbers: list[int]) -> None:
    for number in numbers:
        mark(number)


@jobs.task
def gather(number: int, expected: int) -> None:
    if len([job.result for job in current_job().dependencies]) == expected:
        mark(number)


@jobs.task
def with_step(number: int) -> None:
    mark(current_job().step("only", lambda: number))


@jobs.task
def with_progress(number: int) -> None:
    mark(number)
    job = current_job()
    for done in range(10):
        job.report(done)


@jobs.task
def with_log(number: int) -> None:
    mark(number)
    log.info("Working on %d", number)


@jobs.task(backoff=0.001)
def second_time_lucky(number: int) -> None:
    if current_job().attempt == 1:
        raise ConnectionError("the first attempt always fails")
    mark(number)


def wrapper(job: CurrentJob) -> Iterator[None]:
    yield


if os.environ.get("BENCH_HOOKS"):  # Hooks apply to every task, so only their own row has them.
    jobs.around(wrapper)
    for name in ("started", "succeeded"):
        jobs.on(name)(lambda event: None)
