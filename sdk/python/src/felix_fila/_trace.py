"""Carries a trace from an enqueue to its job, in programs that use OpenTelemetry."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .worker.job import Job

PARENT = "traceparent"
# A program that has not imported this has no spans, and need not have it installed.
API = "opentelemetry.trace"
_UNTRACED = nullcontext()


def inject(headers: Mapping[str, str] | None) -> Mapping[str, str] | None:
    """`headers` with the current span, unless they name a parent."""
    if API not in sys.modules or (headers and PARENT in headers):
        return headers
    from opentelemetry import propagate

    context: dict[str, str] = {}
    propagate.inject(context)
    return {**context, **(headers or {})}


def span(job: Job) -> AbstractContextManager[None]:
    """A span around a job whose message belongs to a trace."""
    return _span(job) if PARENT in job.headers and API in sys.modules else _UNTRACED


@contextmanager
def _span(job: Job) -> Iterator[None]:
    from opentelemetry import context, propagate, trace

    attributes: dict[str, str | int] = {
        "messaging.system": "fila",
        "messaging.destination.name": job.queue,
        "messaging.message.id": job.id,
        "fila.attempt": job.attempt,
    }
    # The whole context, so that baggage reaches the handler too.
    parent = context.attach(propagate.extract(job.headers))
    try:
        with trace.get_tracer("felix-fila").start_as_current_span(
            f"process {job.queue}", kind=trace.SpanKind.CONSUMER, attributes=attributes
        ):
            yield
    finally:
        context.detach(parent)
