//! Numbering at-least-once publishes, so that a durable stream knows a resend through any broker.

use std::collections::BTreeSet;
use std::sync::Arc;

use felix_fila_wire::topic::Sequence;
use parking_lot::Mutex;

/// The numbers of one outbox. Each event has its own.
#[derive(Debug, Clone)]
pub(super) struct Numbers(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    producer: u64,
    next: u64,
    /// The first number of each batch that may still be sent.
    unsettled: BTreeSet<u64>,
}

/// The numbers of one batch, which may be sent again until this is dropped.
#[derive(Debug)]
pub(super) struct Numbered {
    numbers: Numbers,
    first: u64,
}

impl Default for Numbers {
    fn default() -> Self {
        let state = State { producer: crate::id::random_id(), next: 1, unsettled: BTreeSet::new() };
        Self(Arc::new(state.into()))
    }
}

impl Numbers {
    pub(super) fn take(&self, events: u64) -> Numbered {
        let mut state = self.0.lock();
        let first = state.next;
        state.next += events;
        state.unsettled.insert(first);
        Numbered { numbers: self.clone(), first }
    }
}

impl Numbered {
    pub(super) fn sequence(&self) -> Sequence {
        let state = self.numbers.0.lock();
        let oldest = state.unsettled.first().copied().unwrap_or(self.first);
        Sequence { producer: state.producer, number: self.first, oldest }
    }
}

impl Drop for Numbered {
    fn drop(&mut self) {
        self.numbers.0.lock().unsettled.remove(&self.first);
    }
}
