//! The replay ring: a stream's latest frames.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use felix_fila_backlog::weight;

use crate::{Frame, Shared};

/// Consecutive frames that end with the stream's newest event, or none.
#[derive(Debug, Default)]
pub(crate) struct Ring {
    frames: VecDeque<Frame>,
    events: usize,
    bytes: usize,
    /// How many events it offers. Its oldest frame may hold earlier ones.
    capacity: usize,
    /// How many events before its oldest frame went to make room for other streams.
    evicted: usize,
}

impl Ring {
    pub(crate) fn push(&mut self, frame: &Frame, shared: &Shared) {
        if self.capacity == 0 {
            return;
        }
        let bytes = weight(frame.events());
        shared.ring_bytes.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
        self.events += frame.events().records.count();
        self.frames.push_back(frame.clone());
        self.trim(shared);
    }

    pub(crate) fn set_capacity(&mut self, events: usize, shared: &Shared) {
        self.capacity = events;
        self.trim(shared);
    }

    pub(crate) fn clear(&mut self, shared: &Shared) {
        shared.ring_bytes.fetch_sub(self.bytes, Relaxed);
        let evicted = self.evicted + self.events;
        *self = Self { capacity: self.capacity, evicted, ..Self::default() };
    }

    /// How many events can be replayed.
    pub(crate) fn len(&self) -> u64 {
        self.events.min(self.capacity) as u64
    }

    /// How many more it would offer, had memory allowed.
    pub(crate) fn evicted(&self) -> u64 {
        self.evicted.min(self.capacity.saturating_sub(self.events)) as u64
    }

    pub(crate) fn is_full(&self) -> bool {
        self.events >= self.capacity
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The frames that hold event `seq` and those after it.
    pub(crate) fn frames_from(&self, seq: u64) -> impl Iterator<Item = &Frame> {
        self.frames.range(self.frames.partition_point(|frame| frame.events().end().seq <= seq)..)
    }

    fn trim(&mut self, shared: &Shared) {
        while let Some(oldest) = self.frames.front().map(Frame::events) {
            let (count, bytes) = (oldest.records.count(), weight(oldest));
            if self.events - count >= self.capacity || self.bytes > shared.limits.replay_bytes {
                self.evicted = 0;
            } else if shared.ring_bytes.load(Relaxed) > shared.limits.replay_total_bytes {
                self.evicted += count;
            } else {
                break;
            }
            shared.ring_bytes.fetch_sub(bytes, Relaxed);
            self.bytes -= bytes;
            self.events -= count;
            self.frames.pop_front();
        }
    }
}
