"""Secrets in the less obvious places."""

import hashlib

import pytest

LONG_KEY = "".join(f"hunter2{hashlib.sha256(bytes([n])).hexdigest()[:4]}" for n in range(200))


@pytest.fixture
def jobs(sqlite_jobs):
    return sqlite_jobs


def assert_hidden(client, job):
    for path in ("jobs", "failures", f"jobs/{job.id}"):
        for prefix in ("", "api/"):
            assert "hunter2" not in client.get(prefix + path).raise_for_status().text, path
    assert client.get("api/jobs?search=hunter2").json()["jobs"] == []


@pytest.mark.parametrize(
    "arguments",
    [
        ("quoted before it is named: hunter2", "hunter2"),
        ("cut in the middle when stored", LONG_KEY),
        ("one of many: hunter2-0", [f"hunter2-{n}" for n in range(300)]),
        ("two that start alike", ["the-same-start-and-a-longer-end", "the-same-start-hunter2"]),
        ("401 for https://example.com/v1?page=2&access_token=hunter2",),
        ("https://example.com/maps?key=hunter2",),
        ('{"user": "ann", "password": "a \\" hunter2"}',),
        ("Login(user='ann', password='a hunter2')",),
        ([["Accept", "*/*"], ["Authorization", "Bearer hunter2"]],),
        ({"redis://:hunter2@cache": "down"},),
    ],
    ids=lambda arguments: str(arguments[0])[:30],
)
def test_a_secret_is_hidden(client, shop, arguments):
    [job] = shop.failed(arguments)
    assert_hidden(client, job)


def test_star_args_have_a_name(client, jobs):
    assert_hidden(client, jobs.task(lambda user, *tokens: None, name="push").enqueue("ann", "hunter2"))


def test_the_error_of_a_task_that_is_gone(client, jobs, shop):
    [job] = shop.failed(("refused", "hunter2"))
    del jobs.definitions["fail"]
    assert_hidden(client, job)


def test_innocent_text_is_left_alone(api, shop):
    texts = ["login(token=token)", "https://example.com/?page=2&author=ann", "{'user': 'ann'}", [["a", "b"]], "True"]
    job = shop.echo.enqueue(texts, credentials={"verified": True})
    assert api(f"jobs/{job.id}")["args"] == [texts]
