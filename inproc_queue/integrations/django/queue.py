"""A JobQueue that takes its configuration from Django's settings, and finds the installed apps' tasks."""

import logging
from importlib import import_module
from typing import Any

import django
from django.apps import apps
from django.conf import settings as project
from django.utils.module_loading import autodiscover_modules

from ...asyncform import async_form
from ...definition import Definition
from ...errors import ConfigError
from ...queue import JobQueue
from ...schedules import Schedule, Schedules
from ...storage import Url
from . import settings

log = logging.getLogger("inproc_queue")


class DjangoQueue(JobQueue):
    """It reads the settings when they are first needed, so it can be imported before they are known."""

    def __init__(self, url: Url | None = None, **options: Any) -> None:
        super().__init__(url, **options)
        self.outbox.shared_alias = settings.shared_database
        self.schedules = _LocalSchedules(self)

    def load_tasks(self) -> None:
        """Set Django up, and import each app's `tasks`; and the URLconf, for tasks that only the views import."""
        self._apply_settings()
        try:
            if not apps.ready:
                django.setup()
            autodiscover_modules("tasks")
            if urlconf := getattr(project, "ROOT_URLCONF", None):
                import_module(urlconf)
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(f"loading the Django project failed: {type(error).__name__}: {error}") from error
        super().load_tasks()
        for path in settings.tasks():
            from .backend import load_named

            load_named(path)
        if not self.definitions:
            log.warning("No installed app has a task on this queue; is the BACKEND in TASKS %s.Backend?", __package__)

    def _apply_settings(self) -> None:
        chosen = settings.options()
        self.configure(include=chosen.get("include", ()), lifespan=chosen.get("lifespan"))
        self._set_bounds(
            retention=chosen.get("retention"),
            max_size=chosen.get("max_size", self.max_size),
            timeout=chosen.get("timeout", self.storage.timeout),
        )

    def _locate(self, url: Url | None) -> Url:
        self._apply_settings()
        return super()._locate(url or settings.url())

    def _define(self, function: Any, options: Any, **kind: Any) -> Definition:
        if project.configured:
            self._apply_settings()  # An enqueue checks its size before it opens the database.
        return super()._define(function, _in_local_time(options), **kind)


class _LocalSchedules(Schedules):
    def set(self, name: str, task: Any, **options: Any) -> Schedule:
        return super().set(name, task, **_in_local_time(options))

    aset: Any = async_form(set)


def _in_local_time(options: dict[str, Any]) -> Any:
    return {"timezone": project.TIME_ZONE or "UTC", **options} if options.get("cron") else options


jobs: JobQueue = DjangoQueue()
