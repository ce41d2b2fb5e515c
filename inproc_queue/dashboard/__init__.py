"""The dashboard, its JSON API, `/metrics` and `/health`, as one app to mount."""

from .app import Dashboard

__all__ = ["Dashboard"]
