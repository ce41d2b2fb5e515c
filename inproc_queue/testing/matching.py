"""Comparing jobs with the calls that a test expects."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..codec import stored_text
from ..job import Job
from ..queue import JobQueue
from ..signature import inspect_signature
from ..task import Enqueuer

MOST_SHOWN = 20


def task_name(jobs: JobQueue, task: object) -> str:
    """A name that the queue does not know is refused, or `assert_not_enqueued` would pass on a typo."""
    name = task.definition.name if isinstance(task, Enqueuer) else getattr(task, "module_path", task)  # Django's.
    if not isinstance(name, str) or name not in jobs.definitions:
        raise AssertionError(f"{task!r} is not a task of this queue, which has: {', '.join(sorted(jobs.definitions))}")
    return jobs.definitions[name].name


def has_arguments(jobs: JobQueue, job: Job[Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether the job has at least these arguments, by position, by name or by default."""
    task = jobs.definitions[job.task]
    signature = task.signature
    given = signature.decode(stored_text(job.row.args))
    actual = signature.by_name(*given) | _named(signature.positional_names, *given)
    expected = _named(signature.positional_names, args, kwargs)
    if not any(each.kind is each.VAR_KEYWORD for each in inspect_signature(task.function).parameters.values()):
        for name in kwargs.keys() - actual.keys():
            raise AssertionError(f"{job.task} has no parameter {name!r}")
    return all(name in actual and value == actual[name] for name, value in expected.items())


def show_call(task: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    parts = [f"{value!r:.200}" for value in args] + [f"{name}={value!r:.200}" for name, value in kwargs.items()]
    return f"{task}({', '.join(parts)})"


def show_jobs(found: Sequence[Job[Any]]) -> str:
    lines = [f"\n  {show_call(job.task, job.args, job.kwargs)}  [{job.state}]" for job in found[:MOST_SHOWN]]
    more = f"\n  and {len(found) - MOST_SHOWN} more" if len(found) > MOST_SHOWN else ""
    return "".join(lines) + more or " no job"


def _named(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {names[at] if at < len(names) else f"#{at}": value for at, value in enumerate(args)} | dict(kwargs)
