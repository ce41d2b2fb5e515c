"""What a huey consumer loads in a real project: the web app as well as the queue."""

from benchmarks.apps.flask_app import app
from benchmarks.systems.huey import huey

__all__ = ["app", "huey"]
