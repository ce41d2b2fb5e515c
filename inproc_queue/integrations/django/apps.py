"""Being in INSTALLED_APPS provides the `runjobs` command. There are no models."""

from django.apps import AppConfig


class InprocQueueConfig(AppConfig):
    name = "inproc_queue.integrations.django"
    label = "inproc_queue"
