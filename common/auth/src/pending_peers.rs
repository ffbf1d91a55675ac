//! The bound on peers that have not yet said who they are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

/// Slots for peers in their handshake. Clones share them.
///
/// A newcomer is never turned away, or stalled peers could keep everyone out. When all slots are
/// taken, the address that holds most loses its oldest.
#[derive(Debug, Clone)]
pub struct PendingPeers {
    capacity: usize,
    patience: Duration,
    slots: Arc<Mutex<Slots>>,
}

#[derive(Debug, Default)]
struct Slots {
    /// By ticket. Dropping a sender evicts its peer.
    by_source: HashMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    taken: usize,
    tickets: u64,
}

/// One peer's place among the [`PendingPeers`], given up on drop.
#[derive(Debug)]
pub struct Slot {
    slots: Arc<Mutex<Slots>>,
    source: IpAddr,
    ticket: u64,
    deadline: Instant,
    evicted: oneshot::Receiver<()>,
}

/// Why a peer lost its slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SlotLost {
    /// Its time ran out.
    #[error("the handshake took too long")]
    TimedOut,
    /// A newcomer needed the slot.
    #[error("too many connections are in their handshake")]
    Evicted,
}

impl PendingPeers {
    /// `capacity` slots, each held for at most `patience`.
    pub fn new(capacity: usize, patience: Duration) -> Self {
        Self { capacity, patience, slots: Arc::default() }
    }

    /// The slots taken.
    pub fn count(&self) -> usize {
        self.slots.lock().taken
    }

    /// Gives a slot to a peer at `ip`.
    pub fn enter(&self, ip: IpAddr) -> Slot {
        let source = felix_fila_admission::client_of(ip);
        let mut slots = self.slots.lock();
        if slots.taken >= self.capacity {
            slots.evict();
        }
        let (keep, evicted) = oneshot::channel();
        slots.tickets += 1;
        slots.taken += 1;
        let ticket = slots.tickets;
        slots.by_source.entry(source).or_default().insert(ticket, keep);
        let deadline = Instant::now() + self.patience;
        Slot { slots: self.slots.clone(), source, ticket, deadline, evicted }
    }
}

impl Slots {
    fn evict(&mut self) {
        let oldest = self.by_source.iter().filter_map(|(&source, held)| {
            Some((held.len(), Reverse(*held.first_key_value()?.0), source))
        });
        if let Some((_, Reverse(ticket), source)) = oldest.max() {
            self.free(source, ticket);
        }
    }

    fn free(&mut self, source: IpAddr, ticket: u64) {
        let Some(held) = self.by_source.get_mut(&source) else { return };
        self.taken -= usize::from(held.remove(&ticket).is_some());
        if held.is_empty() {
            self.by_source.remove(&source);
        }
    }
}

impl Slot {
    /// Runs a step of the handshake for as long as the slot is kept. After an error, close the
    /// connection.
    pub async fn run<T>(&mut self, step: impl Future<Output = T>) -> Result<T, SlotLost> {
        if self.evicted.is_terminated() {
            return Err(SlotLost::Evicted);
        }
        tokio::select! {
            biased;
            _ = &mut self.evicted => Err(SlotLost::Evicted),
            done = step => Ok(done),
            () = sleep_until(self.deadline) => Err(SlotLost::TimedOut),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.lock().free(self.source, self.ticket);
    }
}
