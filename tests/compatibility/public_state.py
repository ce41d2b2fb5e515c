"""What the public API reports about a queue, limited to the attributes and fields of release 0.1."""

import json
import warnings

from inproc_queue import QueueError
from inproc_queue.dashboard import Dashboard

with warnings.catch_warnings(action="ignore"):  # Starlette deprecates its httpx client.
    from starlette.testclient import TestClient

JOB_ATTRIBUTES = """id state finished task queue priority args kwargs attempts error progress overdue worker
                    created_at run_at started_at finished_at"""
ATTEMPT_ATTRIBUTES = "number outcome worker started_at finished_at error_class message traceback"
LOG_ATTRIBUTES = "attempt level message"
SCHEDULE_ATTRIBUTES = "name task queue args kwargs paused in_code runs next_at last_at last_job"


def create_client(jobs):
    return TestClient(Dashboard(jobs, authorize=lambda request: True))


def get_attributes(instance, names):
    return {name: getattr(instance, name) for name in names.split()}


def select_fields(items, names):
    return [{name: item[name] for name in names.split()} for item in items]


def describe_job(job):
    try:
        result = repr(job.result)
    except QueueError as error:
        result = type(error).__name__
    return get_attributes(job, JOB_ATTRIBUTES) | {
        "result": result,
        "errors": [get_attributes(attempt, ATTEMPT_ATTRIBUTES) for attempt in job.errors],
        "logs": [get_attributes(line, LOG_ATTRIBUTES) for line in job.logs()],
    }


def read_public_state(jobs):
    """Return JSON values, keyed by what they describe."""
    with create_client(jobs) as client:

        def get_json(path):
            return client.get(f"/api/{path}").raise_for_status().json()

        periods = select_fields(get_json("history"), "at succeeded failed retried mean_wait")
        state = {
            "counts": jobs.counts(),
            "ready order": [job.id for job in jobs.find(state="ready")],
            "queues": select_fields(get_json("queues"), "name counts paused concurrency rate per"),
            "history": [period for period in periods if period["succeeded"] + period["failed"] + period["retried"]],
            "recurrences": select_fields(get_json("schedules"), "name cron every timezone"),
            "schedules": [get_attributes(schedule, SCHEDULE_ATTRIBUTES) for schedule in jobs.schedules.all()],
        }
        for job in jobs.find(limit=1000):
            state[f"job {job.id}"] = describe_job(job) | {"edges": sorted(get_json(f"jobs/{job.id}/flow")["edges"])}
    return json.loads(json.dumps(state, default=str))
