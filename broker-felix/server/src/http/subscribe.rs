//! `GET /v1/streams/{pattern}`: a subscription as Server-Sent Events.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::IntoResponse;
use felix_broker::meters::Meters;
use felix_broker::subscribe::{AllowedPattern, Frame, Item, Subscribe, Subscription, WriteLimits};
use felix_fila::felix::{self, Cursor, Received};
use felix_fila_http::{Gone, Peer, Refusal, Text, Writer, query};
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::delivery::Gap;
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::name::Pattern;
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::call::{Call, Routes, Shared};
use super::errors::refusal;
use super::events::{self, Encoder};
use crate::limits::{SSE_KEEP_ALIVE, SSE_WRITE_BYTES};
use crate::relay::{self, Relay};

/// A position that no broker gives out.
const NOWHERE: Position = Position::new(0, 0);

pub(super) struct Handlers {
    pub(super) subscribe: Arc<Subscribe>,
    /// In a cluster, every subscription goes through this.
    pub(super) relay: Option<Arc<Relay>>,
    pub(super) draining: CancellationToken,
    pub(super) meters: Arc<Meters>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// `latest`, which is the default, `earliest`, or the EPOCH:SEQ of the first event wanted.
    from: Option<String>,
    /// As the header `Last-Event-ID`, which a page cannot give a new `EventSource`.
    last_event_id: Option<String>,
    /// A group to join, whose members share the events.
    group: Option<String>,
    /// A signed token, for a page that cannot set `Authorization`. It is never an API key.
    #[serde(rename = "access_token")]
    _access_token: Option<String>,
}

/// Where the events come from.
enum Source {
    /// With the frames that are being written, which count against `subscriber_total_bytes`.
    Local(Subscription, Vec<Item<Frame>>),
    /// In a cluster, a client's subscription follows the stream and joins a pattern's brokers.
    Relay(Box<felix::Subscription>, AllowedPattern),
}

pub(super) async fn subscribe(
    State(routes): Shared<Handlers>,
    call: Call,
    uri: Uri,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Refusal> {
    let allowed = AllowedPattern::new(&call.caller, &call.name).map_err(refusal)?;
    let options: Options = query(&uri)?;
    let allowed = allowed.in_group(&call.caller, options.group.as_deref()).map_err(refusal)?;
    if options.group.is_some() && options.from.as_ref().is_some_and(|from| from != "latest") {
        return Err(Refusal::invalid(
            "a group starts with the next event published, and cannot replay",
        ));
    }
    let (from, cursor) = origin(allowed.pattern(), options, &headers)?;
    let (source, encoder) =
        open(&routes.handlers, &allowed, from, cursor).await.map_err(refusal)?;
    let (writer, body) = call.peer.stream();
    tokio::spawn(pump(routes, (call, allowed), source, encoder, writer));
    Ok((events::HEADERS, body))
}

/// A browser reconnects to the same URL, so `Last-Event-ID` goes before `from`.
fn origin(
    pattern: &Pattern,
    Options { from, last_event_id, .. }: Options,
    headers: &HeaderMap,
) -> Result<(Origin, Option<Cursor>), Refusal> {
    let header = headers.get("last-event-id").map(|id| id.to_str().unwrap_or("?"));
    if let Some(id) = header.into_iter().chain(last_event_id.as_deref()).find(|id| !id.is_empty()) {
        let cursor = id.parse().ok().filter(|_| pattern.stream().is_none());
        let position = events::after(id, pattern).or(cursor.as_ref().map(|_| NOWHERE));
        let why = "Last-Event-ID, or last_event_id, is not an id that a Felix broker gave";
        return position
            .map(|at| (Origin::Position(at), cursor))
            .ok_or_else(|| Refusal::invalid(why));
    }
    let from = match from.as_deref() {
        None | Some("latest") => Ok(Origin::Latest),
        Some("earliest") => Ok(Origin::Earliest),
        Some(text) => (events::parse_position(text).map(Origin::Position))
            .ok_or_else(|| Refusal::invalid("from is latest, earliest or EPOCH:SEQ")),
    };
    Ok((from?, None))
}

async fn open(
    handlers: &Handlers,
    allowed: &AllowedPattern,
    from: Origin,
    cursor: Option<Cursor>,
) -> Result<(Source, Encoder), RequestError> {
    let pattern = allowed.pattern().clone();
    if let Some(relay) = &handlers.relay {
        if allowed.group().is_some() {
            let subscription = relay.subscribe(allowed, Origin::Latest, None).await?;
            let mut encoder = Encoder::new(pattern, Some(NOWHERE), None);
            if from != Origin::Latest {
                encoder.unknown_gap(None);
            }
            return Ok((Source::Relay(subscription.into(), allowed.clone()), encoder));
        }
        let mut subscription = relay.subscribe(allowed, from, cursor).await?;
        let start = match from {
            // A pattern's events come from several brokers, none of which can resume from this
            // id, so a reconnect starts with a gap. Its durable streams have a cursor instead.
            _ if pattern.stream().is_none() => Some(NOWHERE),
            Origin::Position(asked) => Some(asked),
            _ => subscription.started_at(),
        };
        let encoder = Encoder::new(pattern, start, subscription.cursor());
        return Ok((Source::Relay(subscription.into(), allowed.clone()), encoder));
    }
    let (subscription, start) = handlers.subscribe.open(allowed, from, 0)?;
    subscription.grant(SSE_WRITE_BYTES as u64);
    let mut encoder =
        Encoder::new(pattern, Some(start.position).filter(|_| !start.after_gap), None);
    if start.after_gap {
        encoder.unknown_gap(Some(start.position));
    }
    Ok((Source::Local(subscription, Vec::new()), encoder))
}

/// Takes events only as fast as the client reads, so a slow one fills its queue like any other.
async fn pump(
    routes: Arc<Routes<Handlers>>,
    (Call { caller, peer, .. }, allowed): (Call, AllowedPattern),
    mut source: Source,
    mut encoder: Encoder,
    out: Writer,
) {
    let Handlers { draining, meters, .. } = &routes.handlers;
    let mut is_writing = false;
    let deliver = async {
        loop {
            meters.bytes_out.fetch_add(encoder.len() as u64, Relaxed);
            is_writing = true;
            if source.write(encoder.take(), &peer, &out).await.is_err() {
                return Ok(());
            }
            is_writing = false;
            tokio::select! {
                more = source.fill(&mut encoder, draining) => if !more? {
                    return Ok(());
                },
                () = sleep(SSE_KEEP_ALIVE) => encoder.keep_alive(source.cursor()),
            }
        }
    };
    let outcome = tokio::select! {
        biased;
        denied = allowed.lost(&caller) => Err(denied),
        () = out.closed() => Ok(()),
        outcome = deliver => outcome,
    };
    // Nothing tells how much of what was written the client has read.
    if let Source::Relay(subscription, _) = &source {
        subscription.abandon();
    }
    drop(source);
    match outcome {
        Ok(()) => {}
        // Half an event may have gone out.
        Err(_) if is_writing => _ = out.cut_off(),
        Err(why) => {
            encoder.end(why);
            let _ = out.write(encoder.take(), peer.answer_room()).await;
        }
    }
}

impl Source {
    fn cursor(&mut self) -> Option<Cursor> {
        if let Self::Relay(subscription, _) = self { subscription.cursor() } else { None }
    }

    /// Writes what it has been [filled](Self::fill) with.
    async fn write(&mut self, text: Text, peer: &Peer, out: &Writer) -> Result<(), Gone> {
        let mut room = peer.answer_room();
        let Self::Local(subscription, frames) = self else {
            // It is this subscriber's own copy, which a write of ordinary size needs no room for.
            room.reserve(text.len().saturating_sub(4 * SSE_WRITE_BYTES)).await;
            return out.write(text, room).await;
        };
        let written = subscription.unless_overrun(out.write(text, room)).await;
        frames.clear();
        written.unwrap_or_else(|| Err(out.cut_off()))
    }

    /// Waits for something to encode. False means that the broker is shutting down. Cancel safe.
    async fn fill(
        &mut self,
        encoder: &mut Encoder,
        draining: &CancellationToken,
    ) -> Result<bool, RequestError> {
        match self {
            Self::Local(subscription, items) => {
                Ok(fill_locally(subscription, items, encoder, draining).await)
            }
            Self::Relay(subscription, allowed) => {
                let mut next = draining.run_until_cancelled(subscription.next()).await.flatten();
                while let Some(received) = next {
                    encoder.cursor = subscription.cursor();
                    encode(
                        &received
                            .map_err(|error| relay::ended(error, allowed.pattern().as_str()))?,
                        encoder,
                    );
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

/// As [`Source::fill`], from a subscription on this broker.
async fn fill_locally(
    subscription: &Subscription,
    items: &mut Vec<Item<Frame>>,
    encoder: &mut Encoder,
    draining: &CancellationToken,
) -> bool {
    let waiting = || poll_fn(move |cx| subscription.poll_waiting(cx, |_| true));
    if draining.run_until_cancelled(waiting()).await.is_none() {
        subscription.finish();
        if waiting().await.is_none() {
            return false;
        }
    }
    let limits = WriteLimits { batches: usize::MAX, bytes: SSE_WRITE_BYTES };
    subscription.take(limits, items);
    for item in items {
        match item {
            Item::Gap(Gap::Unknown) => encoder.unknown_gap(None),
            Item::Gap(Gap::Counted { stream, first, count }) => {
                encoder.gap(stream, *first, *count);
            }
            Item::Events(frame) => {
                let mut events = frame.events().clone();
                subscription.grant(events.records.cost());
                while let Some((headers, payload)) = events.records.pop() {
                    encoder.event(&events.stream, events.first, &headers, &payload);
                    events.first.seq += 1;
                }
            }
        }
    }
    true
}
