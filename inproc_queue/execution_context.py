"""The context variable that identifies the job that the calling code runs in."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .context import Run

running: ContextVar["Run"] = ContextVar("inproc_queue_run")
