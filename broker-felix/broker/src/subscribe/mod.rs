//! Subscribing to a stream or a pattern.

mod lanes;

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

pub use felix_core::{Frame, Item, Waiting, WriteLimits};
use felix_core::{Hub, Subscriber};
use felix_fila_admission::STALL;
use felix_fila_auth::Kind;
use felix_fila_wire::felix::control::{Origin, Part};
use felix_fila_wire::felix::delivery::{Durable, Start};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::felix::name::Pattern;
pub(crate) use lanes::Lanes;
use lanes::Member;
pub use lanes::{LaneSettings, LaneShard};
use tokio::time::timeout;

use crate::caller::{Caller, denial};
use crate::clock::Clock;
use crate::cluster::{Cluster, Side};
use crate::durable::{Control, DurableSubscription, Topics};

/// Opens subscriptions.
pub struct Subscribe {
    hub: Arc<Hub>,
    topics: Option<Arc<Topics>>,
    cluster: Cluster,
    lanes: Arc<Lanes>,
    clock: Clock,
}

/// A stream or a pattern that a caller may subscribe to.
#[derive(Clone)]
pub struct AllowedPattern {
    pattern: Pattern,
    side: Side,
}

impl AllowedPattern {
    /// The stream or pattern.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// Returns once the grants of `caller` no longer cover it. Cancel safe.
    pub async fn lost(&self, caller: &Caller) -> RequestError {
        denial(caller.session.lost("subscribe", Kind::Subscribe, self.pattern.as_str()).await)
    }
}

impl Subscribe {
    pub(crate) fn new(
        hub: Arc<Hub>,
        topics: Option<Arc<Topics>>,
        cluster: Cluster,
        lanes: Arc<Lanes>,
        clock: Clock,
    ) -> Self {
        Self { hub, topics, cluster, lanes, clock }
    }

    /// Requires a valid `pattern`, and a `subscribe` grant that covers all of it.
    pub fn authorize(
        &self,
        caller: &Caller,
        pattern: &str,
    ) -> Result<AllowedPattern, RequestError> {
        let parsed = Pattern::parse(pattern)?;
        caller.require("subscribe", Kind::Subscribe, pattern)?;
        Ok(AllowedPattern { pattern: parsed, side: caller.side() })
    }

    /// Opens a subscription of whichever kind serves the stream, or this `part` of the pattern. It has no
    /// credit. `connection` is as for [`open`](Self::open).
    pub fn open_part(
        self: &Arc<Self>,
        allowed: &AllowedPattern,
        (from, part): (Origin, Option<Part>),
        connection: u64,
    ) -> Result<Opened, RequestError> {
        let (pattern, invalid) =
            (&allowed.pattern, |why| RequestError::refused(Code::Invalid, why));
        let (topics, cursor) = match (&self.topics, pattern.stream(), part) {
            (Some(topics), Some(stream), _) if topics.is_durable(stream) => (topics, None),
            (Some(topics), None, Some(Part::Durable(cursor))) => (topics, cursor),
            (None, None, Some(Part::Durable(_))) => {
                return Err(invalid("a broker with no control plane has no durable streams"));
            }
            (.., part) => {
                let (subscription, start) = self.open(allowed, from, connection)?;
                let why = "the pattern matches durable streams, which takes a later client";
                let is_served = part.is_some() || start.durable == Durable::None;
                return is_served
                    .then_some(Opened::Memory(subscription, start))
                    .ok_or(invalid(why));
            }
        };
        self.lanes.check_room()?;
        let control = Arc::new(Control::new(pattern.clone()));
        let (id, lane) = self.lanes.assign(connection, Member::Durable(control.clone()));
        let subscription = DurableSubscription::new(topics.clone(), control, from, cursor);
        Ok(Opened::Durable(subscription.into(), Seat { lanes: self.lanes.clone(), id, lane }))
    }

    /// Opens a subscription to streams in memory, with no credit, which gets every event published after this returns,
    /// or starts with a gap.
    /// `connection` is the number under which statistics list it, and bears on its lane.
    pub fn open(
        self: &Arc<Self>,
        AllowedPattern { pattern, side }: &AllowedPattern,
        from: Origin,
        connection: u64,
    ) -> Result<(Subscription, Start), RequestError> {
        self.lanes.check_room()?;
        let (subscriber, mut start) = (self.hub.subscribe(pattern.clone(), from))
            .map_err(|why| self.cluster.refusal(&why, pattern.as_str(), *side))?;
        let subscription = Subscription {
            lane: self.lanes.assign(connection, Member::Memory(subscriber.clone())).1,
            subscriber,
            owner: self.clone(),
            side: *side,
            is_closed: false.into(),
            denied: OnceLock::new(),
        };
        let name = pattern.stream().map(|name| name.as_bytes());
        start.after_gap |= start.durable != Durable::All && self.cluster.may_miss_events(name)?;
        Ok((subscription, start))
    }
}

/// A subscription that has been opened.
pub enum Opened {
    /// To streams in memory.
    Memory(Subscription, Start),
    /// To durable streams. It says itself where it starts.
    Durable(Box<DurableSubscription>, Seat),
}

/// A durable subscription's place on a writer lane, and among the broker's `max_subscriptions`.
pub struct Seat {
    lanes: Arc<Lanes>,
    id: u64,
    lane: usize,
}

impl Seat {
    /// Runs `sender` on the lane, and gives the place up when that ends.
    pub fn spawn_on_lane(self, sender: impl Future<Output = ()> + Send + 'static) {
        self.lanes.clone().spawn(self.lane, async move {
            let _seat = self;
            sender.await;
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lanes.remove(self.id);
    }
}

/// The events that wait for one subscriber. Dropping it closes it.
pub struct Subscription {
    subscriber: Arc<Subscriber>,
    owner: Arc<Subscribe>,
    lane: usize,
    side: Side,
    is_closed: AtomicBool,
    /// Set if it was closed because its caller lost the grant.
    denied: OnceLock<RequestError>,
}

impl Subscription {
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

    /// Ends it once all that waits has been taken.
    pub fn finish(&self) {
        self.subscriber.finish();
    }

    /// Ends it now, and discards what waits.
    pub fn close(&self) {
        if !self.is_closed.swap(true, Relaxed) {
            self.owner.hub.unsubscribe(&self.subscriber);
            self.owner.lanes.remove(self.subscriber.id());
        }
    }

    /// Closes it unless the grants of `caller` still cover it, and tells whether they do.
    pub fn recheck(&self, caller: &Caller) -> bool {
        let pattern = self.subscriber.pattern().as_str();
        let Err(denied) = caller.session.check("subscribe", Kind::Subscribe, pattern) else {
            return true;
        };
        self.denied.get_or_init(|| denial(denied));
        self.close();
        false
    }

    /// What to tell the client after its last event, if it was the broker that ended it.
    pub fn end_reason(&self) -> Option<RequestError> {
        let name = self.subscriber.pattern().as_str().as_bytes();
        let redirect = || self.owner.cluster.redirect(name, self.side);
        self.denied.get().cloned().or_else(|| self.subscriber.has_moved().then(redirect))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.close();
    }
}
