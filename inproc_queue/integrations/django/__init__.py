"""The queue of a Django project, and a backend that runs `django.tasks` on it."""

from typing import TYPE_CHECKING, Any

from .queue import DjangoQueue, jobs

if TYPE_CHECKING:
    from .backend import Backend, queue_task

__all__ = ["Backend", "DjangoQueue", "jobs", "queue_task"]


def __getattr__(name: str) -> Any:
    """The backend needs Django 6; `jobs` does not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import backend

    return getattr(backend, name)
