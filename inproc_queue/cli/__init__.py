"""The `inproc-queue` command."""

import traceback
from typing import Any

import click

from ..errors import QueueError
from ..logs import printable
from . import copying, enqueueing, inspecting, jobs, queues, running, schedules, serving, tailing
from .terminal import say


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except QueueError as error:
            if error.__cause__ and not type(error.__cause__).__module__.startswith(("sqlite3", "inproc_queue")):
                say("".join(traceback.format_exception(error.__cause__)), err=True)
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="inproc-queue")
def main() -> None:
    """A durable job queue that runs inside your web server.

    TARGET names the queue, as in myapp:jobs or "myapp:create_queue()".
    """


for command in (
    running.run,
    running.check,
    inspecting.status,
    inspecting.health,
    copying.copy,
    serving.dashboard,
    jobs.jobs,
    tailing.tail,
    enqueueing.enqueue,
    schedules.schedules,
    queues.queues,
    queues.pause,
    queues.resume,
    queues.limit,
    queues.empty,
):
    main.add_command(command)
