"""Enqueueing a job from plain JSON values."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from ..errors import ArgumentError
from ..job import Job
from ..task import Enqueuer
from .console import Console


class NewJob(Struct, forbid_unknown_fields=True):
    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    queue: str | None = None
    priority: int | None = None
    delay: float | None = None
    run_at: datetime | None = None
    expires: float | None = None
    dedupe: str | None = None
    after: list[str] | None = None


def enqueue(console: Console, new: NewJob) -> Job[Any]:
    definition = console.definition(new.task)
    try:
        args, kwargs = definition.signature.convert_json(new.args, new.kwargs)
    except ValueError as error:
        raise ArgumentError(f"{definition.name}: {error}") from None
    task: Enqueuer[..., Any] = Enqueuer(console.jobs, definition, definition.plan)
    options = {name: getattr(new, name) for name in NewJob.__struct_fields__ if name not in ("task", "args", "kwargs")}
    return task.using(**options).enqueue(*args, **kwargs)
