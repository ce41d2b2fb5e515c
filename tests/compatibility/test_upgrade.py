"""A database that release 0.1 wrote opens with every row intact, and its work finishes correctly."""

import os
import tempfile
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from inproc_queue import Dedupe, JobQueue
from inproc_queue.testing import isolated
from tests.compatibility import databases
from tests.compatibility.app import DELAY_SECONDS, LARGE_TEXT, PLAIN_JSON, TYPED_ARGUMENTS, create_app
from tests.compatibility.public_state import create_client, read_public_state
from tests.compatibility.schema_mapping import convert_to_release_rows
from tests.support.waiting import wait_until

UNUSED_TABLES = {"sqlite": "ipq_arrivals", "postgres": "ipq_payloads"}
IMMEDIATE_RESULTS = {
    "crashed": Decimal("4.50"),
    "concurrency_waiting": Decimal("4.50"),
    "running": "running",
    "keep_latest_running": "version 1",
    "keep_latest_follow_up": "version 2",
    "plain_arguments": PLAIN_JSON,
    "keyword_arguments": "keyword",
    "large_arguments": LARGE_TEXT + "!",
    "typed_keywords": None,
    "batch_1": 2,
    "batch_2": 4,
    "with_meta": {"baggage": "tenant=acme"},
    "transactional_unique": "transactional",
    "transactional_dependent": ["transactional"],
    "transactional_keyed": "c.example",
}
DELAYED_RESULTS = {
    "delayed": "delayed",
    "queue_rate_waiting": "second",
    "key_rate_waiting": "a.example",
    "holding_key": "b.example",
    "held_by_key": "b.example",
    "holding_queue": "released",
    "held_by_queue": "held",
    "within_limit": "kept",
    "unique": "unique",
    "debounced": "debounced",
    "transactional_debounced": "newest",
    "typed_positionals": None,
    "fan_in": [1, 20, 300],
    "after_deleted": ["delayed", "Deleted"],
    "after_failure": ["Abort: no such order", "delayed"],
}


class RestoredQueue:
    """The dump's application and jobs, on a clock that starts at the time of the dump."""

    def __init__(self, url):
        self.url = url
        self.manifest = databases.load_manifest(url)
        self.app = create_app()
        self.jobs = self.app.jobs

    @contextmanager
    def open(self, elapsed_seconds=0):
        start = datetime.fromisoformat(self.manifest["dumped_at"]) + timedelta(seconds=elapsed_seconds)
        with isolated(self.jobs, url=self.url, start=start) as queue:
            yield queue

    def get_job(self, label):
        return self.jobs.get(self.manifest["job_ids"][label])

    def wait_for_results(self, labels):
        return {label: self.get_job(label).wait(timeout=20) for label in labels}


def restore_lock_files(url):
    """Create the unlocked files that the killed 0.1 worker left, from which its death is known without a lease."""
    if databases.get_dialect(url) == "sqlite":
        directory = Path(f"{url}-run")
    else:
        [row] = databases.query_rows(url, "SELECT identity FROM ipq_schema")
        directory = Path(tempfile.gettempdir(), f"inproc-queue-{os.geteuid()}", row["identity"])
        directory.parent.mkdir(mode=0o700)
    directory.mkdir()
    for name in databases.load_manifest(url)["lock_files"]:
        (directory / name).touch()


@pytest.fixture
def restored(url, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # Every restored copy has the same identity.
    databases.restore_dump(url)
    restore_lock_files(url)
    return RestoredQueue(url)


def test_upgrade_preserves_every_row(url):
    databases.restore_dump(url)
    expected_tables = databases.read_tables(url)
    empty_tables = [table for table, rows in expected_tables.items() if not rows]
    assert empty_tables == [UNUSED_TABLES[databases.get_dialect(url)]]

    with closing(JobQueue(url)) as jobs:
        jobs.counts()

    tables = databases.read_tables(url)
    assert tables["ipq_schema"][0]["version"] > 1
    for table, expected_rows in expected_tables.items():
        columns = expected_rows[0] if expected_rows else ()
        assert convert_to_release_rows(tables, table, columns) == expected_rows, table


def test_public_api_returns_the_same_values_as_release_0_1(restored):
    with restored.open():
        assert read_public_state(restored.jobs) == restored.manifest["public_state"]


def test_running_and_ready_jobs_finish_and_all_others_keep_waiting(restored):
    app = restored.app
    with restored.open() as queue:
        with restored.jobs.outcomes(timeout=20) as outcomes, restored.jobs.running(threads=1, recurring=False):
            assert restored.wait_for_results(IMMEDIATE_RESULTS) == IMMEDIATE_RESULTS
            assert next(outcome for outcome in outcomes if outcome.job == restored.get_job("crashed").id)
        queue.run()

        crashed = restored.get_job("crashed")
        assert [attempt.outcome for attempt in crashed.errors] == ["crashed", "crashed"]
        assert [line.message for line in crashed.logs()] == [f"attempt {number} of first" for number in (1, 2, 3)]
        assert restored.get_job("running_once").state == "failed"
        assert restored.get_job("cancelling").state == "cancelled"
        waiting_labels = [*DELAYED_RESULTS, "retrying", "paused", "expiring", "far_future"]
        assert [label for label in waiting_labels if restored.get_job(label).finished] == []

    for expected_order in (
        ["ship first", "charge second", "ship second"],
        ["version 1", "version 2"],
        ["high priority", "lifo", "fifo 1", "fifo 2", "low priority"],
    ):
        assert [call for call in app.calls if call in expected_order] == expected_order
    assert "charge first" not in app.calls
    assert_typed_arguments(app.typed_arguments)


def assert_typed_arguments(arguments):
    assert arguments == TYPED_ARGUMENTS
    assert [type(value) for value in arguments.values()] == [type(value) for value in TYPED_ARGUMENTS.values()]
    assert (arguments["zoned"].tzinfo.key, arguments["zoned"].fold) == ("Europe/Paris", 1)
    assert arguments["offset"].utcoffset() == timedelta(hours=5, minutes=30)
    assert str(arguments["amount"]) == "1.10"
    assert [model.model_dump(exclude_unset=True) for model in (arguments["customer"], *arguments["customers"])] == [
        {"name": "Ada", "address": {"city": "Paris"}},
        {"name": "Ada", "address": {"city": "Paris"}},
        {"name": "Bob", "nickname": None},
    ]


def test_delays_limits_and_holds_end_on_time(restored):
    with restored.open(DELAY_SECONDS + 1), restored.jobs.running(recurring=False):
        expected_results = IMMEDIATE_RESULTS | DELAYED_RESULTS
        del expected_results["transactional_debounced"]
        assert restored.wait_for_results(expected_results) == expected_results
        retrying = restored.get_job("retrying")
        wait_until(lambda: retrying.refresh().finished and restored.get_job("expiring").finished)

        assert [attempt.message for attempt in retrying.errors] == ["attempt 1", "attempt 2"]
        assert restored.get_job("expiring").state == "cancelled"
        assert restored.get_job("far_future").state == "scheduled"
        assert restored.get_job("paused").state == "ready"
        restored.jobs.resume("paused")
        assert restored.get_job("paused").wait(timeout=20) == "paused"
        # On PostgreSQL the debounce delay restarts when the dispatcher resolves the deferred enqueue.
        restored.get_job("transactional_debounced").run_now()
        assert restored.get_job("transactional_debounced").wait(timeout=20) == "newest"
    assert_typed_arguments(restored.app.typed_arguments)


def test_stored_keys_apply_to_new_jobs(restored):
    app = restored.app
    with restored.open():
        duplicates = {
            "unique": app.echo.using(dedupe="unique").enqueue("new"),
            "throttled": app.echo.using(dedupe=Dedupe("throttle", throttle=DELAY_SECONDS)).enqueue("new"),
            "debounced": app.echo.using(dedupe=Dedupe("debounce", debounce=DELAY_SECONDS)).enqueue("new"),
            "keep_latest_follow_up": app.block.using(dedupe=Dedupe("latest", keep_latest=True)).enqueue("new"),
        }
        assert duplicates == {label: restored.get_job(label) for label in duplicates}
        assert [restored.get_job(label).args for label in duplicates] == [["unique"], ["throttled"], ["new"], ["new"]]
        assert app.discard_excess.enqueue("new").refresh().state == "cancelled"


def test_stored_limits_apply_to_new_jobs(restored):
    app = restored.app
    with restored.open() as queue:
        limited = [app.checkout.enqueue(7, "new"), app.fetch.enqueue("a.example"), app.hold_key.enqueue("b.example")]
        unlimited = [app.checkout.enqueue(9, "new"), app.fetch.enqueue("d.example"), app.hold_key.enqueue("d.example")]
        queue.run()  # This recovers no job, so the killed worker's job still counts against its concurrency key.
        assert [job.refresh().state for job in limited] == ["blocked"] * 3
        assert [job.refresh().state for job in unlimited] == ["succeeded"] * 3


def test_failed_jobs_can_be_retried_and_claim_tokens_stay_valid(restored):
    with restored.open() as queue, create_client(restored.jobs) as client:
        completion = {"id": restored.get_job("remote").id, "claim": restored.manifest["remote_claim_token"]}
        client.post("/api/workers/node-1/finish", json={**completion, "result": "clip.webm"}).raise_for_status()
        assert restored.get_job("failed").retry() and restored.get_job("cancelled").retry()
        queue.run()
        expected_results = {"remote": "clip.webm", "failed": "fixed", "failed_dependent": ["fixed"]}
        assert restored.wait_for_results(expected_results) == expected_results
        assert len(restored.get_job("failed").errors) == 2
        assert restored.get_job("cancelled").wait(timeout=20) == "cancelled"


def test_schedules_fire_with_their_stored_options(restored):
    expected_runs = {
        "poll": (1, "polled"),
        "nightly": (1, "reported"),
        "digest": (1, "digest!"),
        "bounded": (2, "bounded"),
        "keyed": (1, Decimal("4.50")),
        "ended": (1, "ended"),
        "oversized_step": (1, "oversized step"),
        "zoned_interval": (1, "zoned interval"),
    }
    jobs = restored.jobs
    with restored.open(2 * 86400), jobs.running():
        wait_until(lambda: all(jobs.schedules.get(name).runs >= count for name, (count, _) in expected_runs.items()))
        schedules = {schedule.name: schedule for schedule in jobs.schedules.all()}
        assert schedules.pop("paused").runs == 0
        runs = {name: (entry.runs, jobs.get(entry.last_job).wait(timeout=20)) for name, entry in schedules.items()}
        assert runs == expected_runs
        digest = jobs.get(schedules["digest"].last_job)
        assert (digest.queue, digest.priority) == ("mail", 3)
        assert schedules["nightly"].next_at.hour == 18  # 03:00 in Tokyo, in UTC.
        assert schedules["bounded"].next_at is None
