"""Methods, callable objects, partials and decorated functions as tasks."""

import asyncio
import functools
import threading
from contextvars import ContextVar

import pytest
from asgiref.sync import async_to_sync

from inproc_queue import ConfigError, JobCancelled, JobFailed, current_job
from tests.support.waiting import reach, wait_until


def decorate(convert):
    """Return a synchronous decorator that passes the result of the call to `convert`."""
    return lambda function: functools.wraps(function)(lambda *args, **kwargs: convert(function(*args, **kwargs)))


class CustomAwaitable:
    def __init__(self, coroutine):
        self.coroutine = coroutine

    def __await__(self):
        return self.coroutine.__await__()


class AsyncCallable:
    def __init__(self, function):
        self.function = function

    async def __call__(self, *args):
        return await self.function(*args)


def return_from_coroutine(function):
    async def call(*args):
        return function(*args)

    return call


pass_through = decorate(lambda value: value)
ASYNC_FORMS = {
    "decorator": pass_through,
    "decorator without wraps": lambda function: lambda *args: function(*args),
    "custom awaitable": decorate(CustomAwaitable),
    "create_task": decorate(asyncio.create_task),
    "shield": decorate(asyncio.shield),
    "coroutine that returns a coroutine": return_from_coroutine,
    "callable object": AsyncCallable,
    "partial": lambda function: functools.partial(AsyncCallable(function)),
    "partial of a decorator": lambda function: functools.partial(pass_through(function)),
}


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("form", ASYNC_FORMS)
def test_async_form_runs_on_the_lifespan_loop_and_times_out(local, form):
    tenant = ContextVar("tenant")

    async def provide_loop():
        yield asyncio.get_running_loop()

    @local.around
    def set_tenant(job):
        token = tenant.set("acme")
        yield
        tenant.reset(token)

    async def inspect_context(seconds):
        await asyncio.sleep(seconds)
        return [asyncio.get_running_loop() is current_job().state, tenant.get()]

    local.configure(lifespan=provide_loop)
    fast_task = local.task(ASYNC_FORMS[form](inspect_context), name="fast_task", retries=0)
    slow = local.task(ASYNC_FORMS[form](inspect_context), name="slow", retries=0, timeout=0.02)
    with local.running():
        for _ in range(2):
            assert fast_task.enqueue(0).wait(20) == [True, "acme"]
            with pytest.raises(JobFailed, match="TimeoutError"):
                slow.enqueue(3600).wait(20)


def test_decorated_coroutines_use_the_coroutine_pool_and_can_be_stopped(local):
    started = []

    @local.task
    @pass_through
    async def sleep_forever():
        started.append(current_job().id)
        await asyncio.Event().wait()

    jobs = sleep_forever.enqueue_many([()] * 10)
    with local.running(threads=2, shutdown_timeout=0):
        wait_until(lambda: len(started) == 10)
        jobs[0].cancel()
        with pytest.raises(JobCancelled):
            jobs[0].wait(20)
    assert {reach(job, "ready").errors[0].outcome for job in jobs[1:]} == {"interrupted"}


@pytest.mark.parametrize(
    "decorator", [decorate(asyncio.run), lambda function: functools.wraps(function)(lambda: async_to_sync(function)())]
)
def test_decorator_that_runs_the_coroutine_stays_on_a_thread(local, decorator):
    calls = []

    async def fail_once():
        calls.append(threading.get_ident())
        if len(calls) == 1:
            await asyncio.to_thread(asyncio.get_running_loop)
        return "done"

    task = local.task(decorator(fail_once), backoff=0)
    with local.running():
        job = task.enqueue()
        assert (job.wait(20), task.enqueue().wait(20)) == ("done", "done")
    assert [str(attempt) for attempt in job.errors] == ["RuntimeError: no running event loop"]


@pytest.mark.parametrize(
    "source",
    [
        "@task\n    def send(self, recipient): ...",
        "@task\n    @pass_through\n    async def send(this, recipient): ...",
        "@classmethod\n    @task\n    def send(cls, recipient): ...",
        "@task\n    @classmethod\n    def send(cls, recipient): ...",
        "def send(self, recipient): ...\ntask(Mailer.send)",
    ],
)
def test_unbound_method_raises_config_error(local, source):
    with pytest.raises(ConfigError, match=r"Mailer\.send is a method.*@staticmethod"):
        exec(f"class Mailer:\n    {source}", {"task": local.task, "pass_through": pass_through, "__name__": "mail"})


def test_static_and_bound_methods_are_tasks(local):
    class Mailer:
        @staticmethod
        @local.task
        def outer_static(recipient):
            return recipient

        @local.task
        @staticmethod
        async def inner_static(recipient):
            return recipient

        def bound(self, cls):
            return cls

        @classmethod
        async def bound_to_class(cls, recipient):
            return recipient

    def return_argument(self):
        return self

    functions = [Mailer().bound, Mailer.bound_to_class, return_argument]
    tasks = [Mailer().outer_static, Mailer().inner_static, *map(local.task, functions)]
    tasks.append(local.task(pass_through(Mailer().bound), name="decorated"))
    with local.running():
        assert [task.enqueue("kim").wait(20) for task in tasks] == ["kim"] * 6
