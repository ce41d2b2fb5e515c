"""Finding a queue from a target such as `myapp:jobs` or `shop:create_queue()`."""

import os
import re
import sys
from functools import reduce
from importlib import import_module

from . import checks, django_setup
from .definition import module_name
from .errors import ConfigError
from .queue import JobQueue

_TARGET = re.compile(r"(?P<module>[\w-][\w.-]{0,199}) *: *(?P<name>[\w.]+) *(?P<call>\( *\))?")


def check_target(target: str) -> re.Match[str]:
    if isinstance(target, str) and (match := _TARGET.fullmatch(target.strip())):
        return match
    raise ConfigError(f'the target must look like "myapp:jobs" or "myapp:create_queue()", not {target!r:.80}')


def load_queue(target: str) -> JobQueue:
    match = check_target(target)
    name = match["module"].removesuffix(".py")
    try:
        working_directory = os.getcwd()
    except FileNotFoundError:
        raise ConfigError(f"cannot import {name!r}: the working directory was deleted") from None
    if working_directory not in sys.path and "" not in sys.path:
        sys.path.insert(0, working_directory)
    django_setup.set_up()
    try:
        module = import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(
                f"cannot import {name!r} from {working_directory}; run this from the app's directory, or set PYTHONPATH"
            ) from None
        advice = " Set DJANGO_SETTINGS_MODULE." if type(error).__name__ == "AppRegistryNotReady" else ""
        raise ConfigError(f"importing {name!r} failed: {type(error).__name__}: {error}{advice}") from error
    try:
        found: object = reduce(getattr, match["name"].split("."), module)
    except AttributeError:
        queues = [key for key, value in vars(module).items() if isinstance(value, JobQueue)]
        advice = f"; did you mean {queues[0]!r}?" if queues else checks.hint(match["name"], vars(module))
        raise ConfigError(f"{name!r} has no {match['name']!r}{advice}") from None
    if match["call"] and callable(found):
        try:
            found = found()
        except Exception as error:
            raise ConfigError(f"calling {target} failed: {type(error).__name__}: {error}") from error
    if not isinstance(found, JobQueue):
        advice = "; add () if it is a function that returns one" if callable(found) and not match["call"] else ""
        raise ConfigError(f"{target} is a {type(found).__name__}, not a JobQueue{advice}")
    return found


def load_app(name: str) -> None:
    """Import a module; or load a server's app, calling its factory if `name` ends in parentheses."""
    try:
        if ":" in name:
            from gunicorn.util import import_app

            import_app(name)
        else:
            import_module(name)
    except Exception as error:
        raise ConfigError(f"loading {name!r} failed: {type(error).__name__}: {error}") from error


def target_of(jobs: JobQueue) -> str | None:
    """The target by which a fresh process finds this queue, if any module has it as a variable."""
    for name in [jobs.home, *sys.modules]:
        for key, value in list(vars(sys.modules.get(name) or sys).items()):
            if value is jobs:
                return f"{module_name(name)}:{key}"
    return None


def task_modules(jobs: JobQueue) -> list[str]:
    return [module_name(name) for name in jobs.definitions.modules()]
