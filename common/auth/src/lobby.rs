//! The bound on peers that have not yet said who they are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

/// Seats for peers in their handshake. Clones share them.
///
/// A newcomer is never turned away, or stalled peers could keep everyone out. When all seats are
/// taken, the address that holds most loses its oldest.
#[derive(Debug, Clone)]
pub struct Lobby {
    capacity: usize,
    patience: Duration,
    seats: Arc<Mutex<Seats>>,
}

#[derive(Debug, Default)]
struct Seats {
    /// By ticket. Dropping a sender dismisses its peer.
    by_source: HashMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    taken: usize,
    tickets: u64,
}

/// One peer's place in a [`Lobby`], given up on drop.
#[derive(Debug)]
pub struct Seat {
    seats: Arc<Mutex<Seats>>,
    source: IpAddr,
    ticket: u64,
    deadline: Instant,
    evicted: oneshot::Receiver<()>,
}

/// Why a peer lost its seat.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Dismissed {
    /// Its time ran out.
    #[error("the handshake took too long")]
    TimedOut,
    /// A newcomer needed the seat.
    #[error("too many connections are in their handshake")]
    Evicted,
}

impl Lobby {
    /// `capacity` seats, each held for at most `patience`.
    pub fn new(capacity: usize, patience: Duration) -> Self {
        Self { capacity, patience, seats: Arc::default() }
    }

    /// The seats taken.
    pub fn waiting(&self) -> usize {
        self.seats.lock().taken
    }

    /// Seats a peer at `ip`.
    pub fn enter(&self, ip: IpAddr) -> Seat {
        let source = match ip.to_canonical() {
            // One host commonly has a whole /64.
            IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
            ip => ip,
        };
        let mut seats = self.seats.lock();
        if seats.taken >= self.capacity {
            seats.evict();
        }
        let (keep, evicted) = oneshot::channel();
        seats.tickets += 1;
        seats.taken += 1;
        let ticket = seats.tickets;
        seats.by_source.entry(source).or_default().insert(ticket, keep);
        let deadline = Instant::now() + self.patience;
        Seat { seats: self.seats.clone(), source, ticket, deadline, evicted }
    }
}

impl Seats {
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

impl Seat {
    /// Runs a step of the handshake for as long as the seat is kept. After an error, close the
    /// connection.
    pub async fn run<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Dismissed> {
        if self.evicted.is_terminated() {
            return Err(Dismissed::Evicted);
        }
        tokio::select! {
            biased;
            _ = &mut self.evicted => Err(Dismissed::Evicted),
            done = step => Ok(done),
            () = sleep_until(self.deadline) => Err(Dismissed::TimedOut),
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.lock().free(self.source, self.ticket);
    }
}
