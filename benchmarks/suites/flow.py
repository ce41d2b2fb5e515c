"""The rate of jobs that use each feature of flow control, with few of them and with many."""

import time
from functools import partial

from benchmarks.harness.model import Case, Figures, Table
from benchmarks.harness.trial import Trial
from benchmarks.systems import POSTGRES, SQLITE, System

WORKER = ("inproc-queue", "run", "benchmarks.apps.flow:jobs")
SMALL = 500


def measure(trial: Trial, scenario: str, large: int, hooks: bool, options: dict[str, object]) -> Figures:
    from benchmarks.apps import flow, scenarios

    flow.plain.enqueue(0)
    trial.start(WORKER, BENCH_HOOKS="1" * hooks)
    numbers = range(1)
    trial.finish(numbers)
    figures: Figures = {}
    for size, count in (("Small", SMALL), ("Large", large)):
        numbers = range(numbers.stop, numbers.stop + trial.size(count))
        flow.jobs.pause("default")
        began = time.monotonic()
        getattr(scenarios, scenario)(numbers, **options)
        figures[f"{size}: enqueue/s"] = len(numbers) / (time.monotonic() - began)
        time.sleep(options.get("debounce", 0))
        flow.jobs.resume("default")
        figures[f"{size}: jobs/s"] = trial.rate(numbers)
    if (counts := flow.jobs.counts())["succeeded"] != numbers.stop or sum(counts.values()) != numbers.stop:
        raise RuntimeError(f"expected {numbers.stop:,} succeeded jobs and no others, but found {counts}")
    return figures


def row(
    label: str, large: int, scenario: str = "simply", hooks: bool = False, on: System = SQLITE, **options: object
) -> Case:
    run = partial(measure, scenario=scenario, large=large, hooks=hooks, options=options)
    return Case(f"{'PostgreSQL: ' * (on is POSTGRES)}{label} ({large:,})", on, run)


TABLES = [
    Table(
        "Flow control",
        f"Jobs that do nothing else, enqueued in bulk on a paused queue: {SMALL} of them (small), then the "
        "number in brackets (large). Limits are checked, but high. With deduplication each job is enqueued "
        "twice and counted once. SQLite, unless the row says otherwise.",
        [
            row("No feature", 20_000),
            row("Ten priorities", 20_000, "with_priorities"),
            row("LIFO", 20_000, lifo=True),
            row("Concurrency per task", 5_000, task="few_at_once"),
            row("Concurrency per group", 5_000, "in_group"),
            row("Concurrency per queue", 5_000, "queue_concurrency"),
            row(
                "Concurrency per key, 100 jobs a key",
                5_000,
                "with_keys",
                task="one_per_key",
                jobs_per_key=100,
            ),
            row("Concurrency per key, 1 job a key", 5_000, "with_keys", task="one_per_key", jobs_per_key=1),
            row("Rate per task", 5_000, task="rated"),
            row("Rate per queue", 5_000, "queue_rate"),
            row("Rate per key, 10 jobs a key", 5_000, "with_keys", task="rated_per_key", jobs_per_key=10),
            row("Dedupe while unfinished", 5_000, "each_twice"),
            row("Throttle", 5_000, "each_twice", throttle=60),
            row("Debounce", 5_000, "each_twice", debounce=0.5),
            row("Keep latest", 5_000, "each_twice", keep_latest=True),
            row("Chain", 10_000, "chain"),
            row("Fan-out", 20_000, "fan_out"),
            row("Fan-in, reading every result", 100_000, "fan_in"),
            row("Batch task, 100 a call", 20_000, task="batched"),
            row("Timeout", 10_000, task="with_timeout"),
            row("Expiry", 10_000, task="expiring"),
            row('`on_crash="fail"`', 5_000, task="at_most_once"),
            row("One retry", 2_000, task="second_time_lucky"),
            row("One step", 2_000, task="with_step"),
            row("Ten progress reports", 5_000, task="with_progress"),
            row("One log line", 5_000, task="with_log"),
            row("Two hooks and a wrapper", 10_000, hooks=True),
            row("no feature", 20_000, on=POSTGRES),
            row("concurrency per task", 2_000, on=POSTGRES, task="few_at_once"),
            row("concurrency per key", 2_000, "with_keys", on=POSTGRES, task="one_per_key", jobs_per_key=100),
            row("rate per task", 2_000, on=POSTGRES, task="rated"),
            row("dedupe while unfinished", 2_000, "each_twice", on=POSTGRES),
            row("chain", 1_000, "chain", on=POSTGRES),
            row("fan-out", 10_000, "fan_out", on=POSTGRES),
            row("one retry", 2_000, on=POSTGRES, task="second_time_lucky"),
            row("one step", 2_000, on=POSTGRES, task="with_step"),
        ],
    )
]
