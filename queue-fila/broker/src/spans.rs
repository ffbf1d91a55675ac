//! The spans of a message's way in and way out.
//!
//! Each takes its parent from the message's `traceparent` header and puts itself there, so the
//! trace runs from the producer through the enqueue and each delivery to the consumer.

use felix_fila_telemetry::{Span, SpanKind, TRACEPARENT, Tracer};
use felix_fila_wire::{
    fila::{Delivery, MessageId, Response},
    headers::Headers,
};
use fila_core::Side;

use crate::queue::Queue;

/// The spans of one request's sampled messages, by position. They end when this is dropped.
#[derive(Default)]
pub(crate) struct Enqueues(Vec<(usize, Span)>);

impl Enqueues {
    pub(crate) fn start<'a>(
        tracer: &Tracer,
        queue: &Queue,
        messages: impl Iterator<Item = (usize, &'a mut Headers)>,
    ) -> Self {
        if !tracer.is_on() {
            return Self::default();
        }
        let start = |(position, headers): (usize, &mut Headers)| {
            let span = tracer.span("fila.enqueue", SpanKind::Server, parent(headers))?;
            Some((position, adopt(span, queue.name.clone(), headers)))
        };
        Self(messages.filter_map(start).collect())
    }

    pub(crate) fn describe(mut self, response: &Response) -> Self {
        for (position, span) in &mut self.0 {
            match response {
                // A repeated sequence number gets its first answer, which may be shorter.
                Response::Enqueued(results) => match results.get(*position) {
                    Some(Ok(accepted)) => identify(span, accepted.id),
                    Some(Err(fault)) => span.fail(fault),
                    None => {}
                },
                Response::Error(fault) => span.fail(fault),
                _ => {}
            }
        }
        self
    }
}

pub(crate) fn deliveries(tracer: &Tracer, queue: &Queue, deliveries: &mut [Delivery]) {
    if !tracer.is_on() {
        return;
    }
    for delivery in deliveries {
        let start = |parent| tracer.child("fila.deliver", SpanKind::Producer, parent);
        let Some(span) = parent(&delivery.headers).and_then(start) else { continue };
        let side = if delivery.cause.is_some() { Side::Dead } else { Side::Main };
        let mut span = adopt(span, queue.name_of(side), &mut delivery.headers);
        identify(&mut span, delivery.id);
        span.set("fila.attempt", i64::from(delivery.attempt));
    }
}

#[inline]
fn parent(headers: &Headers) -> Option<&[u8]> {
    headers.get_bytes(TRACEPARENT)
}

/// Makes `span` the message's parent, unless its headers have no room for that.
#[cold]
fn adopt(mut span: Span, queue: String, headers: &mut Headers) -> Span {
    span.set("messaging.system", "fila");
    span.set("messaging.destination.name", queue);
    let own = span.traceparent();
    let others = headers.iter().filter(|(name, _)| *name != TRACEPARENT);
    if let Ok(adopted) = Headers::from_pairs(others.chain([(TRACEPARENT, own.as_str())])) {
        *headers = adopted;
    }
    span
}

fn identify(span: &mut Span, id: MessageId) {
    span.set("messaging.message.id", id.to_string());
}
