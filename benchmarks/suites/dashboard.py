"""How quick the dashboard is over a million jobs, and what an open one costs the workers."""

import base64
import http.client
import json
import statistics
import threading
import time
from functools import partial

from benchmarks.harness.model import Case, Figures, Goal, Table, ratio
from benchmarks.harness.processes import free_port, is_listening, wait_until
from benchmarks.harness.trial import Trial
from benchmarks.systems import DATABASES, POSTGRES

PAGES = {
    "Overview": "",
    "Queues": "queues",
    "Jobs": "jobs",
    "Succeeded": "jobs?state=succeeded",
    "One queue": "jobs?queue=queue-3",
    "Search": "jobs?search=nowhere",
    "One job": "jobs/{job}",
    "Failures": "failures",
    "Schedules": "schedules",
    "Processes": "processes",
    "Metrics": "metrics",
}
REFRESH = 2.0
RATE = "Jobs/s"


class Browser:
    def __init__(self, trial: Trial, mode: str) -> None:
        self.port = free_port()
        command = ["uvicorn", "benchmarks.apps.dashboard_app:app", f"--port={self.port}", "--no-access-log"]
        trial.start(command, INPROC_QUEUE_MODE=mode)
        wait_until(lambda: is_listening(self.port), "uvicorn to listen", timeout=60)

    def ask(self, path: str, body: object = None) -> bytes:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        headers = {"Authorization": f"Basic {base64.b64encode(b'admin:bench').decode()}"}
        connection.request("POST" if body else "GET", f"/jobs/{path}", body and json.dumps(body), headers)
        response = connection.getresponse()
        content = response.read()
        connection.close()
        if response.status != 200:
            raise RuntimeError(f"/jobs/{path} answered {response.status}: {content[:500]!r}")
        return content

    def watch(self, seconds: float) -> None:
        """As the overview's own script does."""
        for _ in range(max(1, round(seconds / REFRESH))):
            self.ask("")
            time.sleep(REFRESH)


def fill(trial: Trial) -> Figures:
    """The finished jobs are made with SQL: running them would take minutes, and leave the same rows."""
    share, database = trial.size(100_000), trial.client.jobs.database
    for tenth in range(10):
        trial.client.fill(range(share), queue=f"queue-{tenth % 5}", delay=86_400 * (tenth == 9))
    finish = "UPDATE ipq_jobs SET finished_at = :now, started_at = :now, attempts = 1, {} WHERE state = 'ready' AND {}"
    failed = "state = 'failed', error = 'ConnectionError: no answer to request ' || seq"
    for first in range(0, 8 * share, 20_000):
        stretch = f"seq > {first} AND seq <= {min(first + 20_000, 8 * share)}"
        database.write(lambda tx, where=stretch: tx.execute(finish.format(failed, f"{where} AND seq / 8 * 8 = seq")))
        database.write(lambda tx, where=stretch: tx.execute(finish.format("state = 'succeeded'", where)))
    if trial.system is POSTGRES:
        import psycopg

        with psycopg.connect(trial.url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE ipq_jobs")  # As autovacuum would have, over the hours.
    return {}


def pages(trial: Trial) -> Figures:
    browser = Browser(trial, "off")
    job = trial.client.jobs.find(state="ready", limit=1)[0].id

    def milliseconds(path: str) -> float:
        browser.ask("api/jobs/cancel", {"queue": "none"})  # After any action, the totals are counted afresh.
        started = time.perf_counter()
        browser.ask(path.format(job=job))
        return 1000 * (time.perf_counter() - started)

    return {f"{name}, ms": statistics.median(milliseconds(path) for _ in range(5)) for name, path in PAGES.items()}


def drain(trial: Trial, is_open: bool) -> Figures:
    numbers = range(trial.size(300_000))
    trial.client.fill(numbers)
    trial.client.jobs.pause("default")
    browser = Browser(trial, "async")
    browser.ask("")
    if is_open:
        threading.Thread(target=browser.watch, args=(600,), daemon=True).start()
    trial.client.jobs.resume("default")
    return {RATE: trial.rate(numbers)}


def slowest(label: str, medians: dict[str, Figures]) -> float:
    return max(medians[label].values())


TABLES = [
    Table(
        "Dashboard pages over a million jobs",
        "Five queues hold 700,000 succeeded, 100,000 failed, 100,000 ready and 100,000 scheduled jobs. Each page is "
        "fetched from uvicorn with nothing cached, which is its worst case. The search finds nothing, so it runs "
        "for as long as one request may.",
        [Case(name, system, pages, fill) for name, system in DATABASES.items()],
        goals=[
            Goal(f"The slowest page on {name}", partial(slowest, name), at_most=200, unit="ms") for name in DATABASES
        ],
        repeat=3,
    ),
    Table(
        "Workers beside an open dashboard",
        "300,000 jobs in async mode under uvicorn, where the dashboard shares the workers' process, while the "
        f"overview is fetched every {REFRESH:g} s.",
        [
            Case(f"{name}, {'open' if is_open else 'closed'}", system, partial(drain, is_open=is_open))
            for name, system in DATABASES.items()
            for is_open in (False, True)
        ],
        goals=[
            Goal(f"{name}, open against closed", ratio(RATE, f"{name}, open", f"{name}, closed"), at_least=0.95)
            for name in DATABASES
        ],
        repeat=5,
    ),
]
