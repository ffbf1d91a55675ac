//! What a subscription yields.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use felix_fila_wire::headers::{Headers, REPLY_TO};

use crate::felix::Position;

/// An event, or word of events that will not come. Within a stream they come in order.
///
/// There will never be a third kind, so a `match` needs no other arm.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Received {
    /// An event.
    Event(Event),
    /// Events were dropped at this place.
    Gap(Gap),
}

/// One event of a stream.
///
/// ```no_run
/// # fn example(event: felix_fila::felix::Event) {
/// println!("event {} of {}: {:?}", event.position().seq, event.stream(), event.payload());
/// let source = event.headers().get("source");
/// let is_request = event.reply_to().is_some();
/// let latency = event.published_at().and_then(|time| time.elapsed().ok());
/// # }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub(super) stream: Arc<str>,
    pub(super) position: Position,
    pub(super) headers: Headers,
    pub(super) payload: Bytes,
    pub(super) published_at: Option<SystemTime>,
}

impl Event {
    /// The stream that it was published to.
    #[inline]
    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// Its epoch and sequence number.
    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    /// Its headers.
    #[inline]
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Where to [reply](crate::felix::Client::reply), if it is a request.
    pub fn reply_to(&self) -> Option<&str> {
        self.headers.get(REPLY_TO)
    }

    /// Its payload. That shares a buffer with the rest of its batch, so copy one that is kept long.
    #[inline]
    pub fn payload(&self) -> &Bytes {
        &self.payload
    }

    /// Its payload.
    ///
    /// ```no_run
    /// # async fn example(client: felix_fila::felix::Client, event: felix_fila::felix::Event) -> Result<(), Box<dyn std::error::Error>> {
    /// client.publish("mirror", event.into_payload()).await?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn into_payload(self) -> Bytes {
        self.payload
    }

    /// When it was published, if both its publisher and this client have `bench_embed_ts`.
    #[inline]
    pub fn published_at(&self) -> Option<SystemTime> {
        self.published_at
    }
}

/// Events that this subscription will not get.
///
/// ```no_run
/// # fn example(gap: felix_fila::felix::Gap) {
/// match (gap.stream(), gap.missed(), gap.position()) {
///     (Some(stream), Some(count), Some(first)) => {
///         println!("fetch {count} events of {stream} from {} on", first.seq)
///     }
///     _ => println!("reload everything"),
/// }
/// # }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gap {
    pub(super) stream: Option<Arc<str>>,
    pub(super) counted: Option<(Position, u64)>,
}

impl Gap {
    /// The stream that they were in. For a pattern, `None` means any of its streams.
    pub fn stream(&self) -> Option<&str> {
        self.stream.as_deref()
    }

    /// How many there were. `None` means any number, including none: a stream's broker restarted or
    /// changed, or a pattern resumed or had too many gaps to count.
    pub fn missed(&self) -> Option<u64> {
        self.counted.map(|(_, count)| count)
    }

    /// The place of the first, if they were counted.
    pub fn position(&self) -> Option<Position> {
        self.counted.map(|(first, _)| first)
    }
}
