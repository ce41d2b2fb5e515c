"""Code that knows only `django.tasks`."""

from datetime import datetime

from django.tasks import task

from .models import Order


@task
def echo(value: datetime, *, twice=False):
    return [value, value] if twice else value


@task(queue_name="mail", priority=5)
async def place(item):
    return (await Order.objects.acreate(item=item)).item


@task
def explode():
    raise ValueError("no stock")


@task(takes_context=True)
def third_time_lucky(context, customer):
    if context.attempt < 3:
        raise ConnectionError(f"attempt {context.attempt}")
    return context.task_result.id


@task
def unfit():
    return object()


@task
def close_shop():
    pass
