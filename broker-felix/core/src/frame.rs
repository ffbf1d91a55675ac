//! Events that are numbered and encoded, once, for every subscriber.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use felix_fila_backlog::weight;
use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::delivery::Events;

use crate::Shared;

/// One `EVENTS` frame, shared by the ring and every subscriber.
#[derive(Debug, Clone)]
pub struct Frame(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    events: Events,
    encoded: Bytes,
    /// The stream's own policy when this was published, if it had one.
    policy: Option<Policy>,
    gauge: Arc<AtomicUsize>,
}

impl Frame {
    pub(crate) fn new(mut events: Events, policy: Option<Policy>, shared: &Shared) -> Self {
        let encoded = events.freeze();
        shared.frame_bytes.fetch_add(weight(&events), Relaxed);
        Self(Arc::new(Inner { events, encoded, policy, gauge: shared.frame_bytes.clone() }))
    }

    /// The events.
    pub fn events(&self) -> &Events {
        &self.0.events
    }

    /// The frame as it goes on the wire.
    pub fn encoded(&self) -> &Bytes {
        &self.0.encoded
    }

    pub(crate) fn policy_or(&self, default: Policy) -> Policy {
        self.0.policy.unwrap_or(default)
    }

    /// The events from number `seq` on, which must come before the end.
    pub(crate) fn starting_at(&self, seq: u64, shared: &Shared) -> Self {
        let mut events = self.events().clone();
        if seq <= events.first.seq {
            return self.clone();
        }
        events.records.split_front((seq - events.first.seq) as usize, usize::MAX);
        events.first.seq = seq;
        Self::new(events, self.0.policy, shared)
    }
}

impl AsRef<Events> for Frame {
    fn as_ref(&self) -> &Events {
        self.events()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.gauge.fetch_sub(weight(&self.events), Relaxed);
    }
}
