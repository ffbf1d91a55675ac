//! Subscribing to a stream or a pattern.

mod allowed;
mod group;
mod lanes;
mod subscription;

use std::sync::Arc;

pub use allowed::AllowedPattern;
pub use felix_core::{Frame, Item, Waiting, WriteLimits};
use felix_core::{Hub, Subscriber};
use felix_fila_auth::ReplyKey;
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::control::{Origin, Part};
use felix_fila_wire::felix::cursor::Cursor;
use felix_fila_wire::felix::delivery::{Durable, Start};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::name::inbox_of;
pub(crate) use group::Groups;
use group::{Attached, Source};
pub(crate) use lanes::Lanes;
use lanes::Member;
pub use lanes::{LaneSettings, LaneShard};
pub use subscription::Subscription;

use crate::caller::Caller;
use crate::clock::Clock;
use crate::cluster::Cluster;
use crate::durable::{Control, DurableSubscription, Topics};
use crate::inboxes::Inboxes;

/// Opens subscriptions.
pub struct Subscribe {
    pub(crate) hub: Arc<Hub>,
    pub(crate) topics: Option<Arc<Topics>>,
    pub(crate) inboxes: Arc<Inboxes>,
    pub(crate) groups: Groups,
    pub(crate) cluster: Cluster,
    pub(crate) lanes: Arc<Lanes>,
    pub(crate) clock: Clock,
}

impl Subscribe {
    /// Opens a subscription of whichever kind serves the stream, or this `part` of the pattern. It has no
    /// credit. `connection` is as for [`open`](Self::open).
    pub fn open_part(
        self: &Arc<Self>,
        allowed: &AllowedPattern,
        (from, part): (Origin, Option<Part>),
        connection: u64,
    ) -> Result<Opened, RequestError> {
        let (topics, cursor) = match (&self.topics, allowed.pattern.stream(), part) {
            (Some(topics), Some(stream), _) if topics.is_durable(stream) => (topics, None),
            (Some(topics), None, Some(Part::Durable(cursor))) if allowed.inbox().is_none() => {
                (topics, cursor)
            }
            (_, None, Some(Part::Durable(_))) => {
                return Err(invalid("it can have no durable streams here"));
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
        if let Some(group) = &allowed.group {
            let (subscription, start) =
                self.join(allowed, group, Some(topics), from, connection)?;
            return Ok(Opened::Memory(subscription, start));
        }
        let subscription = durable(topics, allowed, from, cursor);
        let (id, lane) =
            self.lanes.assign(connection, Member::Durable(subscription.control().clone()));
        Ok(Opened::Durable(subscription, Seat { lanes: self.lanes.clone(), id, lane }))
    }

    /// Opens a subscription to streams in memory or to an inbox, with no credit. It gets every event
    /// published after this returns, or starts with a gap. `connection` is the number under which
    /// statistics list it, and bears on its lane.
    pub fn open(
        self: &Arc<Self>,
        allowed: &AllowedPattern,
        from: Origin,
        connection: u64,
    ) -> Result<(Subscription, Start), RequestError> {
        self.lanes.check_room()?;
        let new =
            |subscriber| Subscription::new(self.clone(), allowed, subscriber, None, connection);
        let (subscription, mut start) = match (allowed.inbox(), &allowed.group) {
            (Some(inbox), _) => {
                let subscriber = self.hub.detached(allowed.pattern.clone());
                let next = self.inboxes.add(
                    inbox,
                    allowed.owner.clone(),
                    subscriber.clone(),
                    allowed.side,
                )?;
                (new(subscriber), Start::new(next, is_resumed(from)))
            }
            (None, Some(group)) => self.join(allowed, group, None, from, connection)?,
            (None, None) => {
                self.attach(allowed, from).map(|(subscriber, start)| (new(subscriber), start))?
            }
        };
        let name = allowed.pattern.has_one_owner().then(|| allowed.pattern.as_str().as_bytes());
        start.after_gap |= start.durable != Durable::All && self.cluster.may_miss_events(name)?;
        Ok((subscription, start))
    }

    /// The key with which `caller`, or the `client` of a broker, proves the reply addresses of an `inbox`
    /// that it subscribes to. With auth off none is needed.
    pub fn reply_key(
        &self,
        caller: &Caller,
        inbox: &str,
        client: Option<&str>,
    ) -> Result<Option<ReplyKey>, RequestError> {
        caller.check_live("request")?;
        let inbox = inbox_of(inbox).ok_or_else(|| invalid("an inbox is called _INBOX.TOKEN"))?;
        let key = |owner: Arc<str>| self.inboxes.key(inbox, &owner, caller.side());
        caller.acting_for(client)?.map(key).transpose()
    }

    /// Whether subscribers hold so much more than they may that those who stall must give it up.
    pub fn is_overrun(&self) -> bool {
        self.hub.is_overrun()
    }

    fn attach(
        &self,
        allowed: &AllowedPattern,
        from: Origin,
    ) -> Result<(Arc<Subscriber>, Start), RequestError> {
        let refusal = |why| self.cluster.refusal(&why, allowed.pattern.as_str(), allowed.side);
        self.hub.subscribe(allowed.pattern.clone(), from).map_err(refusal)
    }

    /// Joins a `group` on streams in memory, or on those of `topics`. Any broker could serve the latter,
    /// so the members meet on the owner of the pattern's text.
    fn join(
        self: &Arc<Self>,
        allowed: &AllowedPattern,
        group: &Arc<str>,
        topics: Option<&Arc<Topics>>,
        from: Origin,
        connection: u64,
    ) -> Result<(Subscription, Start), RequestError> {
        let text = allowed.pattern.as_str();
        if (topics.is_some() || allowed.pattern.has_one_owner()) && !self.hub.owns(text) {
            return Err(self.cluster.redirect(text.as_bytes(), allowed.side));
        }
        let nowhere = Start::new(Position::new(0, 0), false);
        let open = || match topics {
            Some(topics) => {
                Ok((Source::Durable(durable(topics, allowed, Origin::Latest, None)), nowhere))
            }
            None => (self.attach(allowed, Origin::Latest))
                .map(|(it, start)| (Source::Memory(Attached(self.hub.clone(), it)), start)),
        };
        let (name, member) = (
            (group.clone(), text.into(), topics.is_some()),
            self.hub.detached(allowed.pattern.clone()),
        );
        let group = self.groups.join(name, member.clone(), self.clock, open)?;
        let durable = group.start.durable;
        let start =
            Start { after_gap: is_resumed(from) && durable != Durable::All, durable, ..nowhere };
        Ok((Subscription::new(self.clone(), allowed, member, Some(group), connection), start))
    }
}

fn durable(
    topics: &Arc<Topics>,
    allowed: &AllowedPattern,
    from: Origin,
    cursor: Option<Cursor>,
) -> Box<DurableSubscription> {
    let control = Arc::new(Control::new(allowed.pattern.clone()));
    DurableSubscription::new(topics.clone(), control, from, cursor).into()
}

/// An inbox or a group keeps nothing for a subscriber that was away.
fn is_resumed(from: Origin) -> bool {
    matches!(from, Origin::Position(_))
}

fn invalid(why: &str) -> RequestError {
    RequestError::refused(Code::Invalid, why)
}

/// A subscription that has been opened.
pub enum Opened {
    /// To streams in memory, an inbox or a group.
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
