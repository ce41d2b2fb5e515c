from datetime import timedelta

import pytest

from inproc_queue import ConfigError
from inproc_queue.options import Pool, resolve

APP = "from inproc_queue import JobQueue\njobs = JobQueue()\n@jobs.task(queue='mail')\ndef send(): ...\n"


def test_defaults():
    options = resolve({})
    assert (options.mode, options.shutdown_timeout, options.recurring) == ("async", 25, True)
    assert options.workers == (Pool(("*",), threads=8, coroutines=100, processes=1),)
    assert resolve({}, standalone=True).mode == "fork"


def test_flags_beat_variables_which_beat_keywords_which_beat_the_file(write, monkeypatch):
    config = write("queue.toml", "threads = 1\ncoroutines = 1\nprocesses = 1\nmax_jobs = 1")
    monkeypatch.setenv("INPROC_QUEUE_THREADS", "3")
    monkeypatch.setenv("INPROC_QUEUE_COROUTINES", "3")
    keywords = {"config": config, "threads": 2, "coroutines": 2, "processes": 2}
    options = resolve(keywords, {"threads": "4", "coroutines": None})
    assert (options.workers, options.max_jobs) == ((Pool(threads=4, coroutines=3, processes=2),), 1)


@pytest.mark.parametrize(
    ("name", "keyword", "text", "toml"),
    [
        ("mode", "fork", " Fork ", '"fork"'),
        ("queues", ["a", "b*"], "a, b*,", '["a", "b*"]'),
        ("threads", 2, " 2", "2"),
        ("workers", [{"queues": "a"}, {"threads": 1}], '[{"queues":"a"},{"threads":1}]', '[{queues="a"},{threads=1}]'),
        ("shutdown_timeout", timedelta(seconds=1.5), "1.5s", "1.5"),
        ("recycle_timeout", 0, "0", "0"),
        ("recurring", False, "OFF", "false"),
        ("loop", "own", "own", '"own"'),
        ("max_memory", 512, "0.5 GiB", '"512MB"'),
        ("pidfile", "queue.pid", "queue.pid", '"queue.pid"'),
    ],
)
def test_every_source_can_say_the_same(write, monkeypatch, name, keyword, text, toml):
    expected = resolve({name: keyword})
    assert expected != resolve({})
    assert resolve({}, {name: text}) == expected
    assert resolve({"config": write("queue.toml", f"{name.replace('_', '-')} = {toml}")}) == expected
    monkeypatch.setenv(f"INPROC_QUEUE_{name.upper()}", text)
    assert resolve({}) == expected


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffthreads = 2\r\n",
        "[inproc-queue]\nthreads = 2",
        "[project]\nname = 'shop'\n[tool.ruff]\nfix = true\n[tool.inproc-queue]\nthreads = 2",
        "[tool.inproc_queue]\nTHREADS = '2'",
    ],
)
def test_forms_of_the_file(tmp_path, monkeypatch, text):
    (tmp_path / "queue.toml").write_bytes(text.encode())
    monkeypatch.setenv("INPROC_QUEUE_CONFIG", str(tmp_path / "queue.toml"))
    assert resolve({}).workers == (Pool(threads=2),)


def test_pools_inherit_from_their_own_source_and_yield_to_a_higher_one(write):
    config = write("queue.toml", "threads = 2\n[[workers]]\nqueues = 'a'\n[[workers]]\nqueues = 'b'\nthreads = 3")
    assert resolve({"config": config}).workers == (Pool(("a",), 2), Pool(("b",), 3))
    assert resolve({"config": config, "threads": 5}).workers == (Pool(("a",), 5), Pool(("b",), 5))
    assert resolve({"config": config, "queues": "c"}).workers == (Pool(("c",), 2),)


def test_off_is_for_the_web_server_alone(local, monkeypatch):
    monkeypatch.setenv("INPROC_QUEUE_MODE", "off")
    assert resolve({}, standalone=True).mode == "fork"
    job = local.task(lambda: None).enqueue()
    with local.running(mode="async"), pytest.raises(TimeoutError):
        job.wait(0.1)


@pytest.mark.parametrize(
    ("keywords", "why"),
    [
        ({"thraeds": 2}, "unknown run option thraeds; did you mean 'threads'"),
        ({"xyzzy": 2}, "known: mode, queues"),
        ({"mode": "frok"}, "did you mean 'fork'"),
        ({"threads": 0}, "threads must be a whole number from 1"),
        ({"threads": True}, "threads must be a whole number"),
        ({"queues": "a*b"}, "only at the end"),
        ({"queues": []}, "must name queues"),
        ({"workers": 4}, "list of pools"),
        ({"workers": [{"mode": "fork"}]}, "unknown run option workers: mode"),
        ({"shutdown_timeout": "500ms"}, "must be seconds .* not '500ms'"),
        ({"shutdown_timeout": float("nan")}, "shutdown_timeout must be"),
        ({"max_memory": "lots"}, "such as 512MB"),
        ({"config": "missing.toml"}, "cannot read .*missing.toml"),
    ],
)
def test_bad_keywords(local, keywords, why):
    with pytest.raises(ConfigError, match=why), local.running(**keywords):
        pass


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("threads = ", "cannot read"),
        ("thread = 2", "queue.toml: thread; did you mean 'threads'"),
        ("max-jobs = 1\nmax_jobs = 2", "given twice"),
        ("[tool.inproc-queues]\nthreads = 2", r"no \[tool.inproc-queue\] table"),
        ("threads = 2\n[tool.inproc-queue]\nmode = 'fork'", "threads stands outside"),
        ("tool = 1", "unknown run option"),
        ("config = 'other.toml'", "cannot be set inside"),
    ],
)
def test_bad_files(write, text, why):
    with pytest.raises(ConfigError, match=why):
        resolve({"config": write("queue.toml", text)})


def test_a_misspelt_variable_stops_the_start_but_a_platforms_own_do_not(monkeypatch):
    for name in ("SERVICE_HOST", "SERVICE_PORT", "PORT", "PORT_80_TCP", "PORT_80_TCP_ADDR", "NAME", "HOST"):
        monkeypatch.setenv(f"INPROC_QUEUE_{name}", "x")
    monkeypatch.setenv("INPROC_QUEUE_THREADS", "")
    assert resolve({}).workers == (Pool(),)
    monkeypatch.setenv("INPROC_QUEUE_THREAD", "2")
    with pytest.raises(ConfigError, match="INPROC_QUEUE_THREAD; did you mean"):
        resolve({})


def test_the_command_line_reads_the_same_options(write, python):
    write("app.py", APP)
    write("queue.toml", "queues = 'images'")
    check = ("-m", "inproc_queue", "check", "app:jobs", "--config=queue.toml")
    assert "no worker takes queue 'mail'" in python(*check).stdout
    assert "no worker" not in python(*check, "--queues=mail", INPROC_QUEUE_QUEUES="video").stdout
    assert "--threads must be a whole number" in python(*check, "--threads=many", status=1).stderr
