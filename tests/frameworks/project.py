"""A Django project inside the test process. Django can be set up only once, so its modules share this."""

from functools import cache

import django
import pytest
from django.conf import settings

SHOP = "tests.frameworks.shop"

needs_django_6 = pytest.mark.skipif(
    django.VERSION < (6,), reason="django.tasks needs Django 6 and so Python 3.12; .ci/compatibility runs this test"
)


def tasks_setting(**options):
    backend = "inproc_queue.integrations.django.Backend"
    return {"default": {"BACKEND": backend, "QUEUES": ["default", "mail"], "OPTIONS": options}}


@cache
def set_up(folder):
    from inproc_queue import Rate

    chosen = {
        f"{SHOP}.standard.third_time_lucky": {"retries": 2, "rate": Rate(1, per=60, key=lambda customer: customer)},
        f"{SHOP}.standard.close_shop": {"cron": "0 17 * * *"},
    }
    settings.configure(
        INSTALLED_APPS=["inproc_queue.integrations.django", SHOP],
        TIME_ZONE="Asia/Tokyo",
        LOGGING_CONFIG=None,
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        DATABASES={
            "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "default.db"},
            "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "other.db"},
            "postgres": {"ENGINE": "django.db.backends.postgresql", "NAME": "unset"},
        },
        TASKS=tasks_setting(tasks=chosen if django.VERSION >= (6,) else {}),
    )
    django.setup()
    with django.db.connection.schema_editor() as editor:
        editor.create_model(django.apps.apps.get_model("shop.Order"))
