"""Run options. Flags beat `INPROC_QUEUE_*` variables, which beat keywords, which beat the TOML file."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import msgspec

from . import checks
from .errors import ConfigError
from .option_values import POOL_OPTIONS, RUN_OPTIONS, parse

PREFIX = "INPROC_QUEUE_"
OTHER_VARIABLES = ("url", "target", "dashboard_password")
MAX_CONFIG_LENGTH = 1_000_000
MAX_KEY_DEPTH = 100
_DOTTED_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""

log = logging.getLogger("inproc_queue")


class PoolKeywords(TypedDict, total=False):
    queues: str | Sequence[str]
    threads: int
    coroutines: int
    processes: int


class RunKeywords(PoolKeywords, total=False):
    mode: Literal["async", "fork", "off"]
    workers: Sequence[PoolKeywords]
    shutdown_timeout: checks.Duration
    recycle_timeout: checks.Duration
    recurring: bool
    loop: Literal["server", "own"]
    max_jobs: int
    max_memory: int | str
    pidfile: str | os.PathLike[str]
    config: str | os.PathLike[str]


class Pool(msgspec.Struct, frozen=True):
    queues: tuple[str, ...] = ("*",)
    threads: int = 8
    coroutines: int = 100
    processes: int = 1


class RunOptions(msgspec.Struct, frozen=True):
    mode: str = "async"
    workers: tuple[Pool, ...] = (Pool(),)
    shutdown_timeout: float = 25.0
    recycle_timeout: float = 600.0
    recurring: bool = True
    loop: str = "server"
    max_jobs: int | None = None
    max_memory: int | None = None
    """In bytes."""
    pidfile: str | None = None


def queue_rank(patterns: Sequence[str], queue: str) -> int | None:
    """The place of the first pattern that selects the queue."""
    for rank, pattern in enumerate(patterns):
        if queue.startswith(pattern[:-1]) if pattern.endswith("*") else queue == pattern:
            return rank
    return None


def resolve(
    keywords: Mapping[str, Any], flags: Mapping[str, Any] | None = None, *, standalone: bool = False
) -> RunOptions:
    chosen: dict[str, Any] = {"mode": "fork" if standalone else "async"}
    pools: list[dict[str, Any]] = [{}]
    pool_defaults: dict[str, Any] = {}
    for layer in _layers(keywords, flags or {}):
        if standalone and layer.get("mode") == "off":  # That is meant for the web server beside it.
            del layer["mode"]
        for_all_pools = {name: layer.pop(name) for name in POOL_OPTIONS if name in layer}
        pool_defaults |= for_all_pools
        if "workers" in layer:
            pools = layer.pop("workers")
        elif "queues" in for_all_pools:  # The pools of a weaker source were for other queues.
            pools = [{}]
        else:
            pools = [pool | for_all_pools for pool in pools]
        chosen |= layer
    return RunOptions(workers=tuple(Pool(**pool_defaults | pool) for pool in pools), **chosen)


def _layers(keywords: Mapping[str, Any], flags: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What each source says, the weakest first."""
    layers = [
        parse(keywords, RUN_OPTIONS),
        parse(_environment(), RUN_OPTIONS, lambda name: PREFIX + name.upper()),
        parse(flags, RUN_OPTIONS, lambda name: f"--{name.replace('_', '-')}"),
    ]
    if paths := [layer.pop("config") for layer in layers if "config" in layer]:
        path = paths[-1]
        layers.insert(0, parse(_read_toml(path), RUN_OPTIONS, lambda name: f"{path}: {name}"))
        if "config" in layers[0]:
            raise ConfigError(f"{path}: config cannot be set inside a configuration file")
    return layers


def _environment() -> dict[str, str]:
    found = {}
    for variable, value in os.environ.items():
        name = variable.upper().removeprefix(PREFIX).lower()
        if not variable.upper().startswith(PREFIX) or name in OTHER_VARIABLES or not value.strip():
            continue
        if name in RUN_OPTIONS:
            found[name] = value
        elif suggestion := checks.hint(name, [*RUN_OPTIONS, *OTHER_VARIABLES]):
            raise ConfigError(f"unknown run option {variable}{suggestion}")
        else:  # Platforms make up such variables for a service that is named after the queue.
            log.warning("Ignoring %s, which is not a run option", variable)
    return found


def _load_toml_document(path: str) -> dict[str, Any]:
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_LENGTH + 1)
        if len(text) > MAX_CONFIG_LENGTH:
            raise ValueError(f"it has more than {MAX_CONFIG_LENGTH:,} characters")
        # tomllib's time and memory are quadratic in the number of parts of a dotted key.
        if re.search(f"(?:{_DOTTED_KEY_PART}){{{MAX_KEY_DEPTH}}}", text):
            raise ValueError(f"a key is nested too deeply, with more than {MAX_KEY_DEPTH} parts")
        return tomllib.loads(text)
    except OSError as error:
        cause = error.strerror
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except RecursionError:
        cause = "a value is nested too deeply"
    except ValueError as error:
        cause = str(error)
    raise ConfigError(f"cannot read the configuration in {path}: {cause}")


def _read_toml(path: str) -> Mapping[str, Any]:
    document = _load_toml_document(path)
    tables = document["tool"] if isinstance(document.get("tool"), dict) else document
    for name, table in tables.items():
        if name.lower().replace("_", "-") == "inproc-queue" and isinstance(table, dict):
            if strays := sorted(document.keys() & RUN_OPTIONS.keys()):
                raise ConfigError(f"{path}: {strays[0]} stands outside the [{name}] table; move it there")
            return table
    if tables is not document:
        raise ConfigError(f"{path} has no [tool.inproc-queue] table")
    return document
