//! The spans of a publish, which last until its events have been offered to every subscriber.

use felix_fila_telemetry::{Span, SpanKind, TRACEPARENT, Tracer, is_plainly_unsampled};
use felix_fila_wire::felix::records::Records;

const NAME: &str = "publish";

/// What is known of the `traceparent` headers of a publish.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parents {
    /// There are none.
    Absent,
    /// None of them is sampled.
    Unsampled,
    /// Only a walk through its events can tell.
    Unknown,
}

impl Parents {
    /// Takes one more header into account.
    #[inline]
    pub fn see(&mut self, name: &str, value: &str) {
        if name == TRACEPARENT {
            let unsampled = is_plainly_unsampled(value.as_bytes());
            *self = (*self).max(if unsampled { Self::Unsampled } else { Self::Unknown });
        }
    }
}

/// One span for each sampled `traceparent` among the events. A publish with no `traceparent` may
/// start a trace.
pub(super) fn start(
    tracer: &Tracer,
    stream: &str,
    records: &Records,
    parents: Parents,
) -> Vec<Span> {
    let (mut spans, mut last) = (Vec::new(), None);
    if parents == Parents::Unsampled {
        return spans;
    }
    if parents == Parents::Unknown {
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
