//! `GET /v1/streams/{pattern}`: a subscription as Server-Sent Events.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, Uri};
use axum::response::IntoResponse;
use bytes::Bytes;
use felix_core::{Item, Subscriber, WriteLimits};
use felix_fila::felix::{Received, Subscription};
use felix_fila_auth::Kind;
use felix_fila_http::{Refusal, query};
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::Gap;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::name::Pattern;
use futures_util::FutureExt;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::caller::{Call, refusal};
use super::events::{self, Encoder};
use super::relay;
use crate::access::{self, Operation};
use crate::broker::Broker;
use crate::cluster::Side;
use crate::limits::{SSE_KEEP_ALIVE, SSE_STALL, SSE_WRITE_BYTES};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    from: Option<String>,
}

/// Where the events come from.
enum Source {
    Hub(Enrolled),
    /// In a cluster, a client's subscription follows the stream and joins a pattern's brokers.
    Relay(Box<Subscription>),
}

/// A subscriber that leaves the hub when this is dropped.
struct Enrolled(Arc<Broker>, Arc<Subscriber>);

pub(super) async fn subscribe(
    call: Call,
    uri: Uri,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let pattern = Pattern::parse(&call.name).map_err(refusal)?;
    call.permit(Operation::Subscribe { pattern: &call.name })?;
    let from = origin(&pattern, &uri, &headers)?;
    let (source, encoder) = open(&call, pattern, from).await.map_err(refusal)?;
    let (sender, mut chunks) = mpsc::channel(1);
    tokio::spawn(pump(call, source, encoder, sender));
    let chunks = futures_util::stream::poll_fn(move |cx| {
        chunks.poll_recv(cx).map(|chunk| chunk.map(Ok::<_, Infallible>))
    });
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    Ok((headers, Body::from_stream(chunks)))
}

/// A browser reconnects to the same URL, so `Last-Event-ID` goes before `from`.
fn origin(pattern: &Pattern, uri: &Uri, headers: &HeaderMap) -> Result<Origin, Refusal> {
    let Options { from } = query(uri)?;
    if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        let position = id.to_str().ok().and_then(|id| events::after(id, pattern));
        let why = "Last-Event-ID is not an id that a Felix broker gave";
        return position.map(Origin::Position).ok_or_else(|| Refusal::invalid(why));
    }
    match from.as_deref() {
        None | Some("latest") => Ok(Origin::Latest),
        Some("earliest") => Ok(Origin::Earliest),
        Some(text) => (events::parse_position(text).map(Origin::Position))
            .ok_or_else(|| Refusal::invalid("from is latest, earliest or EPOCH:SEQ")),
    }
}

async fn open(
    call: &Call,
    pattern: Pattern,
    from: Origin,
) -> Result<(Source, Encoder), RequestError> {
    let broker = call.broker();
    if broker.cluster.is_some() {
        let subscription = call.front.relay.subscribe(broker, &call.name, from).await?;
        let start = match from {
            // No broker knows this tally, so resuming from it starts with a gap.
            _ if pattern.stream().is_none() => Some(Position::new(0, 0)),
            Origin::Position(asked) => Some(asked),
            _ => subscription.started_at(),
        };
        return Ok((Source::Relay(subscription.into()), Encoder::new(pattern, start)));
    }
    let subscribed = broker.hub.subscribe(pattern.clone(), from);
    let (subscriber, start) =
        subscribed.map_err(|why| broker.refusal(&why, &call.name, Side::Inside))?;
    broker.lanes.enrol(0, &subscriber);
    subscriber.grant(SSE_WRITE_BYTES as u64);
    let mut encoder = Encoder::new(pattern, Some(start.position).filter(|_| !start.after_gap));
    if start.after_gap {
        encoder.unknown_gap(Some(start.position));
    }
    Ok((Source::Hub(Enrolled(broker.clone(), subscriber)), encoder))
}

/// Takes events only as fast as the client reads, so a slow one fills its queue like any other.
async fn pump(call: Call, mut source: Source, mut encoder: Encoder, out: mpsc::Sender<Bytes>) {
    let broker = call.broker();
    let deliver = async {
        loop {
            broker.meters.bytes_out.fetch_add(encoder.len() as u64, Relaxed);
            let Ok(Ok(room)) = timeout(SSE_STALL, out.reserve()).await else { return Ok(()) };
            room.send(encoder.take());
            tokio::select! {
                more = source.fill(&mut encoder, broker) => if !more? {
                    return Ok(());
                },
                () = sleep(SSE_KEEP_ALIVE) => encoder.keep_alive(),
            }
        }
    };
    let outcome = tokio::select! {
        biased;
        denied = call.session.lost("subscribe", Kind::Subscribe, &call.name) => {
            Err(access::refusal(denied))
        }
        () = out.closed() => Ok(()),
        outcome = deliver => outcome,
    };
    drop(source);
    if let Err(why) = outcome {
        encoder.end(why);
        let _ = timeout(SSE_STALL, out.send(encoder.take())).await;
    }
}

impl Source {
    /// Waits for something to encode. False means that the broker is shutting down. Cancel safe.
    async fn fill(&mut self, encoder: &mut Encoder, broker: &Broker) -> Result<bool, RequestError> {
        match self {
            Self::Hub(enrolled) => Ok(enrolled.fill(encoder).await),
            Self::Relay(subscription) => {
                let mut next =
                    broker.draining.run_until_cancelled(subscription.next()).await.flatten();
                while let Some(received) = next {
                    encode(&received.map_err(relay::ended)?, encoder);
                    let has_room = encoder.len() < SSE_WRITE_BYTES;
                    next = has_room.then(|| subscription.next().now_or_never()).flatten().flatten();
                }
                Ok(encoder.len() > 0)
            }
        }
    }
}

fn encode(received: &Received, encoder: &mut Encoder) {
    match received {
        Received::Event(event) => {
            encoder.event(event.stream(), event.position(), event.headers(), event.payload());
        }
        Received::Gap(gap) => match (gap.stream(), gap.position(), gap.missed()) {
            (Some(stream), Some(first), Some(count)) => encoder.gap(stream, first, count),
            _ => encoder.unknown_gap(None),
        },
    }
}

impl Enrolled {
    async fn fill(&self, encoder: &mut Encoder) -> bool {
        let Self(broker, subscriber) = self;
        let waiting = || poll_fn(move |cx| subscriber.poll_waiting(cx, |_| true));
        if broker.draining.run_until_cancelled(waiting()).await.is_none() {
            subscriber.finish();
            if waiting().await.is_none() {
                return false;
            }
        }
        let mut items = Vec::new();
        let limits = WriteLimits { batches: usize::MAX, bytes: SSE_WRITE_BYTES };
        subscriber.take(limits, &mut items, broker.now());
        for item in items {
            match item {
                Item::Gap(Gap::Unknown) => encoder.unknown_gap(None),
                Item::Gap(Gap::Counted { stream, first, count }) => {
                    encoder.gap(&stream, first, count);
                }
                Item::Events(frame) => {
                    let mut events = frame.events().clone();
                    subscriber.grant(events.records.cost());
                    while let Some((headers, payload)) = events.records.pop() {
                        encoder.event(&events.stream, events.first, &headers, &payload);
                        events.first.seq += 1;
                    }
                }
            }
        }
        true
    }
}

impl Drop for Enrolled {
    fn drop(&mut self) {
        self.0.hub.unsubscribe(&self.1);
        self.0.lanes.remove(&self.1);
    }
}
