//! Events as they arrive: several of one stream in one buffer.

use felix_fila_wire::felix::delivery;

use super::{Event, Gap};
use crate::felix::{Position, stamp};

/// What [`next_batch`](super::Subscription::next_batch) yields.
///
/// There will never be a third kind, so a `match` needs no other arm.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Batch {
    /// One event or more.
    Events(Events),
    /// Events were dropped at this place.
    Gap(Gap),
}

/// Consecutive events of one stream. As an iterator it gives each as an [`Event`].
///
/// ```no_run
/// # fn example(events: felix_fila::felix::Events) {
/// let bytes: usize = events.payloads().map(<[u8]>::len).sum();
/// println!("{bytes} bytes of {} from {} on", events.stream(), events.position().seq);
/// let requests = events.filter(|event| event.reply_to().is_some());
/// # }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Events {
    pub(super) frame: delivery::Events,
    /// Whether payloads may end in the time of their publish.
    pub(super) stamped: bool,
}

impl Events {
    /// The stream that they were published to.
    pub fn stream(&self) -> &str {
        &self.frame.stream
    }

    /// The epoch and sequence number of the first.
    pub fn position(&self) -> Position {
        self.frame.first
    }

    /// Their payloads, lent without making an [`Event`] of each.
    #[inline]
    pub fn payloads(&self) -> impl Iterator<Item = &[u8]> {
        self.frame.records.iter().map(|(_, payload)| self.unstamp(payload).0)
    }

    #[inline]
    fn unstamp<'a>(&self, payload: &'a [u8]) -> (&'a [u8], Option<std::time::SystemTime>) {
        if self.stamped { stamp::split(payload) } else { (payload, None) }
    }
}

impl Iterator for Events {
    type Item = Event;

    #[inline]
    fn next(&mut self) -> Option<Event> {
        let (headers, mut payload) = self.frame.records.pop()?;
        let (stream, position) = (self.frame.stream.clone(), self.frame.first);
        self.frame.first.seq += 1;
        let (sent, published_at) = self.unstamp(&payload);
        payload.truncate(sent.len());
        Some(Event { stream, position, headers, payload, published_at })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.frame.records.count(), Some(self.frame.records.count()))
    }
}

impl ExactSizeIterator for Events {}
