"""An invalid path or a deeply nested value gives one short error line that names the cause."""

import os

import pytest
from click.testing import CliRunner

from inproc_queue import ConfigError
from inproc_queue.cli import main
from inproc_queue.options import resolve


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_check_error(*arguments, target="app:jobs", **variables):
    result = CliRunner().invoke(main, ["check", target, *arguments], env=variables, catch_exceptions=False)
    [line] = result.output.splitlines()
    assert result.exit_code == 1 and len(line) < 500
    return line


@pytest.mark.parametrize("option", ["config", "pidfile"])
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("~no-such-user/file", "unknown user"),
        (".", "is a directory"),
        pytest.param("x" * 300, "too long", id="long name"),
        pytest.param("x/" * 5000, "too long", id="long path"),
        ("loop", "symbolic links"),
        ("file/file", "Not a directory"),
        ("a\nb", "line break"),
    ],
)
def test_invalid_path_in_a_flag_or_variable(tmp_path, option, path, cause):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    variable = f"INPROC_QUEUE_{option.upper()}"
    flag_error, variable_error = get_check_error(f"--{option}={path}"), get_check_error(**{variable: path})
    assert f"--{option}" in flag_error and cause in flag_error
    assert variable in variable_error and cause in variable_error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'pidfile = "a\\u0000b"', "NUL character"),
        (b'pidfile = ""', "pidfile must be a path"),
        (b'"a\\nb" = 1', "unknown run option"),
        (b'max_memory = "' + b"9" * 400 + b'"', "such as 512MB"),
        ("threads = 2".encode("utf-16"), "not UTF-8"),
        (b"workers = " + b"[" * 50_000, "nested too deeply"),
        (b"a." * 100_000 + b"a = 1", "nested too deeply"),
        (b"[" + b"'a' . \"b\"." * 50_000 + b"a]", "nested too deeply"),
        (b"#" * 1_000_001, "more than 1,000,000 characters"),
    ],
    ids=lambda value: f"{value!r:.20}",
)
def test_invalid_file_content(tmp_path, content, cause):
    (tmp_path / "queue.toml").write_bytes(content)
    error = get_check_error("--config=queue.toml")
    assert "queue.toml" in error and cause in error


def test_deeply_nested_json_in_a_flag_or_variable():
    assert "--workers is nested too deeply" in get_check_error("--workers=" + "[" * 100_000)
    assert "INPROC_QUEUE_WORKERS is nested too deeply" in get_check_error(INPROC_QUEUE_WORKERS="[" * 100_000)


@pytest.mark.parametrize("option", ["workers", "threads", "shutdown-timeout", "max-memory"])
@pytest.mark.parametrize("value", ["\udcff", "x" * 10_000], ids=["not UTF-8", "long"])
def test_malformed_flag_value(option, value):
    assert f"--{option} must be" in get_check_error(f"--{option}={value}")


@pytest.mark.parametrize("target", [".app:jobs", "a." * 5000 + "a:jobs"], ids=["relative", "deep"])
def test_invalid_target(target):
    assert 'must look like "myapp:jobs"' in get_check_error(target=target)


def test_deleted_working_directory(tmp_path, monkeypatch):
    (tmp_path / "release").mkdir()
    monkeypatch.chdir("release")
    (tmp_path / "release").rmdir()
    assert "working directory was deleted" in get_check_error()
    with pytest.raises(ConfigError, match="working directory that was deleted"):
        resolve({"pidfile": "queue.pid"})


def test_path_is_expanded_and_need_not_exist(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve({"pidfile": "~/run/queue.pid"}).pidfile == str(tmp_path / "run/queue.pid")
    assert resolve({"pidfile": "queue.pid"}).pidfile == os.path.join(os.getcwd(), "queue.pid")
