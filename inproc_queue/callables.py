"""Classifying the callable of a task."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from .errors import ConfigError
from .signature import inspect_signature

RECEIVER_NAMES = ("self", "cls", "this", "klass")


def is_async_callable(function: Callable[..., Any]) -> bool:
    """Whether `function` is an `async def`, an object whose `__call__` is one, or a partial of either."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def wraps_async_callable(function: Callable[..., Any]) -> bool:
    """Whether there is an async callable under the decorators and partials of `function`."""
    function = inspect.unwrap(function, stop=is_async_callable)
    if isinstance(function, partial):
        return wraps_async_callable(function.func)
    return is_async_callable(function) or is_async_callable(inspect.unwrap(type(function).__call__))


def validate_task_callable(function: Any) -> Callable[..., Any]:
    """Return the callable that a job calls, or raise ConfigError if a job cannot call it."""
    if isinstance(function, staticmethod):
        function = function.__func__
    if isinstance(function, classmethod) or _is_unbound_method(function):
        raise ConfigError(
            f"{function.__qualname__} is a method, but a job stores no instance or class to call it on; use a "
            "module-level function or a @staticmethod, or pass a bound method, as in jobs.task(mailer.send)"
        )
    if not callable(function):
        raise ConfigError(f"@task decorates a function, not {function!r}; options go by keyword")
    if _is_generator_function(function):
        raise ConfigError(
            f"{getattr(function, '__qualname__', function)} is a generator, so calling it would not run it"
        )
    return function  # type: ignore[no-any-return]


def is_own_generator(function: Callable[..., Any], result: object) -> bool:
    """Whether `function` decorates a generator function, and returned a generator instead of consuming it."""
    is_generator = inspect.isgenerator(result) or inspect.isasyncgen(result)
    return is_generator and _is_generator_function(inspect.unwrap(function))


def _is_generator_function(function: Callable[..., Any]) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _is_unbound_method(function: Any) -> bool:
    """A decorator runs before an outer `@staticmethod` does, so only the first parameter's name identifies a method."""
    if not callable(function) or not inspect.isfunction(inspect.unwrap(function, stop=inspect.ismethod)):
        return False
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not scope or scope.endswith("<locals>"):
        return False
    return next(iter(inspect_signature(function).parameters), "").strip("_") in RECEIVER_NAMES
