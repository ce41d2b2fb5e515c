"""For an app's tests: an empty real queue, whose jobs run when the test says so."""

from .queue import IsolatedQueue, isolated

__all__ = ["IsolatedQueue", "isolated"]
