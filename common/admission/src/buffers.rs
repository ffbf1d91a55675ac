//! Memory for requests and answers while the network moves them, at a pace that clients set.
//!
//! A [`Budget`](crate::Budget) serves in order, which suits bytes that the server itself will let go
//! of. Here a holder may never finish, so three rules keep it from holding up the others:
//!
//! - A transfer is charged for what has arrived, but only while all the rest of it would fit. So
//!   the latest to be charged can always finish, and none wait for each other.
//! - It must leave as much again free, up to an eighth of the pool, so large transfers never keep
//!   small ones out.
//! - One that has [stalled](crate::Room::pace) is given up as soon as another is waiting.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A pool of memory that clients share. Clones share it.
#[derive(Debug, Clone)]
pub struct Buffers {
    limit: usize,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    held: usize,
    by_client: HashMap<IpAddr, usize>,
    /// The oldest first. Each is served as soon as it fits.
    waiting: Vec<(Claim, oneshot::Sender<Grant>)>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Claim {
    pub(crate) client: IpAddr,
    /// What it takes.
    pub(crate) bytes: usize,
    /// What must be free for that.
    pub(crate) free: usize,
}

/// A claim on its way to its waiter. It is given back if that has left.
#[derive(Debug)]
struct Grant(Option<(Buffers, Claim)>);

impl Drop for Grant {
    fn drop(&mut self) {
        if let Some((buffers, claim)) = self.0.take() {
            buffers.release(claim.client, claim.bytes);
        }
    }
}

impl Buffers {
    /// A pool of `limit` bytes, of which one client may hold three quarters.
    pub fn new(limit: usize) -> Self {
        Self { limit, state: Arc::default() }
    }

    /// Its size.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The bytes held.
    pub fn in_use(&self) -> usize {
        self.state.lock().held
    }

    /// Whether a transfer is waiting for room.
    pub fn is_contended(&self) -> bool {
        self.state.lock().waiting.iter().any(|(_, waiter)| !waiter.is_closed())
    }

    pub(crate) fn try_take(&self, claim: Claim) -> bool {
        self.state.lock().try_take(claim, self.limit)
    }

    /// Cancel safe.
    pub(crate) async fn take(&self, claim: Claim) {
        let granted = {
            let mut state = self.state.lock();
            if state.try_take(claim, self.limit) {
                return;
            }
            let (waiter, granted) = oneshot::channel();
            state.waiting.retain(|(_, waiter)| !waiter.is_closed());
            state.waiting.push((claim, waiter));
            granted
        };
        granted.await.expect("a waiter is dropped only once it has left").0 = None;
    }

    pub(crate) fn release(&self, client: IpAddr, bytes: usize) {
        let granted: Vec<_> = {
            let mut state = self.state.lock();
            state.held -= bytes;
            if let Entry::Occupied(mut held) = state.by_client.entry(client) {
                *held.get_mut() -= bytes;
                if *held.get() == 0 {
                    held.remove();
                }
            }
            let mut waiting = std::mem::take(&mut state.waiting);
            waiting.retain(|(_, waiter)| !waiter.is_closed());
            let fits = |(claim, _): &mut (Claim, _)| state.try_take(*claim, self.limit);
            let granted = waiting.extract_if(.., fits).collect();
            state.waiting = waiting;
            granted
        };
        // Outside the lock, since a grant that nobody takes is released again.
        for (claim, waiter) in granted {
            _ = waiter.send(Grant(Some((self.clone(), claim))));
        }
    }
}

impl State {
    fn try_take(&mut self, Claim { client, bytes, free }: Claim, limit: usize) -> bool {
        let share = limit - limit / 4;
        let fits = free == 0
            || (self.held + free <= limit
                && self.by_client.get(&client).unwrap_or(&0) + free <= share);
        if fits && bytes > 0 {
            self.held += bytes;
            *self.by_client.entry(client).or_default() += bytes;
        }
        fits
    }
}
