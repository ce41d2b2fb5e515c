"""Writes dumps/ with the code of release 0.1. The tests do not run this; run it only to add a case.

From the repository's root, with PostgreSQL installed:

    release=$(mktemp -d)
    git archive 89ed4bb inproc_queue | tar -x -C "$release"
    cp -r tests "$release"
    (cd "$release" && "$OLDPWD/.venv/bin/python" -m tests.compatibility.generate_dumps)
    cp "$release"/tests/compatibility/dumps/* tests/compatibility/dumps

The dumps are verbatim, except that paths in tracebacks are relative and the host name is fixed.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from inproc_queue import Dedupe, Rate
from inproc_queue.store import schema
from tests.compatibility import databases
from tests.compatibility.app import DELAY_SECONDS, LARGE_TEXT, PLAIN_JSON, TYPED_ARGUMENTS, create_app
from tests.compatibility.public_state import create_client, read_public_state
from tests.support.postgres import Cluster
from tests.support.waiting import reach, wait_until


def run_worker(url):
    system = os.uname()
    os.uname = lambda: os.uname_result((system.sysname, "web-1", *system[2:]))
    with create_app(url, is_generating=True).jobs.running(threads=16):
        threading.Event().wait()


@contextmanager
def start_worker(url):
    """Run a worker during the block, then kill it, so that its jobs remain `running`."""
    process = multiprocessing.get_context("spawn").Process(target=run_worker, args=(url,))
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def write_finished_jobs(app):
    failed = reach(app.fail.enqueue(), "failed")
    aborted = reach(app.abort.enqueue(), "failed")
    cancelled = app.echo.using(delay=DELAY_SECONDS).enqueue("cancelled")
    cancelled.cancel()
    return {
        "succeeded": reach(app.echo.enqueue(PLAIN_JSON), "succeeded"),
        "large_result": reach(app.echo.enqueue(LARGE_TEXT), "succeeded"),
        "model_result": reach(app.get_customer.enqueue(), "succeeded"),
        "datetime_result": reach(app.get_datetime.enqueue(), "succeeded"),
        "dataclass_result": reach(app.get_order_lines.enqueue(), "succeeded"),
        "unserializable_result": reach(app.get_unserializable.enqueue(), "succeeded"),
        "failed": failed,
        "failed_dependent": reach(app.collect.using(after=failed).enqueue(), "failed"),
        "aborted": aborted,
        "timed_out": reach(app.time_out.enqueue(), "failed"),
        "cancelled": cancelled,
        "expired": reach(app.echo.using(queue="paused", expires=0.01).enqueue("expired"), "cancelled"),
    }


def write_limited_jobs(app):
    app.jobs.limit("limited", concurrency=2, rate=Rate(1, per=DELAY_SECONDS))
    return {
        "queue_rate_used": reach(app.echo.using(queue="limited").enqueue("first"), "succeeded"),
        "queue_rate_waiting": app.echo.using(queue="limited").enqueue("second"),
        "key_rate_used": reach(app.fetch.enqueue("a.example"), "succeeded"),
        "key_rate_waiting": reach(app.fetch.enqueue("a.example"), "blocked"),
        "holding_key": reach(app.hold_key.enqueue("b.example"), "scheduled"),
        "held_by_key": reach(app.hold_key.enqueue("b.example"), "blocked"),
        "holding_queue": reach(app.hold_queue.enqueue(), "scheduled"),
        "held_by_queue": app.echo.using(queue="held").enqueue("held"),
        "paused": app.echo.using(queue="paused").enqueue("paused"),
        "within_limit": app.discard_excess.using(delay=DELAY_SECONDS).enqueue("kept"),
        "discarded": reach(app.discard_excess.enqueue("discarded"), "cancelled"),
    }


def write_deduplicated_jobs(app):
    debounce = app.echo.using(dedupe=Dedupe("debounce", debounce=DELAY_SECONDS))
    keep_latest = app.block.using(dedupe=Dedupe("latest", keep_latest=True))
    throttle = app.echo.using(dedupe=Dedupe("throttle", throttle=DELAY_SECONDS))
    debounce.enqueue("replaced")
    return {
        "unique": app.echo.using(dedupe="unique", delay=DELAY_SECONDS).enqueue("unique"),
        "throttled": reach(throttle.enqueue("throttled"), "succeeded"),
        "debounced": debounce.enqueue("debounced"),
        "keep_latest_running": reach(keep_latest.enqueue("version 1"), "running"),
        "keep_latest_follow_up": reach(keep_latest.enqueue("version 2"), "blocked"),
    }


def write_flows(app, aborted):
    fan_out = app.fan_out.enqueue()
    fan_in = app.collect.using(after=fan_out).enqueue()
    reach(fan_out, "succeeded")
    delayed = app.echo.using(delay=DELAY_SECONDS).enqueue("delayed")
    deleted = reach(app.echo.enqueue("deleted"), "succeeded")
    after_deleted = app.collect.using(after=[delayed, deleted]).enqueue()
    deleted.delete()
    return {
        "fan_out": fan_out,
        "fan_in": fan_in,
        "delayed": delayed,
        "after_deleted": after_deleted,
        "after_failure": app.collect.using(after=[aborted, delayed], on_failure="run").enqueue(),
    }


def write_started_jobs(app):
    cancelling = reach(app.block.enqueue("cancelling"), "running")
    cancelling.cancel()
    retrying = app.always_fail.enqueue()
    wait_until(lambda: retrying.refresh().errors)
    return {
        "running": reach(app.block.enqueue("running"), "running"),
        "running_once": reach(app.block_once.enqueue(), "running"),
        "cancelling": cancelling,
        "retrying": retrying,
        "concurrency_waiting": reach(app.checkout.enqueue(7, "second"), "blocked"),
    }


def write_schedules(app):
    schedules, mail = app.jobs.schedules, app.echo.using(queue="mail", priority=3, expires=86400, dedupe="digest")
    bounds = {"start": datetime(2020, 1, 1, tzinfo=UTC), "end": datetime(2200, 1, 1, tzinfo=UTC)}
    schedules.set("digest", mail, cron="0 8 * * *", timezone="Europe/Paris", args=("digest",), kwargs={"suffix": "!"})
    schedules.set("bounded", app.echo, every=DELAY_SECONDS, missed="all", max_runs=2, args=("bounded",), **bounds)
    schedules.set("keyed", app.checkout, every=DELAY_SECONDS, args=(8, "scheduled"))
    schedules.set("paused", app.echo, every=DELAY_SECONDS, missed="skip", args=("paused schedule",))
    schedules.pause("paused")
    schedules.set("ended", app.echo, every=0.05, max_runs=1, args=("ended",))
    # Release 0.1 accepted these two; later releases reject them in `set`.
    schedules.set("oversized_step", app.echo, cron="*/120 * * * *", args=("oversized step",))
    schedules.set("zoned_interval", app.echo, every=86400, timezone="Europe/Paris", args=("zoned interval",))
    reach(app.jobs.get(wait_until(lambda: schedules.get("ended").last_job)), "succeeded")


def write_ready_jobs(app):
    ordered = app.echo.using(queue="ordered")
    written = {
        "fifo_1": ordered.enqueue("fifo 1"),
        "fifo_2": ordered.enqueue("fifo 2"),
        "low_priority": ordered.using(priority=-1).enqueue("low priority"),
        "lifo": ordered.using(lifo=True).enqueue("lifo"),
        "high_priority": ordered.using(priority=5).enqueue("high priority"),
        "plain_arguments": app.echo.enqueue(PLAIN_JSON),
        "keyword_arguments": app.echo.enqueue("key", suffix="word"),
        "large_arguments": app.echo.enqueue(LARGE_TEXT, "!"),
        "typed_keywords": app.accept_typed.enqueue(**TYPED_ARGUMENTS),
        "typed_positionals": app.accept_typed.using(delay=DELAY_SECONDS).enqueue(*TYPED_ARGUMENTS.values()),
        "expiring": app.echo.using(queue="paused", expires=DELAY_SECONDS).enqueue("expiring"),
        "far_future": app.echo.using(run_at=datetime(2200, 1, 1, tzinfo=UTC)).enqueue("far future"),
        "batch_1": app.double.enqueue(1),
        "batch_2": app.double.enqueue(2),
    }
    app.jobs.hooks.stampers.append(lambda: {"baggage": "tenant=acme"})
    written["with_meta"] = app.get_meta.enqueue()
    app.jobs.hooks.stampers.clear()
    return written


def write_transactional_jobs(app, url):
    """On PostgreSQL these remain in `ipq_arrivals`, because no dispatcher is running."""
    debounce = Dedupe("arrival", debounce=DELAY_SECONDS)
    debounced = app.echo.using(dedupe=debounce).enqueue("replaced")
    with closing(databases.connect(url)) as connection:
        unique = app.echo.using(connection=connection, dedupe="transactional").enqueue("transactional")
        written = {
            "transactional_unique": unique,
            "transactional_dependent": app.collect.using(connection=connection, after=unique).enqueue(),
            "transactional_keyed": app.fetch.using(connection=connection).enqueue("c.example"),
            "transactional_debounced": debounced,
        }
        app.echo.using(connection=connection, dedupe=debounce).enqueue("newest")
        connection.commit()
    return written


def write_database(url):
    """Fill the database at `url`, and return its manifest."""
    app = create_app(url, is_generating=True)
    app.jobs.pause("paused")
    app.jobs.outcomes().__enter__()  # Outcomes are stored only while a subscriber is registered.
    with start_worker(url):
        crashed = app.checkout.enqueue(7, "first")
        wait_until(lambda: crashed.refresh().progress and crashed.logs())
    with start_worker(url):
        wait_until(lambda: crashed.refresh().progress["done"] == 2 and len(crashed.logs()) == 2)
        written = {"crashed": crashed, **write_finished_jobs(app)}
        written |= write_limited_jobs(app) | write_deduplicated_jobs(app) | write_started_jobs(app)
        written |= write_flows(app, written["aborted"])
        write_schedules(app)
        # The worker writes statistics in the background.
        succeeded_count = app.jobs.counts()["succeeded"] + 1  # One was deleted.
        statistics = "SELECT sum(succeeded) AS total FROM ipq_stats"
        wait_until(lambda: (databases.query_rows(url, statistics)[0]["total"] or 0) >= succeeded_count, timeout=90)
    written |= write_ready_jobs(app) | write_transactional_jobs(app, url)
    written["remote"] = app.encode.enqueue("clip.mp4", height=720)
    with create_client(app.jobs) as client:
        [claimed] = client.post("/api/workers/node-1/claim", json={"tasks": ["encode"]}).json()["jobs"]
    manifest = {
        "dumped_at": datetime.fromtimestamp(app.jobs.database.now(), UTC).isoformat(),
        "lock_files": sorted(path.name for path in app.jobs.database.run_folder().glob("*.alive")),
        "remote_claim_token": claimed["claim"],
        "job_ids": {label: job.id for label, job in written.items()},
        "public_state": read_public_state(app.jobs),
    }
    app.jobs.close()
    return manifest


def dump_sqlite(url):
    with closing(databases.connect(url)) as connection:
        names = ("page_size", "auto_vacuum", "journal_mode")
        pragmas = [f"PRAGMA {name} = {connection.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
        return "\n".join([*pragmas, *connection.iterdump(), ""])


def dump_postgres(cluster, url):
    script = subprocess.check_output([cluster.binaries / "pg_dump", "--inserts", "--no-owner", url], text=True)
    return re.sub(r"^(--.*|\\(un)?restrict .*)\n+", "", script, flags=re.MULTILINE)  # Comments and psql commands.


def format_manifest(manifest):
    """Return JSON with one line for each job."""
    entries = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in manifest.pop("public_state").items()]
    return json.dumps(manifest)[:-1] + ', "public_state": {\n' + ",\n".join(entries) + "\n}}\n"


def save_dump(url, manifest, script, empty_url):
    databases.execute_script(empty_url, script)
    assert databases.read_tables(empty_url) == databases.read_tables(url)
    assert databases.read_schema(empty_url) == databases.read_schema(url)
    for suffix, text in (("sql", script), ("json", format_manifest(manifest))):
        relative = text.replace(f"{Path.cwd()}/", "").replace(f"{sysconfig.get_path('stdlib')}/", "")
        (databases.DUMP_DIRECTORY / f"{databases.get_dialect(url)}.{suffix}").write_text(relative, encoding="utf-8")


def main():
    if len(schema.MIGRATIONS) != 1:
        sys.exit(f"{schema.__file__} is not release 0.1; see this script's docstring")
    with tempfile.TemporaryDirectory() as directory, Cluster() as cluster:
        url = f"{directory}/queue.db"
        save_dump(url, write_database(url), dump_sqlite(url), f"{directory}/restored.db")
        url = cluster.new_database()
        save_dump(url, write_database(url), dump_postgres(cluster, url), cluster.new_database())


if __name__ == "__main__":
    main()
