import os

from django.core.asgi import get_asgi_application

from inproc_queue.integrations.asgi import JobQueueMiddleware
from inproc_queue.integrations.django import jobs

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
application = JobQueueMiddleware(get_asgi_application(), jobs=jobs)
