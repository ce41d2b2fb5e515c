"""Binds stored positional arguments to a signature that has changed since they were enqueued."""

import inspect
from inspect import Parameter
from typing import Any

from .stored_arguments import VARIADIC

POSITIONAL_KINDS = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class BindingError(ValueError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the task's signature has changed since the enqueue: {cause}")


def bind_by_name(
    signature: inspect.Signature, names: list[str], args: list[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Return a call that gives each of `args` to the parameter that `names` lists for it.

    A positional parameter that has no value, but cannot be skipped, is represented by its `Parameter`.
    """
    parameters = signature.parameters.values()
    kinds = {parameter.kind for parameter in parameters}
    positional_parameters = [parameter for parameter in parameters if parameter.kind in POSITIONAL_KINDS]
    names = [name for name in names if name != VARIADIC]
    values, variadic_values = dict(zip(names, args, strict=False)), args[len(names) :]
    if variadic_values and Parameter.VAR_POSITIONAL not in kinds:
        raise BindingError("the job has values for *args, which the task no longer accepts")
    # During a rolling deploy, an old worker sees parameters that the new release has appended. They are passed by
    # keyword, so that the call raises TypeError and a retry can reach a new worker.
    has_appended_names = names[: len(positional_parameters)] == [parameter.name for parameter in positional_parameters]
    for name in names:
        if name not in signature.parameters and Parameter.VAR_KEYWORD not in kinds and not has_appended_names:
            raise BindingError(f"it has no parameter {name!r}; restore that name, and retry the job")

    keyword_values = dict(kwargs)
    for parameter in positional_parameters:
        if parameter.name in keyword_values and parameter.name not in values:
            values[parameter.name] = keyword_values.pop(parameter.name)
    min_count = len(positional_parameters) if variadic_values else _count_positional_only(signature, values)
    positional_values = []
    for index, parameter in enumerate(positional_parameters):
        if parameter.name in values:
            positional_values.append(values.pop(parameter.name))
        elif parameter.default is Parameter.empty:
            raise BindingError(f"the job has no value for {parameter.name!r}; give it a default, and retry the job")
        elif index < min_count:
            positional_values.append(parameter)
        else:
            break
    for name in values.keys() & keyword_values.keys():
        raise BindingError(f"the job has two values for {name!r}")
    return positional_values + variadic_values, values | keyword_values


def _count_positional_only(signature: inspect.Signature, values: dict[str, Any]) -> int:
    """Return the number of parameters up to the last positional-only one that has a value."""
    parameters = enumerate(signature.parameters.values(), 1)
    return max((n for n, p in parameters if p.kind is p.POSITIONAL_ONLY and p.name in values), default=0)
