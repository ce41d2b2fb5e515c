"""Noticing that the app is a Django project, without importing Django for any other."""

import os
import sys
from importlib.util import find_spec

from .errors import ConfigError


def is_ready() -> bool:
    registry = sys.modules.get("django.apps.registry")
    return registry is not None and bool(registry.apps.ready)


def set_up() -> None:
    """As manage.py does, if the environment names the settings: no model can be imported before."""
    if not (settings := os.environ.get("DJANGO_SETTINGS_MODULE")) or not find_spec("django"):
        return
    import django
    from django.apps import apps

    try:
        if not apps.loading:  # It stays true afterwards.
            django.setup()
    except Exception as error:
        raise ConfigError(
            f"loading the Django project failed, with DJANGO_SETTINGS_MODULE={settings} in {os.getcwd()}: "
            f"{type(error).__name__}: {error}"
        ) from error
