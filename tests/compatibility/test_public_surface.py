"""The names that the manual of release 0.1 shows. Additions keep these tests passing; removals and renames do not."""

import inspect
import json
import logging
import os
import re
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
import sentry_sdk
from click.testing import CliRunner
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import inproc_queue
from inproc_queue import Abort, Concurrency, Dedupe, JobQueue, Rate, Retention, Snooze, current_job
from inproc_queue.cli import main
from inproc_queue.dashboard import Dashboard
from inproc_queue.health import registry
from inproc_queue.integrations import otel, sentry
from inproc_queue.options import resolve
from inproc_queue.testing import isolated
from tests.compatibility.public_state import create_client
from tests.support.waiting import wait_until

MODULE_NAMES = {
    "inproc_queue": """Abort ArgumentError Attempt BatchTask ClaimLost Concurrency ConfigError CurrentJob Dedupe
        Enqueuer Job JobCancelled JobEvent JobFailed JobNotFound JobQueue Outcome QueueError Rate ResultError
        Retention Schedule ScheduleNotFound Snooze State StorageError Task current_job""",
    "inproc_queue.errors": """Abort ArgumentError ClaimLost ConfigError JobCancelled JobFailed JobNotFound QueueError
        ResultError ScheduleNotFound Snooze StorageError""",
    "inproc_queue.health": "problems registry",
    "inproc_queue.dashboard": "Dashboard",
    "inproc_queue.testing": "isolated",
    "inproc_queue.testing.plugin": "job_queue",
    "inproc_queue.cli": "main",
    "inproc_queue.integrations.gunicorn": "install",
    "inproc_queue.integrations.asgi": "JobQueueMiddleware",
    "inproc_queue.integrations.flask": "init_app",
    "inproc_queue.integrations.otel": "instrument",
    "inproc_queue.integrations.sentry": "instrument",
    "inproc_queue.integrations.django": "DjangoQueue jobs",
    "inproc_queue.integrations.django.management.commands.runjobs": "Command",
}
EXCEPTION_BASES = {
    "ConfigError": "QueueError ValueError",
    "ArgumentError": "QueueError TypeError ValueError",
    "StorageError": "QueueError",
    "JobFailed": "QueueError",
    "JobCancelled": "JobFailed",
    "ResultError": "QueueError",
    "JobNotFound": "QueueError LookupError",
    "ScheduleNotFound": "QueueError LookupError",
    "ClaimLost": "QueueError",
    "Abort": "Exception",
    "Snooze": "Exception",
}

# Parameters before `*` keep their positions, and those after `/` keep their names.
FUNCTION_PARAMETERS = {
    "inproc_queue:JobQueue": "url * include lifespan retention max_size timeout",
    "inproc_queue:Retention": "* age count failed_age failed_count",
    "inproc_queue:Concurrency": "limit * key group excess",
    "inproc_queue:Rate": "limit per * key group",
    "inproc_queue:Dedupe": "key * throttle debounce keep_latest",
    "inproc_queue:Snooze": "delay * hold",
    "inproc_queue.health:problems": "jobs * patience",
    "inproc_queue.health:registry": "jobs",
    "inproc_queue.dashboard:Dashboard": "jobs * password username authorize read_only mask",
    "inproc_queue.testing:isolated": "jobs * start url",
    "inproc_queue.integrations.gunicorn:install": "target",
    "inproc_queue.integrations.asgi:JobQueueMiddleware": "app jobs * target",
    "inproc_queue.integrations.flask:init_app": "app jobs",
    "inproc_queue.integrations.otel:instrument": "jobs tracer_provider",
    "inproc_queue.integrations.sentry:instrument": "jobs * retries",
    "inproc_queue.integrations.django:DjangoQueue": "url",
}
# A key with two names is a method and its async form.
METHOD_PARAMETERS = {
    "queue": {
        "task": "",
        "batch_task": "size * wait",
        "remote": "name /",
        "configure": "* url include lifespan",
        "running": "",
        "transaction": "",
        "get aget": "job_id",
        "find afind": "* state task queue limit offset",
        "counts acounts": "* task queue",
        "where": "* state task queue",
        "pause apause": "queue",
        "resume aresume": "queue",
        "limit alimit": "queue * concurrency rate",
        "outcomes": "* timeout",
        "on": "event",
        "around": "wrapper /",
        "close": "",
    },
    "task": {
        "enqueue aenqueue": "",
        "enqueue_many aenqueue_many": "calls /",
        "using": "* delay run_at priority queue expires lifo dedupe after on_failure connection",
    },
    "job": {
        "refresh arefresh": "",
        "wait await_result": "timeout",
        "watch": "",
        "logs alogs": "",
        "cancel acancel": "",
        "retry aretry": "",
        "run_now arun_now": "",
        "reschedule areschedule": "* delay run_at",
        "set_priority aset_priority": "priority",
        "delete adelete": "",
    },
    "selection": dict.fromkeys(
        ["count acount", "retry aretry", "cancel acancel", "delete adelete", "run_now arun_now"], ""
    ),
    "schedules": {
        "set aset": "name task * cron every args kwargs timezone missed start end max_runs overlap",
        "get aget": "name",
        "all aall": "* limit offset",
        "pause apause": "name",
        "resume aresume": "name",
        "run_now arun_now": "name",
        "remove aremove": "name",
    },
    "current_job": {"report": "progress", "step astep": "name function", "add aadd": "jobs", "adependencies": ""},
    "isolated_queue": {
        "run arun": "* check",
        "advance aadvance": "by * check",
        "finish afinish": "job * within",
        "enqueued": "task /",
        "assert_enqueued": "task /",
        "assert_not_enqueued": "task /",
    },
    "dashboard": {"beside": "app prefix /", "wsgi": "environ start_response /"},
}
METHOD_PARAMETERS |= dict.fromkeys(["batch_task", "remote_task", "task_with_options"], METHOD_PARAMETERS["task"])
ATTRIBUTES = {
    "queue": "schedules",
    "task": "name __call__",
    "job": """id state finished task queue priority args kwargs result attempts error errors progress overdue worker
        created_at run_at started_at finished_at""",
    "attempt": "number outcome worker started_at finished_at error_class message traceback",
    "log_line": "attempt level message",
    "event": "id task queue attempt result error",
    "outcome": "job task queue state error",
    "schedule": "next_at last_at last_job runs paused in_code active",
    "process": "role host pid mode queues jobs memory state",
    "job_failed": "job",
    "isolated_queue": "now",
    "transaction": "__enter__ __exit__ __aenter__ __aexit__",
    "outcome_stream": "__enter__ __exit__ __aenter__ __aexit__ __iter__ __aiter__",
    "watch": "__iter__ __aiter__",
}
CURRENT_JOB_ATTRIBUTES = "id task queue attempt state cancelled meta dependencies"

STATES = "scheduled blocked ready running succeeded failed cancelled"
JOB_HOOKS = "enqueued started succeeded retrying failed"
PROCESS_HOOKS = """supervisor_start supervisor_stop worker_start worker_stop dispatcher_start dispatcher_stop
    scheduler_start scheduler_stop"""
TASK_OPTIONS = {
    "name": ["renamed"],
    "aliases": [["earlier"]],
    "queue": ["mail"],
    "priority": [-1],
    "retries": [0],
    "backoff": [1, lambda failures, error: 1],
    "retry_on": [ValueError, (ValueError, OSError)],
    "timeout": [1],
    "expires": [1],
    "on_crash": ["retry", "fail"],
    "concurrency": [2, Concurrency(1, excess="wait"), Concurrency(1, excess="discard")],
    "rate": [Rate(1)],
    "retention": [Retention()],
}
RECURRENCE_OPTIONS = {
    "timezone": ["Asia/Tokyo"],
    "missed": ["once", "skip", "all"],
    "start": [datetime(2020, 1, 1, tzinfo=UTC)],
    "end": [datetime(2200, 1, 1, tzinfo=UTC)],
    "max_runs": [1],
    "overlap": [False],
}
# Each is a keyword, a TOML key and, as INPROC_QUEUE_<NAME>, an environment variable.
RUN_OPTION_VALUES = {
    "mode": ["async", "fork", "off"],
    "queues": ["urgent,mail*"],
    "threads": [3],
    "coroutines": [3],
    "processes": [3],
    "workers": [[{"queues": "mail", "threads": 2, "coroutines": 2, "processes": 2}]],
    "shutdown_timeout": [3],
    "recycle_timeout": [3],
    "recurring": [False],
    "loop": ["server", "own"],
    "max_jobs": [3],
    "max_memory": [512, "2GB"],
    "pidfile": ["queue.pid"],
    "config": ["options.toml"],
}

RUN_FLAGS = """--mode --queues --threads --coroutines --processes --workers --shutdown-timeout --recurring
    --no-recurring --max-jobs --max-memory --pidfile --config"""
FILTER_FLAGS = "--state --queue --task --search --group"
COMMAND_FLAGS = {
    "run": f"{RUN_FLAGS} --reload",
    "check": RUN_FLAGS,
    "status": "--json",
    "health": "--patience",
    "dashboard": "--host --port --read-only --mask",
    "copy": "",
    "enqueue": "--args --kwargs --queue --priority --delay --run-at --expires --dedupe --wait",
    "jobs list": f"{FILTER_FLAGS} --limit --json",
    "jobs show": "--json",
    "jobs failures": "--json",
    "jobs retry": f"{FILTER_FLAGS} --all",
    "jobs run-now": f"{FILTER_FLAGS} --all",
    "jobs cancel": f"{FILTER_FLAGS} --all --yes",
    "jobs delete": f"{FILTER_FLAGS} --all --yes",
    "tail": "--state --queue --task --limit --json",
    "queues": "--json",
    "pause": "",
    "resume": "",
    "limit": "--concurrency --rate --per --none",
    "empty": "--yes",
    "schedules pause": "",
    "schedules resume": "",
    "schedules run-now": "",
    "schedules edit": "--cron --every --timezone",
    "schedules remove": "",
}


def add_prefix(prefix, fields):
    return " ".join(f"{prefix}.{field}" for field in fields.split())


# A dotted name is a field of a nested object, or of the objects in a nested list.
JOB_FIELDS = """id state queue task priority attempts call error progress stopping worker created_at run_at
    expires_at started_at finished_at"""
JOB_DETAIL_FIELDS = f"""{JOB_FIELDS} args kwargs parameters result waiting_because
    {add_prefix("history", "number outcome worker started_at finished_at error traceback")}
    {add_prefix("logs", "attempt at level message")}"""
OLDEST_FIELDS = add_prefix("oldest", "id queue task seconds")
QUEUE_FIELDS = f"name workers paused concurrency rate per {OLDEST_FIELDS} {add_prefix('counts', STATES)}"
SCHEDULE_FIELDS = "name task queue call when cron every timezone paused in_code active runs next_at last_at last_job"
PROCESS_FIELDS = "id role host pid mode queues tasks jobs memory started_at progress_at state"
FAILURE_FIELDS = "group task error jobs partial first_at last_at sample"
COMMAND_FIELDS = {
    "status": f"database {add_prefix('processes', PROCESS_FIELDS)} {add_prefix('queues.default', STATES)}",
    "jobs list": JOB_FIELDS,
    "jobs show {failed}": JOB_DETAIL_FIELDS,
    "jobs failures": FAILURE_FIELDS,
    "queues": QUEUE_FIELDS,
    "schedules": SCHEDULE_FIELDS,
}
GET_FIELDS = {
    "/api/overview": f"""{add_prefix("counts", STATES)} {OLDEST_FIELDS} {add_prefix("queues", QUEUE_FIELDS)}
        {add_prefix("warnings", "text queue task")}""",
    "/api/history?range=hour&queue=default": "at succeeded failed retried mean_wait",
    "/api/history?range=day": "at",
    "/api/history?range=week": "at",
    "/api/jobs?state=failed&queue=default&task=fail&search=abort&limit=5": f"next {add_prefix('jobs', JOB_FIELDS)}",
    "/api/jobs/{failed}": JOB_DETAIL_FIELDS,
    "/api/jobs/{failed}/flow": "jobs.id jobs.task jobs.state edges partial",
    "/api/failures": FAILURE_FIELDS,
    "/api/queues": QUEUE_FIELDS,
    "/api/schedules?limit=5&offset=0": SCHEDULE_FIELDS,
    "/api/processes": PROCESS_FIELDS,
}
METRIC_LABELS = {
    "inproc_queue_jobs": "queue state",
    "inproc_queue_oldest_wait_seconds": "queue",
    "inproc_queue_paused": "queue",
    "inproc_queue_unserved_tasks": "queue",
    "inproc_queue_runs_per_minute": "queue outcome",
    "inproc_queue_processes": "role state",
    "inproc_queue_memory_bytes": "host pid",
}


def assert_contains(actual_names, expected_names):
    assert set(expected_names.split()) - set(actual_names) == set()


def assert_has_attributes(instance, names):
    assert [name for name in names.split() if not hasattr(instance, name)] == [], instance


def assert_has_parameters(function, specification):
    positional, _, keyword_only = specification.partition("*")
    unnamed, _, named = (part.split() for part in positional.rpartition("/"))
    signature = inspect.signature(function)
    signature.bind_partial(*unnamed, *named)
    assert list(signature.parameters)[len(unnamed) :][: len(named)] == named, function
    assert_contains(signature.parameters, keyword_only)
    signature.bind_partial(*unnamed, **dict.fromkeys([*named, *keyword_only.split()]))


def list_fields(value):
    if isinstance(value, list):
        return {field for item in value for field in list_fields(item)}
    if isinstance(value, dict):
        return {*value, *(f"{name}.{field}" for name, item in value.items() for field in list_fields(item))}
    return set()


@pytest.fixture
def app(sqlite_url, monkeypatch):
    """A queue with a failed job, its dependent, a ready job, a schedule and a registered remote worker."""
    with closing(JobQueue(sqlite_url)) as jobs, create_client(jobs) as client:
        current_jobs = []

        @jobs.task(name="echo")
        def echo(value=None):
            assert_has_attributes(current_job(), CURRENT_JOB_ATTRIBUTES)
            current_jobs.append(current_job())
            return value

        @jobs.task(name="fail")
        def fail():
            logging.getLogger(__name__).warning("failing")
            raise Abort("failed")

        encode = jobs.remote("encode", queue="video")
        failed = fail.enqueue()
        echo.using(after=failed).enqueue()
        with isolated(jobs, url=sqlite_url) as queue:
            queue.run(check=False)
        ready = echo.enqueue()
        schedule = jobs.schedules.set("hourly", echo, every=3600)
        client.post("/api/workers/node-1/claim", json={"tasks": ["encode"]}).raise_for_status()
        monkeypatch.setitem(sys.modules, "surface_app", SimpleNamespace(jobs=jobs))
        monkeypatch.setattr(sys, "path", list(sys.path))
        yield SimpleNamespace(**locals())


@pytest.fixture
def instances(app):
    """One instance of each type that the manual describes."""
    jobs, events = app.jobs, []
    jobs.on("succeeded")(events.append)
    with isolated(jobs, url=app.sqlite_url) as isolated_queue, jobs.outcomes(timeout=20) as outcomes:
        isolated_queue.run()
        with pytest.raises(inproc_queue.JobFailed) as job_failed:
            app.failed.wait(timeout=20)
        yield {
            "queue": jobs,
            "task": app.echo,
            "batch_task": jobs.batch_task(2, name="batch")(lambda items: None),
            "remote_task": app.encode,
            "task_with_options": app.echo.using(priority=1),
            "job": app.ready.refresh(),
            "selection": jobs.where(),
            "schedules": jobs.schedules,
            "current_job": app.current_jobs[0],
            "isolated_queue": isolated_queue,
            "dashboard": Dashboard(jobs, password="password"),
            "attempt": app.failed.errors[0],
            "log_line": app.failed.logs()[0],
            "event": events[0],
            "outcome": next(iter(outcomes)),
            "schedule": app.schedule,
            "process": registry(jobs)[0],
            "job_failed": job_failed.value,
            "transaction": jobs.transaction(),
            "outcome_stream": outcomes,
            "watch": app.ready.watch(),
        }


def run_command(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("module", MODULE_NAMES)
def test_import_paths(module):
    assert_has_attributes(import_module(module), MODULE_NAMES[module])


def test_exported_names():
    assert_contains(inproc_queue.__all__, MODULE_NAMES["inproc_queue"])
    # Importing these two needs Django 6; tests/frameworks/test_django_backend.py does that.
    assert_contains(import_module("inproc_queue.integrations.django").__all__, "Backend queue_task")


def test_entry_points(pytestconfig):
    assert entry_points(group="console_scripts")["inproc-queue"].load() is main
    assert "inproc_queue.testing.plugin" in {entry.value for entry in entry_points(group="pytest11")}
    pytestconfig.getini("inproc_queue")  # Raises ValueError for an unknown key.


@pytest.mark.parametrize("name", EXCEPTION_BASES)
def test_exception_bases(name):
    exception = getattr(inproc_queue, name)
    assert_contains([base.__name__ for base in exception.__mro__], EXCEPTION_BASES[name])
    assert exception.__module__ == "inproc_queue.errors"  # `Attempt.error_class` stores this path.


@pytest.mark.parametrize("name", FUNCTION_PARAMETERS)
def test_function_parameters(name):
    assert_has_parameters(resolve_name(name), FUNCTION_PARAMETERS[name])


def test_methods_and_their_async_forms(instances):
    for instance_name, methods in METHOD_PARAMETERS.items():
        for names, parameters in methods.items():
            method, *async_forms = (getattr(instances[instance_name], name) for name in names.split())
            assert_has_parameters(method, parameters)
            assert all(map(inspect.iscoroutinefunction, async_forms)), names


def test_attributes(instances):
    for instance_name, names in ATTRIBUTES.items():
        assert_has_attributes(instances[instance_name], names)
    assert_contains(instances["queue"].counts(), STATES)


def test_option_values(app):
    for name, values in TASK_OPTIONS.items():
        for value in values:
            JobQueue().task(**{"name": "task", name: value})(lambda: None)
    for name, values in RECURRENCE_OPTIONS.items():
        for value in values:
            JobQueue().task(name="task", cron="0 3 * * *", **{name: value})(lambda: None)
    JobQueue().task(name="task", every=60)(lambda: None)
    assert [Snooze(1, hold=hold).hold for hold in ("key", "queue")] == ["key", "queue"]
    enqueued = [app.echo.using(after=app.failed, on_failure=value).enqueue() for value in ("fail", "run")]
    assert [job.refresh().state for job in enqueued] == ["failed", "ready"]
    assert app.echo.using(dedupe="key").enqueue() == app.echo.using(dedupe=Dedupe("key")).enqueue()


@pytest.mark.parametrize("name", RUN_OPTION_VALUES)
def test_run_options(name, tmp_path, monkeypatch):
    """The keyword, the variable and the TOML key have the same effect."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "options.toml").write_text("[tool.inproc-queue]\nthreads = 3")
    resolved_options = []
    for value in RUN_OPTION_VALUES[name]:
        resolved_options.append(expected := resolve({name: value}))
        with monkeypatch.context() as patch:
            patch.setenv(f"INPROC_QUEUE_{name.upper()}", value if isinstance(value, str) else json.dumps(value))
            assert resolve({}) == expected
        if name != "config":
            toml_value = json.dumps(value).replace('":', '" =')
            (tmp_path / "queue.toml").write_text(f"{name} = {toml_value}")
            assert resolve({"config": "queue.toml"}) == expected
    assert resolved_options[-1] != resolve({})


def test_url_variable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for expected_file in ("inproc-queue.db", "named.db"):
        with closing(JobQueue()) as jobs:
            jobs.remote("task").enqueue()
        assert (tmp_path / expected_file).exists()
        monkeypatch.setenv("INPROC_QUEUE_URL", "sqlite:///named.db")


def test_hook_names(app):
    fired = set()
    for name in f"{JOB_HOOKS} {PROCESS_HOOKS} before_fork".split():
        app.jobs.on(name)(lambda *event, name=name: fired.add(name))
    failing = app.jobs.task(name="divide", retries=1, backoff=0)(lambda: 1 / 0).enqueue()
    with app.jobs.running():
        wait_until(lambda: failing.refresh().finished and app.ready.refresh().finished and "scheduler_start" in fired)
    assert_contains(fired, f"{JOB_HOOKS} {PROCESS_HOOKS}")


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_command_flags(command):
    subcommand = main
    for name in command.split():
        subcommand = subcommand.commands[name]
    flags = [flag for parameter in subcommand.params for flag in (*parameter.opts, *parameter.secondary_opts)]
    assert_contains(flags, COMMAND_FLAGS[command])
    assert "Usage:" in run_command(*command.split(), "-h")


def test_command_json_fields(app):
    for command, fields in COMMAND_FIELDS.items():
        words = command.format(failed=app.failed.id).split()
        output = run_command(*words[:2], "surface_app:jobs", *words[2:], "--json")
        assert_contains(list_fields(json.loads(output)), fields)


def test_tail_json_fields(app, sqlite_url):
    command = [sys.executable, "-m", "inproc_queue", "tail", "inproc_queue:JobQueue()", "--json", "--limit=1"]
    environment = os.environ | {"INPROC_QUEUE_URL": sqlite_url}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        wait_until(lambda: app.echo.enqueue().cancel() and process.poll() is not None)
        assert_contains(json.load(process.stdout), "id state queue task error at")


def test_api_read_fields(app):
    for path, fields in GET_FIELDS.items():
        response = app.client.get(path.format(failed=app.failed.id)).raise_for_status()
        assert_contains(list_fields(response.json()), fields)
    [group] = [group for group in app.client.get("/api/failures").json() if group["task"] == "fail"]
    assert len(app.client.get("/api/jobs", params={"group": group["group"]}).json()["jobs"]) == 1
    cursor = app.client.get("/api/jobs?limit=1").json()["next"]
    assert len(app.client.get("/api/jobs", params={"cursor": cursor}).json()["jobs"]) == 2
    assert_contains(app.client.get("/health").json(), "status problems")
    assert_contains(app.client.get("/api/jobs/unknown").json(), "error")


def test_api_actions(app):
    def post(path, fields="", status=200, /, **body):
        response = app.client.post(f"/api/{path}", json=body)
        assert response.status_code == status, response.text
        assert_contains(list_fields(response.json()), fields)
        return response.json()

    options = {"queue": "mail", "priority": 1, "expires": 60, "dedupe": "key", "after": [app.ready.id]}
    post("jobs", JOB_FIELDS, 201, task="echo", kwargs={"value": 1}, run_at="2200-01-01T00:00:00Z", **options)
    job = post("jobs", JOB_FIELDS, 201, task="echo", args=[1], delay=60)
    for action in ("run-now", "cancel", "retry", "delete"):
        post(f"jobs/{job['id']}/{action}", "changed")
        post(f"jobs/{action}", "changed next", queue="other", task="echo", search="text", cursor=None)
    post("jobs/retry", "changed next", state="failed", group="0" * 16)
    post("queues/mail/pause")
    post("queues/mail/resume")
    post("queues/mail/limits", concurrency=1, rate=1, per=60)
    post("queues/mail/empty", "changed next", cursor=None)
    post("schedules/hourly/pause")
    post("schedules/hourly/resume")
    post("schedules/hourly/run-now", JOB_FIELDS, 201)
    post("schedules/hourly/edit", SCHEDULE_FIELDS, every=60)
    post("schedules/hourly/edit", SCHEDULE_FIELDS, cron="0 3 * * *", timezone="Asia/Tokyo")
    post("schedules/hourly/remove")
    post("jobs/cancel", "changed next", all=True)

    app.encode.enqueue_many([()] * 4)
    fields = f"lease {add_prefix('jobs', 'id claim task queue attempt args kwargs timeout meta')}"
    claimed = post("workers/node-1/claim", fields, tasks=["encode"], queues=["*"], limit=4, pid=1, memory=1)
    running = [{"id": job["id"], "claim": job["claim"]} for job in claimed["jobs"]]
    post("workers/node-1/heartbeat", "cancelled lost", jobs=[{**job, "progress": 0.5} for job in running])
    error = {"name": "Error", "message": "failed", "traceback": ""}
    completions = [{"result": 1}, {"error": "failed"}, {"error": error, "retry": False}, {"snooze": 60}]
    states = [post("workers/node-1/finish", **job, **body) for job, body in zip(running, completions, strict=True)]
    assert [response["state"] for response in states] == ["succeeded", "scheduled", "failed", "scheduled"]
    post("workers/node-1/leave")


def test_metric_names_and_labels(app):
    text = app.client.get("/metrics").raise_for_status().text
    labels = {name: re.findall(r'(\w+)="', pairs) for name, pairs in re.findall(r"^(\w+){(.*)}", text, re.MULTILINE)}
    for name, expected_labels in METRIC_LABELS.items():
        assert f"# TYPE {name} gauge" in text
        assert_contains(labels[name], expected_labels)
    assert_contains(re.findall(r'outcome="(\w+)"', text), "succeeded failed retried")
    assert_contains(re.findall(r'state="(\w+)"', text), f"{STATES} working")


def test_span_attributes(app):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.instrument(app.jobs, provider)
    with isolated(app.jobs, url=app.sqlite_url) as queue:
        queue.run()
    [span] = [span for span in exporter.get_finished_spans() if span.name == "process echo"]
    expected_attributes = {
        "messaging.system": "inproc-queue",
        "messaging.operation.type": "process",
        "messaging.destination.name": "default",
        "messaging.message.id": app.ready.id,
        "inproc_queue.task": "echo",
        "inproc_queue.attempt": 1,
    }
    assert span.kind.name == "CONSUMER"
    assert expected_attributes.items() <= dict(span.attributes).items()


def test_sentry_tags(app):
    events = []
    sentry_sdk.init(before_send=lambda event, hint: events.append(event), default_integrations=False)
    try:
        sentry.instrument(app.jobs)
        with isolated(app.jobs) as queue:
            app.fail.enqueue()
            queue.run(check=False)
    finally:
        sentry_sdk.get_client().close()
        sentry_sdk.get_global_scope().set_client(None)
    assert_contains(events[0]["tags"], "job.id job.task job.queue job.attempt")
