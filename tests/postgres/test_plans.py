"""No statement of ordinary work costs more in a large table, whatever the planner believes about it."""

import os
from pprint import pformat

import psycopg
import pytest

from inproc_queue import Concurrency, Dedupe, Rate, current_job
from inproc_queue.health import problems
from inproc_queue.store.postgres import PostgresConnection
from inproc_queue.store.session import PREPARE
from tests.support.waiting import reach

ROWS = int(os.environ.get("PLAN_ROWS", 24_000))
MOST_ROWS = 400
MOST_PAGES = 400

# A sixth each: succeeded, failed, scheduled, behind a closed gate, behind a dependency, and ready but paused.
FILL = """
    INSERT INTO ipq_jobs (id, state, queue, task, tier, nice, turn, created_at, run_at, expires_at, finished_at,
                          pending, linked, slot, gate, dedupe, dedupe_until, args)
    SELECT md5(n::text), (ARRAY['succeeded', 'failed', 'scheduled', 'blocked', 'blocked', 'ready'])[n % 6 + 1],
           CASE WHEN n % 6 = 5 THEN 'paused' ELSE 'default' END, 'tests.postgres.app.echo', 0, 0, n, now,
           CASE WHEN n % 6 = 2 THEN now + 9999 + n END, CASE WHEN n % 6 = 5 THEN now + 9999 END,
           CASE WHEN n % 6 < 2 THEN now - n / 1e4 ELSE 0 END, (n % 6 = 4)::int, (n % 6 = 2)::int,
           CASE WHEN n % 6 = 3 THEN 'slot' || n END, CASE WHEN n % 6 = 3 THEN 'gate' || n END,
           CASE WHEN n % 2 = 0 THEN 'key' || n END, CASE WHEN n % 6 = 0 THEN now - 1 END, '[[],{}]'
    FROM generate_series(first, last) AS n, extract(epoch FROM now()) AS now;
    INSERT INTO ipq_edges SELECT id, md5((turn - 2)::text), 0, 1 FROM ipq_jobs WHERE pending = 1 AND turn >= first;
    INSERT INTO ipq_parked SELECT gate, slot FROM ipq_jobs WHERE gate IS NOT NULL AND turn >= first;
    INSERT INTO ipq_meters SELECT slot, '[]', 0, 9e9 FROM ipq_jobs WHERE slot IS NOT NULL AND turn >= first;
    INSERT INTO ipq_steps SELECT id, 'step', '1' FROM ipq_jobs WHERE state = 'failed' AND turn >= first;
    INSERT INTO ipq_additions SELECT id, id FROM ipq_jobs WHERE state = 'failed' AND turn >= first;
    INSERT INTO ipq_logs (job, attempt, at, level, message)
    SELECT id, 1, 0, 'INFO', '' FROM ipq_jobs WHERE state = 'failed' AND turn >= first"""


def fill(sql, first, last):
    sql(FILL.replace("first", str(first)).replace("last", str(last)))


def freeze_statistics(sql):
    for table in sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 'ipq%'"):
        sql(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")


def nodes(plan):
    yield plan
    for child in plan.get("Plans", ()):
        yield from nodes(child)


@pytest.fixture
def costly(monkeypatch):
    """Each statement is first explained, and undone. This collects those that read too much."""
    found = {}
    run = PostgresConnection.run

    def explaining(self, sql, parameters=()):
        if "ipq_" in sql and sql.replace(PREPARE, "").split()[0] in ("SELECT", "WITH", "INSERT", "UPDATE", "DELETE"):
            link = self._link
            with link.transaction(force_rollback=True):
                plan = link.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}", parameters).fetchone()[0][0]
            steps = list(nodes(plan["Plan"]))
            rows = max((n["Actual Rows"] + n.get("Rows Removed by Filter", 0)) * n["Actual Loops"] for n in steps)
            pages = steps[0]["Shared Hit Blocks"] + steps[0]["Shared Read Blocks"]
            if rows > MOST_ROWS or pages > MOST_PAGES:
                scans = [n.get("Index Name") or n["Relation Name"] for n in steps if "Relation Name" in n]
                found[" ".join(sql.split())] = f"{rows} rows, {pages} pages, from {scans}"
        return run(self, sql, parameters)

    monkeypatch.setattr(PostgresConnection, "run", explaining)
    return found


def ordinary_work(app, url, mark, folder):
    jobs = app.jobs
    grow = jobs.task(lambda: current_job().add(app.echo.enqueue()), name="grow")
    keyed = jobs.task(lambda key: key, name="keyed", rate=Rate(1, per=0.05, key=lambda key: key))
    sparing = jobs.task(lambda: None, name="sparing", concurrency=Concurrency(1, excess="discard"))
    flaky = jobs.task(lambda: 1 / (current_job().attempt - 1), name="flaky", backoff=0.01)
    jobs.limit("narrow", concurrency=1)
    jobs.schedules.set("once", app.whoami, every=0.05, max_runs=1)
    mark.release()
    expiring = app.echo.using(queue="paused", expires=0.01).enqueue()
    with jobs.running(), jobs.outcomes():
        done = [
            *app.echo.enqueue_many([(1,), (2,)]),
            *app.alone.enqueue_many([("key", str(folder))] * 3),
            *keyed.enqueue_many([("key",)] * 3),
            *app.echo.using(queue="narrow", delay=0.01).enqueue_many([()] * 2),
            *(task.enqueue() for task in (grow, sparing, flaky)),
            app.hold_then_step.enqueue(mark.path),
        ]
        for rule in ({}, {"throttle": 60}, {"debounce": 0.3}, {"keep_latest": True}):
            done += [app.echo.using(dedupe=Dedupe(str(rule), **rule)).enqueue(number) for number in range(2)]
        with psycopg.connect(url) as connection:
            done.append(app.dependencies.using(after=done[:13], dedupe="key", connection=connection).enqueue())
        for job in done:
            job.wait(60)
        failing = app.hold.using(delay=3600).enqueue(mark.path, fail=True)
        doomed = app.echo.using(after=app.echo.using(after=failing).enqueue()).enqueue()
        failing.set_priority(1)
        failing.run_now()
        reach(doomed, "failed")
        reach(expiring, "cancelled")
        problems(jobs)
    failing.retry()
    failing.cancel()
    failing.logs()
    failing.delete()
    for state in (None, "ready", "running", "failed", "scheduled"):
        jobs.find(state=state, limit=5)


@pytest.mark.parametrize("analyzed_at", ["never", 0, 30, "all done", ROWS])
def test_no_statement_reads_the_backlog(app, sql, postgres_url, costly, analyzed_at, mark, tmp_path):
    freeze_statistics(sql)
    app.jobs.pause("paused")
    filled = {"never": 0, "all done": ROWS // 10}.get(analyzed_at, analyzed_at)
    fill(sql, 1, filled)
    if analyzed_at == "all done":
        sql("UPDATE ipq_jobs SET state = 'succeeded', finished_at = created_at, pending = 0")
        sql("DELETE FROM ipq_parked; UPDATE ipq_edges SET open = 0")
    if analyzed_at != "never":
        sql("VACUUM ANALYZE")
    fill(sql, filled + 1, ROWS)
    # One tenant has a long line of its own, and a few jobs are old enough to prune.
    app.jobs.task(lambda key: None, name="busy", rate=Rate(1, per=3600, key=lambda key: key)).enqueue_many(
        [("tenant",)] * 2 * MOST_ROWS
    )
    sql(f"UPDATE ipq_jobs SET finished_at = 1 WHERE state = 'succeeded' AND turn > {ROWS - 20}")
    costly.clear()
    ordinary_work(app, postgres_url, mark, tmp_path)
    assert sql("SELECT count(*) FROM ipq_jobs WHERE finished_at = 1") == [0]
    assert not costly, "\n\n".join(f"{cost}\n{statement}" for statement, cost in costly.items())


def lookups(session, statement, types):
    """The indexes that a statement's generic plan reads, each with what it looks for there."""
    declared, given = (f"({', '.join(parts)})" if types else "" for parts in (types, ["NULL"] * len(types)))
    session.run(f"PREPARE probe {declared} AS {statement}", None)
    plan = session.run(f"EXPLAIN (FORMAT JSON) EXECUTE probe {given}", None)[1][0]["Plan"]
    session.run("DEALLOCATE probe", None)
    scans = [node for node in nodes(plan) if "Relation Name" in node and node["Node Type"] != "ModifyTable"]
    return sorted(
        (n["Node Type"].replace(" Only", ""), n.get("Index Name", ""), n.get("Index Cond", "")) for n in scans
    )


def test_a_prepared_statement_gets_one_plan_whatever_the_tables_hold(app, sql, postgres_url, mark, tmp_path):
    """Its plan is kept while they grow."""
    database = app.jobs.database
    freeze_statistics(sql)
    ordinary_work(app, postgres_url, mark, tmp_path)
    prepared = {
        statement: types
        for writer in database._writers.items
        for statement, types in writer._link.execute(
            "SELECT statement, CAST(parameter_types AS text[]) FROM pg_prepared_statements"
        )
    }
    assert len(prepared) > 20
    tables = ", ".join(sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 'ipq%' AND tablename <> 'ipq_schema'"))
    plans = {statement: {} for statement in prepared}
    for rows, is_analyzed in [(0, False), (0, True), (30, True), (ROWS, False), (ROWS, True)]:
        sql(f"TRUNCATE {tables}")
        fill(sql, 1, rows)
        if is_analyzed:
            sql("VACUUM ANALYZE")
        for statement, types in prepared.items():
            plans[statement][str(database.write(lookups, statement, types))] = (rows, is_analyzed)
    unsteady = {statement: found for statement, found in plans.items() if len(found) > 1}
    assert not unsteady, "\n\n".join(
        f"{' '.join(one.split())}\n{pformat(found, width=900)}" for one, found in unsteady.items()
    )
