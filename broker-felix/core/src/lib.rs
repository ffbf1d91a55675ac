//! Streams, subscriptions, the replay ring, the cache and the lease of the Felix broker.
//!
//! Nothing here does I/O, reads a clock or knows a runtime. Time is an argument, and whoever has
//! to wait leaves a [`Waker`](std::task::Waker). Locks are taken in one order: the [`Hub`], then a
//! [`Stream`], then a [`Subscriber`].

#![warn(missing_docs)]

mod cache;
mod cursor;
mod frame;
mod hub;
mod lease;
mod limits;
mod patterns;
mod resume;
mod ring;
mod rules;
mod share;
mod stream;
mod subscriber;
mod wait;

pub use cache::Cache;
pub use felix_fila_backlog::Item;
pub use frame::Frame;
pub use hub::{Hub, HubError};
pub use lease::{Adoption, Lease, Unserved};
pub use limits::Limits;
pub use rules::{Rule, Rules};
pub use share::{Handover, Share};
pub use stream::{Progress, Stream};
pub use subscriber::{Subscriber, Waiting, WriteLimits};
pub use wait::Step;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// What every part of one hub shares: its limits and its running totals.
#[derive(Debug)]
struct Shared {
    limits: Limits,
    /// The weight of every live frame, whoever holds it.
    frame_bytes: Arc<AtomicUsize>,
    ring_bytes: Apart<AtomicUsize>,
    published: Apart<AtomicU64>,
    delivered: Apart<AtomicU64>,
    dropped_at_queue: AtomicU64,
    dropped_at_lane: AtomicU64,
}

/// A total that every thread adds to, kept off the cache lines of what every thread reads.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Apart<T>(T);

impl<T> std::ops::Deref for Apart<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl Shared {
    fn new(limits: Limits) -> Self {
        Self {
            limits,
            frame_bytes: Arc::default(),
            ring_bytes: Apart::default(),
            published: Apart::default(),
            delivered: Apart::default(),
            dropped_at_queue: 0.into(),
            dropped_at_lane: 0.into(),
        }
    }

    /// Whether subscribers together hold more than they may.
    fn is_short_of_memory(&self) -> bool {
        self.is_over_by(0)
    }

    /// Whether they hold more than that by so many of the `steps` that [`limits::OVERRUN_BYTES`]
    /// describes.
    fn is_over_by(&self, steps: usize) -> bool {
        let held = self.frame_bytes.load(Relaxed).saturating_sub(self.ring_bytes.load(Relaxed));
        let total = self.limits.subscriber_total_bytes;
        held.saturating_sub(total) > steps.saturating_mul(limits::OVERRUN_BYTES.max(total / 4))
    }
}
