"""An enqueue inside `atomic()` follows it."""

from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.test import override_settings

from inproc_queue import JobQueue
from inproc_queue.integrations.django import DjangoQueue
from tests.frameworks.project import tasks_setting


class Oops(Exception):
    pass


@pytest.fixture(params=["enqueue", "aenqueue", "enqueue_many"])
def enqueue(request, shop):
    task = shop.count_orders
    ways = {"aenqueue": async_to_sync(task.aenqueue), "enqueue_many": lambda: task.enqueue_many([()])[0]}
    return ways.get(request.param, task.enqueue)


def test_a_job_waits_for_the_commit(shop, shop_queue, enqueue):
    with transaction.atomic():
        job = enqueue()
        assert shop_queue.enqueued() == []
        shop.Order.objects.create(item="tea")
    assert shop_queue.finish(job) == 1


def test_a_rollback_leaves_no_job(shop_queue, enqueue):
    with suppress(Oops), transaction.atomic():
        enqueue()
        raise Oops
    with transaction.atomic():
        kept = enqueue()
        with suppress(Oops), transaction.atomic():
            enqueue()
            raise Oops
    assert shop_queue.enqueued() == [kept]


def test_every_open_database_must_commit(shop, shop_queue):
    with suppress(Oops), transaction.atomic("default"):
        with transaction.atomic("other"):
            shop.count_orders.enqueue()
        raise Oops
    with transaction.atomic("default"), suppress(Oops), transaction.atomic("other"):
        shop.count_orders.enqueue()
        raise Oops
    with transaction.atomic("default"), transaction.atomic("other"):
        kept = shop.count_orders.enqueue()
    assert shop_queue.enqueued() == [kept]


def test_the_queues_own_transaction_nests_either_way(shop, shop_queue):
    with transaction.atomic():
        with suppress(Oops), shop.jobs.transaction():
            shop.count_orders.enqueue()
            raise Oops
        with shop.jobs.transaction():
            first = shop.count_orders.enqueue()
            with suppress(Oops), transaction.atomic():
                shop.count_orders.enqueue()
                raise Oops
            with shop.jobs.transaction():
                second = shop.count_orders.using(after=first).enqueue()
        assert shop_queue.enqueued() == []
    with shop.jobs.transaction():
        with transaction.atomic():
            third = shop.count_orders.enqueue()
        with suppress(Oops), transaction.atomic():
            shop.count_orders.enqueue()
            raise Oops
        assert shop_queue.enqueued() == [first, second]
    assert shop_queue.enqueued() == [first, second, third]


def test_a_queue_in_djangos_database_commits_with_it(shop_postgres, postgres_url):
    def fail():
        raise Oops

    outside = JobQueue(postgres_url)
    with override_settings(TASKS=tasks_setting(database="postgres")):
        jobs = DjangoQueue()
        task = jobs.remote("elsewhere")
        with suppress(Oops), transaction.atomic("postgres"):
            task.enqueue()
            raise Oops
        with pytest.raises(Oops), transaction.atomic("postgres"):
            transaction.on_commit(fail, "postgres")  # As in a crash, nothing runs after the commit.
            kept = task.enqueue()
            assert outside.find() == []
    assert outside.find() == [kept]
    jobs.close()
    outside.close()


def test_a_plain_queue_follows_the_transaction_too(shop, sqlite_url):
    plain = JobQueue(sqlite_url)
    task = plain.remote("elsewhere")
    with suppress(Oops), transaction.atomic():
        task.enqueue()
        raise Oops
    with transaction.atomic():
        kept = task.enqueue()
        assert plain.find() == []
    assert plain.find() == [kept]
