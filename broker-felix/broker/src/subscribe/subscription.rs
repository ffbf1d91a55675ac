//! A subscription whose events wait in memory: to streams, to an inbox, or as a member of a group.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use felix_core::{Frame, Item, Subscriber, Waiting, WriteLimits};
use felix_fila_admission::STALL;
use felix_fila_wire::felix::delivery::Events;
use felix_fila_wire::felix::error::RequestError;
use tokio::time::timeout;

use super::Subscribe;
use super::allowed::AllowedPattern;
use super::group::Group;
use super::lanes::Member;
use crate::caller::Caller;
use crate::durable::drained;

/// The events that wait for one subscriber. Dropping it closes it.
pub struct Subscription {
    subscriber: Arc<Subscriber>,
    owner: Arc<Subscribe>,
    allowed: AllowedPattern,
    group: Option<Arc<Group>>,
    lane: usize,
    is_closed: AtomicBool,
    /// Set if it was drained, or closed because its caller lost the grant.
    ended: OnceLock<RequestError>,
}

impl Subscription {
    pub(super) fn new(
        owner: Arc<Subscribe>,
        allowed: &AllowedPattern,
        subscriber: Arc<Subscriber>,
        group: Option<Arc<Group>>,
        connection: u64,
    ) -> Self {
        let (_, lane) = owner.lanes.assign(connection, Member::Memory(subscriber.clone()));
        let (allowed, (is_closed, ended)) = (allowed.clone(), Default::default());
        Self { subscriber, owner, allowed, group, lane, is_closed, ended }
    }

    /// Returns once it gets every new event. Only a group on durable streams has to wait for that.
    pub async fn live(&self) {
        if let Some(group) = &self.group {
            group.live.cancelled().await;
        }
    }

    /// How many events wait for it, or `None` if not even a gap does.
    pub fn backlog(&self) -> Option<u64> {
        self.subscriber.backlog()
    }

    /// Runs `sender`, which writes this subscription's events to its client, on its writer lane.
    pub fn spawn_on_lane(&self, sender: impl Future<Output = ()> + Send + 'static) {
        self.owner.lanes.spawn(self.lane, sender);
    }

    /// Lets `bytes` more of events be taken.
    pub fn grant(&self, bytes: u64) {
        self.subscriber.grant(bytes);
    }

    /// Like [`grant`](Self::grant), and shows that the client has read that much, so publishers
    /// may be paced for it.
    pub fn confirm(&self, bytes: u64) {
        self.subscriber.confirm(bytes, self.owner.clock.now());
    }

    /// Stops pacing publishers for a client that says it has stopped reading.
    pub fn suspend_pacing(&self) {
        self.subscriber.suspend_pacing(self.owner.clock.now());
    }

    /// Tells how long the client's credit takes to arrive.
    pub fn set_rtt(&self, rtt: Duration) {
        self.subscriber.set_rtt(rtt);
    }

    /// Tells whether a write to the client is stuck, in which case the lane's policy applies.
    pub fn set_stalled(&self, stalled: bool) {
        self.subscriber.set_stalled(stalled);
    }

    /// Ready once what can be taken is `wanted`, and with `None` once nothing more will come.
    #[inline]
    pub fn poll_waiting(
        &self,
        cx: &mut Context<'_>,
        wanted: impl Fn(Waiting) -> bool,
    ) -> Poll<Option<Waiting>> {
        self.subscriber.poll_waiting(cx, wanted)
    }

    /// Moves events and gaps to `out`, in order and within `limits`.
    #[inline]
    pub fn take(&self, limits: WriteLimits, out: &mut Vec<Item<Frame>>) {
        self.subscriber.take(limits, out, self.owner.clock.now());
    }

    /// Awaits the `write` of what it has taken. `None` says that the client must be cut off: it is
    /// slow over that, and the broker needs the memory.
    pub async fn unless_overrun<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let mut write = pin!(write);
        loop {
            match timeout(STALL, &mut write).await {
                Ok(written) => return Some(written),
                Err(_) if self.owner.hub.is_overrun() => return None,
                Err(_) => {}
            }
        }
    }

    /// Ends it once all that waits has been taken. A member leaves what is not yet its own to the others.
    pub fn finish(&self) {
        match &self.group {
            Some(group) => group.drain(&self.subscriber),
            None => self.subscriber.finish(),
        }
    }

    /// The same, and it takes no new events meanwhile.
    pub fn drain(&self) {
        self.ended.get_or_init(drained);
        match (self.allowed.inbox(), &self.group) {
            (Some(inbox), _) => self.owner.inboxes.remove(inbox, &self.subscriber),
            (None, None) => self.owner.hub.detach(&self.subscriber),
            (None, Some(_)) => {}
        }
        self.finish();
    }

    /// Returns what was taken and never sent. In a group, another member gets it.
    pub fn give_back(&self, item: Item<Events>) {
        if let Some(group) = &self.group {
            group.hand_on(&self.subscriber, item);
        }
    }

    /// Ends it now, and discards what waits or leaves that to its group. That gets a gap, if any event was taken.
    pub fn close(&self) {
        self.close_after(0);
    }

    /// The same for a client that has `taken` so many events. If that is all, its group gets no gap.
    pub fn close_after(&self, taken: u64) {
        if self.is_closed.swap(true, Relaxed) {
            return;
        }
        let subscriber = &*self.subscriber;
        match (self.allowed.inbox(), &self.group) {
            (Some(inbox), _) => self.owner.inboxes.remove(inbox, subscriber),
            (None, None) => self.owner.hub.unsubscribe(subscriber),
            (None, Some(group)) => group.leave(subscriber, subscriber.stats().delivered != taken),
        }
        subscriber.close();
        self.owner.lanes.remove(subscriber.id());
    }

    /// Closes it unless the grants of `caller` still cover it, and tells whether they do.
    pub fn recheck(&self, caller: &Caller) -> bool {
        let Err(denied) = self.allowed.recheck(caller) else { return true };
        self.ended.get_or_init(|| denied);
        self.close();
        false
    }

    /// What to tell the client after its last event, if it was drained or the broker ended it.
    pub fn end_reason(&self) -> Option<RequestError> {
        let name = self.subscriber.pattern().as_str().as_bytes();
        let redirect = || self.owner.cluster.redirect(name, self.allowed.side);
        self.ended.get().cloned().or_else(|| self.subscriber.has_moved().then(redirect))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.close();
    }
}
