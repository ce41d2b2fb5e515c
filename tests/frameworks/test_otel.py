import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from inproc_queue import JobQueue, Snooze, current_job
from inproc_queue.integrations.otel import instrument
from inproc_queue.testing import isolated
from tests.support.waiting import wait_until


@pytest.fixture
def queue():
    """Its spans are exported only by a flush, as when a worker stops."""
    jobs, exporter, provider = JobQueue(), InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
    for _ in range(2):
        instrument(jobs, provider)
    with isolated(jobs) as queue:
        queue.span = provider.get_tracer("app").start_as_current_span
        queue.spans = lambda name: [span for span in exporter.get_finished_spans() if span.name == name]
        yield queue
    provider.shutdown()


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_a_jobs_span_links_to_its_request(queue, kind):
    def plain():
        with queue.span("inner"):
            return baggage.get_baggage("tenant")

    async def coroutine():
        return plain()

    task = queue.jobs.task(plain if kind == "plain" else coroutine, name="work")
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with queue.span("request") as request:
        job = task.enqueue()
    context.detach(token)
    assert queue.finish(job) == "acme"
    [span], [inner] = queue.spans("process work"), queue.spans("inner")
    assert [link.context.span_id for link in span.links] == [request.context.span_id]
    assert (span.kind, span.parent, span.attributes["messaging.message.id"]) == (SpanKind.CONSUMER, None, job.id)
    assert inner.parent == span.context


def test_a_failure_marks_its_span_and_a_snooze_does_not(queue):
    steps = iter([Snooze(1), KeyError("x"), None])

    @queue.jobs.task(name="work")
    def work():
        if error := next(steps):
            raise error
        return current_job().attempt

    assert queue.finish(work.enqueue()) == 2
    spans = queue.spans("process work")
    assert [span.status.status_code for span in spans] == [StatusCode.UNSET, StatusCode.ERROR, StatusCode.UNSET]
    assert [len(span.links) for span in spans] == [0, 0, 0]
    assert spans[1].events[0].attributes["exception.type"] == "KeyError"


def test_a_batch_links_to_every_request(queue):
    index = queue.jobs.batch_task(2, name="index")(lambda items: None)
    for item in range(2):
        with queue.span("request"):
            index.enqueue(item)
    queue.run()
    [span] = queue.spans("process index")
    assert {link.context.span_id for link in span.links} == {each.context.span_id for each in queue.spans("request")}


def test_a_task_that_returns_after_its_timeout_records_timeout_error(queue):
    queue.jobs.task(lambda: wait_until(lambda: current_job().cancelled), name="work", timeout=0.02, retries=0).enqueue()
    queue.run(check=False)
    [span] = queue.spans("process work")
    assert (span.status.status_code, span.events[0].attributes["exception.type"]) == (StatusCode.ERROR, "TimeoutError")
