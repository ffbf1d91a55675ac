//! A topic's records as events, encoded once for every subscriber.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use felix_fila_backlog::weight;
use felix_fila_wire::felix::delivery::Events;
use felix_fila_wire::felix::{Policy, Position};
use felix_fila_wire::topic::Run;

/// The weight of every frame that is alive, and what that should stay under.
pub(super) struct Memory {
    used: AtomicUsize,
    limit: usize,
}

impl Memory {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: 0.into(), limit })
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether more than so many quarters of the limit are used.
    pub(super) fn is_over(&self, quarters: usize) -> bool {
        self.used() > self.limit / 4 * quarters
    }
}

/// One `EVENTS` frame of a durable stream.
pub struct DurableFrame {
    events: Events,
    encoded: Bytes,
    place: Position,
    memory: Arc<Memory>,
}

impl DurableFrame {
    /// `epochs` are those of the run's topic and of its stream.
    pub(super) fn new(run: Run, (topic, stream): (u64, u64), memory: &Arc<Memory>) -> Arc<Self> {
        let (place, first) = (Position::new(topic, run.position), Position::new(stream, run.seq));
        // Nothing is gained by dropping what Fila keeps.
        let (policy, records) = (Policy::Block, run.records);
        Self::of(Events { stream: run.stream, first, policy, records, place: None }, place, memory)
    }

    fn of(mut events: Events, place: Position, memory: &Arc<Memory>) -> Arc<Self> {
        let encoded = events.freeze();
        memory.used.fetch_add(weight(&events), Relaxed);
        Arc::new(Self { events, encoded, place, memory: memory.clone() })
    }

    /// The events.
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// The frame as it goes on the wire.
    pub fn encoded(&self) -> &Bytes {
        &self.encoded
    }

    /// Their topic's epoch, and the first one's position in it.
    pub fn place(&self) -> Position {
        self.place
    }

    /// The position after the last one.
    pub(super) fn end(&self) -> u64 {
        self.place.seq + self.events.records.count() as u64
    }

    /// The events from `position` on, if there are any.
    pub(super) fn starting_at(self: Arc<Self>, position: u64) -> Option<Arc<Self>> {
        let skipped = position.saturating_sub(self.place.seq);
        if skipped == 0 || position >= self.end() {
            return (skipped == 0).then_some(self);
        }
        let mut events = self.events.clone();
        events.records.skip(skipped as usize);
        events.first.seq += skipped;
        Some(Self::of(events, Position::new(self.place.epoch, position), &self.memory))
    }
}

impl Drop for DurableFrame {
    fn drop(&mut self) {
        self.memory.used.fetch_sub(weight(&self.events), Relaxed);
    }
}
