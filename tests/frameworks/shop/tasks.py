"""Plain tasks in a Django app; Django 5 runs these too."""

from asgiref.sync import sync_to_async
from django.db import connections

from inproc_queue.integrations.django import jobs

from .models import Order


@jobs.task(retries=0)
def count_orders():
    return Order.objects.count()


@jobs.task(retries=0)
def server_process():
    with connections["postgres"].cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


@jobs.task(retries=0)
async def async_server_process():
    return await sync_to_async(server_process)()


@jobs.task(cron="0 9 * * *")
def open_shop():
    pass
