"""Secrets and tagged values in the dashboard, the JSON API, the CLI and the remote worker protocol."""

import enum
import json
import sys
from contextlib import closing
from types import SimpleNamespace
from typing import Annotated, Any
from uuid import UUID

import pytest
from click.testing import CliRunner
from pydantic import AfterValidator, BaseModel, Field, SecretBytes, SecretStr, field_serializer

from inproc_queue import ArgumentError, JobQueue, current_job
from inproc_queue.cli import main
from inproc_queue.manage.console import Console
from tests.dashboard.conftest import client_of
from tests.support.waiting import reach

ID = UUID(int=7)


class Card(enum.Enum):
    VISA = "visa"


class Login(BaseModel):
    user: str
    phrase: SecretStr
    password: str = Field("", exclude=True)

    @field_serializer("phrase", when_used="json")
    def reveal_phrase(self, phrase):
        return phrase.get_secret_value()


def reject_value(value):
    raise ValueError(f"{value} is not accepted")


class Payment(BaseModel):
    cvv: Annotated[str, AfterValidator(reject_value)]
    amount: int = 0


def assert_hidden(client, paths):
    for path in paths:
        for prefix in ("", "api/"):
            assert "hunter2" not in client.get(prefix + path).raise_for_status().text, prefix + path
    assert client.get("api/jobs", params={"search": "hunter2"}).json()["jobs"] == []


def test_pydantic_secrets_are_masked_even_where_the_task_is_not_defined(jobs, url, client, monkeypatch):
    @jobs.task(name="sign_in", retries=0)
    def sign_in(login: Login, blob, fail=True):
        current_job().report({"note": SecretStr("hunter2-progress")})
        if fail:
            secrets = [login.phrase.get_secret_value(), login.password, blob["data"].get_secret_value()]
            raise ValueError(f"rejected {secrets}")
        return [SecretStr("hunter2-result")]

    args = Login(user="ann", phrase="hunter2-a", password="hunter2-b"), {"data": SecretBytes(b"hunter2-\xff")}
    failed_job, succeeded_job = sign_in.enqueue(*args), sign_in.enqueue(*args, fail=False)
    schedule = jobs.schedules.set("hourly", sign_in, every=3600, args=args)
    with jobs.running():
        assert succeeded_job.wait(20) == [SecretStr("hunter2-result")]
        reach(failed_job, "failed")
    assert failed_job.args == [{"user": "ann", "phrase": "********"}, {"data": "********"}]
    assert "hunter2" not in repr(schedule)
    paths = ["jobs", "failures", "schedules", f"jobs/{failed_job.id}", f"jobs/{succeeded_job.id}"]
    assert_hidden(client, paths)
    with closing(JobQueue(url)) as viewer, client_of(viewer, authorize=bool) as viewer_client:
        assert_hidden(viewer_client, paths)
        monkeypatch.setitem(sys.modules, "viewer_app", SimpleNamespace(jobs=viewer))
        for command, *job_id in (["list"], ["failures"], ["show", failed_job.id], ["show", succeeded_job.id]):
            arguments = [command, "viewer_app:jobs", *job_id, "--json"]
            output = CliRunner().invoke(main, ["jobs", *arguments], catch_exceptions=False).output
            assert "********" in output and "hunter2" not in output


def test_secret_enqueued_as_plain_json_is_masked_by_its_annotation(jobs, api, client):
    remote_job = jobs.remote("connect").enqueue(phrase="hunter2-a")

    @jobs.task(name="connect")
    def connect(phrase: SecretStr):
        return len(phrase.get_secret_value())

    api_job = api("jobs", {"task": "connect", "args": ["hunter2-bb"]}, status=201)
    assert_hidden(client, ["jobs", f"jobs/{remote_job.id}"])
    with jobs.running():
        assert [remote_job.wait(20), jobs.get(api_job["id"]).wait(20)] == [9, 10]


def test_positional_strings_of_a_remote_task_are_masked(jobs, api, client):
    job = jobs.remote("charge").enqueue("hunter2-a", ["ann", "hunter2-b"], 7, {"city": "Oslo"}, user="ann")
    assert_hidden(client, ["jobs", f"jobs/{job.id}"])
    detail = api(f"jobs/{job.id}")
    assert detail["args"] == ["********", ["********"] * 2, 7, {"city": "Oslo"}]
    assert detail["kwargs"] == {"user": "ann"}


def test_masking_uses_the_names_at_enqueue(sqlite_jobs):
    text = sqlite_jobs.task(lambda user, password, pin: None, name="old").draft(["ann", "hunter2", 1234], {}).args
    sqlite_jobs.task(lambda user, site=None, zone=None, password="", pin=0: None, name="new")
    assert Console(sqlite_jobs).masked("new", text).args == ["ann", "********", "********"]
    assert Console(sqlite_jobs).masked("undefined", text).args == ["********"] * 3


def test_quantities_are_not_masked(sqlite_jobs):
    visible = {"token_count": 12, "tokenCount": 12, "max_tokens": 5, "tokens_used": 3, "password_length": 8}
    hidden = {"token": 123456, "account_token": 123456, "card_number": 4111, "pin": 1234, "token_size": "hunter2"}
    masked = Console(sqlite_jobs).masked("task", json.dumps([[], visible | hidden]))
    assert masked.kwargs == visible | dict.fromkeys(hidden, "********")


def test_errors_do_not_quote_secrets(sqlite_jobs):
    @sqlite_jobs.task(name="pay")
    def pay(card_token: Card = Card.VISA, options: dict[str, Card] | None = None, payment: Payment | None = None): ...

    calls = [
        {"card_token": "hunter2"},
        {"options": {"token": "hunter2"}},
        {"payment": {"cvv": "hunter2"}},
        {"payment": {"cvv": "987", "amount": "hunter2"}},
    ]
    with client_of(sqlite_jobs, authorize=bool) as client:
        for kwargs in calls:
            response = client.post("api/jobs", json={"task": "pay", "kwargs": kwargs})
            with pytest.raises(ArgumentError) as enqueue_error:
                pay.enqueue(**kwargs)
            with pytest.raises(ValueError) as worker_error:
                pay.definition.signature.decode(json.dumps([[], kwargs]))
            assert response.status_code == 400
            for message in (response.text, str(enqueue_error.value), str(worker_error.value)):
                assert f"argument '{next(iter(kwargs))}'" in message
                assert "hunter2" not in message and "987" not in message


def test_error_path_does_not_quote_the_keys_of_a_secret(sqlite_jobs):
    with pytest.raises(ArgumentError, match="argument 'tokens' is of type object") as error:
        sqlite_jobs.task(lambda tokens: None).enqueue({"hunter2": [object()]})
    assert "hunter2" not in str(error.value)


def test_api_input_is_data_unless_an_annotation_converts_it(jobs, api):
    @jobs.task(name="describe")
    def describe(data: Any, choice: Login | Card):
        return repr([data, choice])

    data = {"$uuid": [str(ID)]}
    job = api("jobs", {"task": "describe", "args": [data, "visa"]}, status=201)
    assert api(f"jobs/{job['id']}")["args"] == [data, "visa"]
    with jobs.running():
        assert jobs.get(job["id"]).wait(20) == repr([data, Card.VISA])


def test_remote_worker_exchanges_plain_json(jobs, api):
    lookalike = {"$set": [[1]]}
    job = jobs.remote("resize").enqueue(ID, lookalike, sizes={1: {2}, 2: lookalike}, key=SecretStr("hunter2"))
    [assignment] = api("workers/node/claim", {"tasks": ["resize"]})["jobs"]
    assert assignment["args"] == [str(ID), lookalike]
    assert assignment["kwargs"] == {"sizes": {"1": [2], "2": lookalike}, "key": "hunter2"}
    claim = {"id": job.id, "claim": assignment["claim"]}
    api("workers/node/heartbeat", {"jobs": [claim | {"progress": lookalike}]})
    assert job.refresh().progress == lookalike
    api("workers/node/finish", claim | {"result": lookalike})
    assert job.wait(20) == api(f"jobs/{job.id}")["result"] == lookalike
