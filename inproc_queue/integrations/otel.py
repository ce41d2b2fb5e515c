"""OpenTelemetry: a span for each run of a job, linked to the span that enqueued it."""

from collections.abc import Iterator
from weakref import WeakSet

from opentelemetry import context, propagate, trace

from ..context import CurrentJob, running
from ..errors import Snooze
from ..queue import JobQueue

_instrumented: WeakSet[JobQueue] = WeakSet()


def instrument(jobs: JobQueue, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Call it where the queue is made, so that both the processes that enqueue and those that work do."""
    if jobs in _instrumented:
        return
    _instrumented.add(jobs)
    tracer = trace.get_tracer("inproc_queue", tracer_provider=tracer_provider)

    def traced(job: CurrentJob) -> Iterator[None]:
        run = running.get()
        callers = [propagate.extract(CurrentJob(member).meta) for member in run.batch or [run]]
        origins = [trace.get_current_span(caller).get_span_context() for caller in callers]
        # A trace of its own: a job may run days after the request, and many times.
        span = tracer.start_span(
            f"process {job.task}",
            context.Context(),
            trace.SpanKind.CONSUMER,
            links=[trace.Link(origin) for origin in origins if origin.is_valid],
            attributes={
                "messaging.system": "inproc-queue",
                "messaging.operation.type": "process",
                "messaging.destination.name": job.queue,
                "messaging.message.id": job.id,
                "inproc_queue.task": job.task,
                "inproc_queue.attempt": job.attempt,
            },
        )
        # One caller's baggage must not pass for that of a whole batch.
        token = context.attach(trace.set_span_in_context(span, context.Context() if run.batch else callers[0]))
        try:
            yield
        except Snooze:
            raise
        except BaseException as error:
            span.record_exception(error)
            span.set_status(trace.StatusCode.ERROR, run.stop or type(error).__name__)
            raise
        finally:
            context.detach(token)
            span.end()

    @jobs.on("worker_stop")
    def flush() -> None:
        """A forked worker leaves without running exit handlers. Only the SDK's provider has anything to flush."""
        if force_flush := getattr(tracer_provider or trace.get_tracer_provider(), "force_flush", None):
            force_flush(2000)  # Milliseconds.

    jobs.hooks.add_wrapper(traced, can_fail_job=False)
    jobs.hooks.stampers.append(_carrier)


def _carrier() -> dict[str, str]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return carrier
