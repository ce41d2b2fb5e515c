"""Async tasks of `django.tasks` under synchronous decorators."""

import asyncio
import functools

from asgiref.sync import async_to_sync
from django.tasks import task

from .models import Order


def decorate_with(call):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return call(function, *args, **kwargs)

        return wrapper

    return decorate


async def create_order(item):
    if not item:
        raise ValueError("item is empty")
    return (await Order.objects.acreate(item=item)).item


@task(takes_context=True)
@decorate_with(lambda function, *args: function(*args))
async def return_coroutine(context, item):
    return await create_order(item)


@task
@decorate_with(lambda function, *args: asyncio.get_running_loop().create_task(function(*args)))
async def require_loop(item):
    return await create_order(item)


@task
@decorate_with(lambda function, *args: async_to_sync(function)(*args))
async def run_in_decorator(item):
    return await create_order(item)
