//! Deciding what to trace, and the spans of what is.
//!
//! Spans are plain values rather than `tracing` spans, because a broker works on batches whose
//! messages each belong to another trace, and because work that is not traced must cost only a test.

use std::time::SystemTime;

use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SpanData};
use tokio::sync::mpsc;

use crate::traceparent::{Parent, Traceparent};

/// Starts spans for an [`Export`](crate::Export). The default one starts none.
#[derive(Debug, Clone, Default)]
pub struct Tracer(Option<SpanQueue>);

#[derive(Debug, Clone)]
struct SpanQueue {
    spans: mpsc::Sender<Box<SpanData>>,
    ratio: f64,
    dropped: metrics::Counter,
}

impl Tracer {
    pub(crate) fn new(spans: mpsc::Sender<Box<SpanData>>, ratio: f64) -> Self {
        metrics::describe_counter!(
            "telemetry.spans.dropped",
            "Sampled spans left out because too many were waiting for the collector."
        );
        Self(Some(SpanQueue {
            spans,
            ratio,
            dropped: metrics::counter!("telemetry.spans.dropped"),
        }))
    }

    /// Whether any span can start, and so whether a `traceparent` is worth looking for.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Continues the trace of `traceparent` if that is sampled. Without a valid one, starts a trace
    /// as often as the sample ratio says.
    #[inline]
    pub fn span(
        &self,
        name: &'static str,
        kind: SpanKind,
        traceparent: Option<&[u8]>,
    ) -> Option<Span> {
        let queue = self.0.as_ref()?;
        match traceparent.map_or(Parent::Invalid, Parent::parse) {
            Parent::Sampled(parent) => queue.start(name, kind, parent),
            Parent::Invalid if fastrand::f64() < queue.ratio => {
                queue.start(name, kind, Traceparent { trace: new_trace_id(), span: 0 })
            }
            _ => None,
        }
    }

    /// Continues the trace of `traceparent` if that is sampled, and never starts one.
    #[inline]
    pub fn child(&self, name: &'static str, kind: SpanKind, traceparent: &[u8]) -> Option<Span> {
        let queue = self.0.as_ref()?;
        let Parent::Sampled(parent) = Parent::parse(traceparent) else { return None };
        queue.start(name, kind, parent)
    }
}

/// From the system's entropy: `fastrand` has 64 bits of state, and ids must differ across a fleet.
fn new_trace_id() -> u128 {
    u128::from_be_bytes(RandomIdGenerator::default().new_trace_id().to_bytes())
}

impl SpanQueue {
    /// Takes the span's place in the queue first, so that a full queue costs no more than this.
    #[cold]
    fn start(&self, name: &'static str, kind: SpanKind, parent: Traceparent) -> Option<Span> {
        let Ok(place) = self.spans.clone().try_reserve_owned() else {
            self.dropped.increment(1);
            return None;
        };
        let id = Traceparent { trace: parent.trace, span: fastrand::u64(1..) };
        let now = SystemTime::now();
        let data = Box::new(SpanData {
            span_context: context(id),
            parent_span_id: SpanId::from(parent.span),
            parent_span_is_remote: parent.span != 0,
            span_kind: kind,
            name: name.into(),
            start_time: now,
            end_time: now,
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder(crate::SCOPE).build(),
        });
        Some(Span { id, open: Some((data, place)) })
    }
}

fn context(id: Traceparent) -> SpanContext {
    SpanContext::new(id.trace.into(), id.span.into(), TraceFlags::SAMPLED, false, TraceState::NONE)
}

/// A sampled span, which ends when it is dropped.
#[derive(Debug)]
pub struct Span {
    id: Traceparent,
    open: Option<(Box<SpanData>, mpsc::OwnedPermit<Box<SpanData>>)>,
}

impl Span {
    /// Adds an attribute: text, an `i64`, an `f64` or a `bool`.
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.data().attributes.push(KeyValue::new(key, value));
    }

    /// Marks the work as failed.
    pub fn fail(&mut self, why: impl ToString) {
        self.data().status = Status::error(why.to_string());
    }

    /// The header that makes this span the parent of the next.
    pub fn traceparent(&self) -> String {
        self.id.to_string()
    }

    fn data(&mut self) -> &mut SpanData {
        &mut self.open.as_mut().expect("open until dropped").0
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some((mut data, place)) = self.open.take() {
            data.end_time = SystemTime::now().max(data.start_time);
            place.send(data);
        }
    }
}
