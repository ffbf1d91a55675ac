//! Tracing through OpenTelemetry's API. The application brings the tracer and the exporter.

use opentelemetry::trace::{
    FutureExt, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId, Tracer,
};
use opentelemetry::{Context, KeyValue, global};

use crate::Headers;
use crate::fila::Message;

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";

/// Names the current span, if there is one, as the parent of a message that has none.
pub(in crate::fila) fn inject(headers: &mut Headers) {
    Context::map_current(|context| {
        let span = context.span();
        let span = span.span_context();
        if !span.is_valid() || headers.get(PARENT).is_some() {
            return;
        }
        let (trace, id, sampled) = (span.trace_id(), span.span_id(), u8::from(span.is_sampled()));
        let (parent, state) = (format!("00-{trace}-{id}-0{sampled}"), span.trace_state().header());
        let added = [(PARENT, &*parent), (STATE, &*state)].into_iter();
        let all = headers.iter().chain(added.filter(|(_, value)| !value.is_empty()));
        // A message with no room for them goes untraced.
        if let Ok(all) = Headers::from_pairs(all) {
            *headers = all;
        }
    });
}

/// The span of one job, if its message belongs to a trace.
pub(in crate::fila) struct JobSpan(Option<Context>);

impl JobSpan {
    pub(in crate::fila) fn start(queue: &str, message: &Message) -> Self {
        Self(extract(message.headers()).map(|parent| {
            let tracer = global::tracer("felix-fila");
            let span = tracer.span_builder(format!("process {queue}"));
            let span = span.with_kind(SpanKind::Consumer).with_attributes([
                KeyValue::new("messaging.system", "fila"),
                KeyValue::new("messaging.destination.name", queue.to_owned()),
                KeyValue::new("messaging.message.id", message.id().to_string()),
                KeyValue::new("fila.attempt", i64::from(message.attempt())),
            ]);
            let parent = Context::new().with_remote_span_context(parent);
            parent.with_span(span.start_with_context(&tracer, &parent))
        }))
    }

    /// Makes `call` with this as the current span.
    pub(in crate::fila) fn enter<T>(&self, call: impl FnOnce() -> T) -> T {
        let _current = self.0.clone().map(Context::attach);
        call()
    }

    /// Runs `work` with this as the current span, and ends it. `reason` gives an error's text.
    pub(in crate::fila) async fn run<E>(
        self,
        work: impl Future<Output = Result<(), E>>,
        reason: fn(&E) -> &str,
    ) -> Result<(), E> {
        let Some(context) = self.0 else { return work.await };
        let outcome = work.with_context(context.clone()).await;
        if let Err(error) = &outcome {
            context.span().set_status(Status::error(reason(error).to_owned()));
        }
        context.span().end();
        outcome
    }
}

fn extract(headers: &Headers) -> Option<SpanContext> {
    let mut fields = headers.get(PARENT)?.split('-');
    let mut hex = |digits| {
        let is_hex = |field: &&str| field.bytes().all(|byte| byte.is_ascii_hexdigit());
        let field = fields.next().filter(|field| field.len() == digits).filter(is_hex)?;
        u128::from_str_radix(field, 16).ok()
    };
    hex(2).filter(|version| *version != 0xff)?;
    let (trace, id) = (TraceId::from(hex(32)?), SpanId::from(hex(16)? as u64));
    let flags = TraceFlags::new(hex(2)? as u8) & TraceFlags::SAMPLED;
    let state = headers.get(STATE).and_then(|state| state.parse().ok()).unwrap_or_default();
    Some(SpanContext::new(trace, id, flags, true, state)).filter(SpanContext::is_valid)
}
