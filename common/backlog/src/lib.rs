//! A bounded queue of Felix events that turns what it drops into gaps.
//!
//! The broker's subscriber queue and writer lane and the SDK's delivery queue are each a
//! [`Backlog`], so the three policies mean the same at every stage. A [`Pacer`] says how long the
//! sender waits before one under `drop_new` is left to drop.

#![warn(missing_docs)]

mod gaps;
mod pacer;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::delivery::{Events, Gap};

use gaps::Gaps;
pub use gaps::MAX_GAPS;
pub use pacer::{Pacer, WaitBudget};

/// How long a stage's consumer may lag before the stage treats it as overloaded. Anything
/// shorter is the scheduler at work, and would cost events to a subscriber that keeps up.
pub const GRACE: Duration = Duration::from_millis(100);

/// What holding a frame costs in memory, on top of its events.
const FRAME_OVERHEAD: usize = 256;

/// The bytes that `events` count for in a limit.
#[inline]
pub fn weight(events: &Events) -> usize {
    events.records.bytes().len() + events.stream.len() + FRAME_OVERHEAD
}

/// The size of a backlog, and of each batch in it.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most batches.
    pub batches: usize,
    /// The [`weight`] at which it is full. One frame may take it past this.
    pub bytes: usize,
    /// Under `drop_new`, the weight up to which it is not full, however many batches that takes.
    pub min_bytes: usize,
    /// The most events that a batch absorbs.
    pub batch_events: usize,
    /// The most bytes of events that a batch absorbs.
    pub batch_bytes: usize,
}

impl Limits {
    /// A subscriber's queue. Under `drop_new` each of its places holds a whole batch's bytes, so
    /// that small events do not fill it early.
    pub fn queue(batches: usize, bytes: usize, batch_events: usize, batch_bytes: usize) -> Self {
        let min_bytes = batches.saturating_mul(batch_bytes);
        Self { batches, bytes, min_bytes, batch_events, batch_bytes }
    }
}

/// What a backlog yields.
#[derive(Debug, PartialEq, Eq)]
pub enum Item<F> {
    /// A frame of events.
    Events(F),
    /// What was dropped at this place.
    Gap(Gap),
}

#[derive(Debug)]
enum Entry<F> {
    Frame { frame: F, batch: u64, droppable: bool },
    Gaps(Gaps),
}

/// Frames of events and the gaps between them, in order.
///
/// Depth is counted in batches: a frame joins the newest batch while that stays within the batch
/// limits, so a burst of single events takes few places.
#[derive(Debug)]
pub struct Backlog<F> {
    limits: Limits,
    entries: VecDeque<Entry<F>>,
    batches: usize,
    events: u64,
    bytes: usize,
    cost: u64,
    gaps: usize,
    /// The newest batch's number, events and bytes.
    newest: (u64, usize, usize),
}

impl<F: AsRef<Events>> Backlog<F> {
    /// An empty backlog.
    pub fn new(limits: Limits) -> Self {
        let entries = VecDeque::new();
        Self {
            limits,
            entries,
            batches: 0,
            events: 0,
            bytes: 0,
            cost: 0,
            gaps: 0,
            newest: (0, 0, 0),
        }
    }

    /// Changes [`Limits::bytes`]. Nothing is dropped until the next offer.
    pub fn set_max_bytes(&mut self, bytes: usize) {
        self.limits.bytes = bytes;
    }

    /// Whether it holds neither events nor gaps.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many batches it holds.
    pub fn batches(&self) -> usize {
        self.batches
    }

    /// How many events it holds.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The [`weight`] of what it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The credit that delivering all of it takes.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// Whether any frame would fit.
    pub fn has_room(&self, policy: Policy) -> bool {
        match policy {
            Policy::DropNew => !self.holds_one_in(1),
            _ => self.bytes < self.limits.bytes && self.batches < self.limits.batches,
        }
    }

    /// Whether it holds half of what it can under `drop_new`.
    pub fn is_half_full(&self) -> bool {
        self.holds_one_in(2)
    }

    /// Whether it holds a quarter of that, from which on its reader counts as behind.
    pub fn is_behind(&self) -> bool {
        self.holds_one_in(4)
    }

    fn holds_one_in(&self, parts: usize) -> bool {
        let (bytes, batches) = (self.bytes.saturating_mul(parts), self.batches * parts);
        bytes >= self.limits.bytes
            || (batches >= self.limits.batches && bytes >= self.limits.min_bytes)
    }

    /// Whether `events` fit without dropping anything.
    pub fn fits(&self, events: &Events, policy: Policy) -> bool {
        self.has_room(policy) || (self.bytes < self.limits.bytes && self.absorbs(events, policy))
    }

    /// Whether the newest batch could absorb more.
    pub fn is_open(&self) -> bool {
        let (_, events, bytes) = self.newest;
        matches!(self.entries.back(), Some(Entry::Frame { .. }))
            && events < self.limits.batch_events
            && bytes < self.limits.batch_bytes
    }

    fn absorbs(&self, next: &Events, policy: Policy) -> bool {
        let (_, events, bytes) = self.newest;
        let Some(Entry::Frame { droppable, .. }) = self.entries.back() else { return false };
        *droppable == (policy != Policy::Block)
            && events + next.records.count() <= self.limits.batch_events
            && bytes + next.records.bytes().len() <= self.limits.batch_bytes
    }

    /// Adds `frame` under `policy`, and returns how many events that dropped.
    ///
    /// Under [`Policy::Block`] the frame is always taken, and never dropped for a later one: it
    /// is the caller who waits for room.
    pub fn offer(&mut self, frame: F, policy: Policy) -> u64 {
        let events = frame.as_ref();
        let (count, len) = (events.records.count(), events.records.bytes().len());
        let mut dropped = 0;
        while policy != Policy::Block && !self.fits(events, policy) {
            let freed = if policy == Policy::DropOld { self.drop_oldest() } else { 0 };
            if freed == 0 {
                self.push_gap(events.into());
                return dropped + count as u64;
            }
            dropped += freed;
            // Streams under `drop_new` may have filled it past its batches. One makes room.
            if self.has_room(Policy::DropNew) {
                break;
            }
        }
        if !self.absorbs(events, policy) {
            self.newest = (self.newest.0 + 1, 0, 0);
            self.batches += 1;
        }
        self.newest.1 += count;
        self.newest.2 += len;
        self.events += count as u64;
        self.bytes += weight(events);
        self.cost += events.records.cost();
        let (batch, droppable) = (self.newest.0, policy != Policy::Block);
        self.entries.push_back(Entry::Frame { frame, batch, droppable });
        dropped
    }

    /// Adds a gap after everything else. A gap always fits.
    pub fn push_gap(&mut self, gap: Gap) {
        if !matches!(self.entries.back(), Some(Entry::Gaps(_))) {
            self.entries.push_back(Entry::Gaps(Gaps::default()));
        }
        if let Some(Entry::Gaps(gaps)) = self.entries.back_mut() {
            gaps.add(gap, &mut self.gaps);
        }
    }

    /// Turns batches into gaps, from the oldest up to one that may not be dropped. Returns how many
    /// events that dropped.
    pub fn shed(&mut self) -> u64 {
        std::iter::repeat_with(|| self.drop_oldest()).take_while(|dropped| *dropped > 0).sum()
    }

    /// Turns the oldest batch into gaps, unless it may not be dropped.
    fn drop_oldest(&mut self) -> u64 {
        let mut gaps = match self.entries.pop_front_if(|entry| matches!(entry, Entry::Gaps(_))) {
            Some(Entry::Gaps(gaps)) => gaps,
            _ => Gaps::default(),
        };
        let (events, batches) = (self.events, self.batches);
        while let Some(entry) = self.entries.front() {
            if let Entry::Frame { droppable, .. } = entry
                && (!droppable || self.batches < batches)
            {
                break;
            }
            match self.pop() {
                Some(Item::Events(frame)) => gaps.add(frame.as_ref().into(), &mut self.gaps),
                Some(Item::Gap(gap)) => gaps.add(gap, &mut self.gaps),
                None => break,
            }
        }
        if !gaps.is_empty() {
            self.entries.push_front(Entry::Gaps(gaps));
        }
        events - self.events
    }

    /// The next item, if it is a frame.
    pub fn front(&self) -> Option<&F> {
        match self.entries.front()? {
            Entry::Frame { frame, .. } => Some(frame),
            Entry::Gaps(_) => None,
        }
    }

    /// Takes the oldest item.
    pub fn pop(&mut self) -> Option<Item<F>> {
        let item = match self.entries.pop_front()? {
            Entry::Gaps(mut gaps) => {
                let gap = gaps.pop(&mut self.gaps);
                if !gaps.is_empty() {
                    self.entries.push_front(Entry::Gaps(gaps));
                }
                Item::Gap(gap?)
            }
            Entry::Frame { frame, batch, .. } => {
                let events = frame.as_ref();
                self.events -= events.records.count() as u64;
                self.bytes -= weight(events);
                self.cost -= events.records.cost();
                let same =
                    |next: &Entry<F>| matches!(next, Entry::Frame { batch: b, .. } if *b == batch);
                self.batches -= usize::from(!self.entries.front().is_some_and(same));
                Item::Events(frame)
            }
        };
        if self.entries.is_empty() {
            self.entries.shrink_to(64);
        }
        Some(item)
    }
}
