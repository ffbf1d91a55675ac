import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import PATIENCE

import felix_fila

SPANS = InMemorySpanExporter()
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(SPANS))
trace.set_tracer_provider(provider)


def plain(job):
    if job.attempt == 1:
        raise OSError("not yet")
    return [trace.get_current_span().get_span_context().span_id, baggage.get_baggage("user")]


async def coroutine(job):
    return plain(job)


@pytest.mark.parametrize("handler", [plain, coroutine])
def test_a_job_runs_in_a_child_of_its_producers_span(client, handler):
    SPANS.clear()
    app = felix_fila.App()
    app.task("jobs")(handler)
    token = context.attach(baggage.set_baggage("user", "42"))
    with trace.get_tracer("test").start_as_current_span("request") as request:
        job = client.enqueue("jobs")
    context.detach(token)
    with app.running():
        current, user = job.result(PATIENCE)
    _, failed, succeeded = SPANS.get_finished_spans()
    assert (current, user) == (succeeded.context.span_id, "42")
    assert (succeeded.name, succeeded.attributes["messaging.message.id"]) == (
        "process jobs",
        job.id,
    )
    assert failed.parent.span_id == succeeded.parent.span_id == request.context.span_id
    assert (failed.status.is_ok, succeeded.status.is_ok) == (False, True)
