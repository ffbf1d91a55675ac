//! The spans of a publish, which last until its events have been offered to every subscriber.

use felix_fila_telemetry::{Span, SpanKind, TRACEPARENT, Tracer, is_plainly_unsampled};
use felix_fila_wire::felix::records::Records;

const NAME: &str = "publish";

/// One span for each sampled `traceparent` among the events. A publish with no `traceparent` may
/// start a trace. Only a publish that has headers is looked through.
pub(super) fn start(
    tracer: &Tracer,
    stream: &str,
    records: &Records,
    has_headers: bool,
) -> Vec<Span> {
    let (mut spans, mut last) = (Vec::new(), None);
    if !tracer.is_on() {
        return spans;
    }
    if has_headers {
        for parent in records.header_values(TRACEPARENT) {
            let before = last.replace(parent);
            if !is_plainly_unsampled(parent) && before != Some(parent) {
                spans.extend(tracer.child(NAME, SpanKind::Server, parent));
            }
        }
    }
    if last.is_none() {
        spans.extend(tracer.span(NAME, SpanKind::Server, None));
    }
    for span in &mut spans {
        span.set("messaging.system", "felix");
        span.set("messaging.destination.name", stream.to_owned());
        span.set("messaging.batch.message_count", records.count() as i64);
    }
    spans
}
