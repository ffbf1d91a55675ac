//! Subscribers that share their events.
//!
//! A group is one subscription, with the queue, pacing and gaps of any other. Its task hands the events
//! on to the members that have credit to spare, so none waits behind a member that is slow.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use felix_core::{Hub, Item, Subscriber, WriteLimits};
use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::delivery::{Events, Gap, Start};
use felix_fila_wire::felix::error::RequestError;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::durable::{DurableSubscription, Output};
use crate::limits::GROUP_TAKE_BYTES;

/// A group's name, its pattern, and whether it is for the durable streams of that.
pub(super) type Name = (Arc<str>, Arc<str>, bool);

/// The groups that take new members. This is locked before any of them.
#[derive(Clone, Default)]
pub(crate) struct Groups(Arc<Mutex<HashMap<Name, Arc<Group>>>>);

pub(super) struct Group {
    name: Name,
    groups: Groups,
    clock: Clock,
    /// How its source began.
    pub(super) start: Start,
    /// Set once the source gets every new event.
    pub(super) live: CancellationToken,
    members: Mutex<Members>,
    /// Its last member is draining.
    draining: CancellationToken,
    /// Its last member has gone.
    emptied: CancellationToken,
}

#[derive(Default)]
struct Members {
    /// The one whose turn it is comes first.
    all: Vec<Arc<Subscriber>>,
    /// The group's task, while no member has room.
    task: Option<Waker>,
}

/// Where a group's events come from.
pub(super) enum Source {
    Memory(Attached),
    Durable(Box<DurableSubscription>),
}

/// A subscriber of the hub, which it leaves when this is dropped.
pub(super) struct Attached(pub(super) Arc<Hub>, pub(super) Arc<Subscriber>);

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.unsubscribe(&self.1);
    }
}

impl Groups {
    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Adds `member` to the group `name`, which is made with what `open` gives if there is none.
    pub(super) fn join(
        &self,
        name: Name,
        member: Arc<Subscriber>,
        clock: Clock,
        open: impl FnOnce() -> Result<(Source, Start), RequestError>,
    ) -> Result<Arc<Group>, RequestError> {
        let mut by_name = self.0.lock();
        if let Some(group) = by_name.get(&name) {
            let members = &mut *group.members.lock();
            members.all.push(member);
            members.task.take().into_iter().for_each(Waker::wake);
            return Ok(group.clone());
        }
        let ((source, start), (live, draining, emptied)) = (open()?, Default::default());
        let (groups, members) = (self.clone(), Members { all: vec![member], task: None }.into());
        let group =
            Group { name: name.clone(), groups, clock, start, live, members, draining, emptied };
        let group = by_name.entry(name).or_insert(group.into());
        tokio::spawn(group.clone().run(source));
        Ok(group.clone())
    }
}

impl Group {
    /// Gives `member` no more, and ends it after what it has. The last one first gets all that waits.
    pub(super) fn drain(&self, member: &Subscriber) {
        let (mut by_name, mut members) = (self.groups.0.lock(), self.members.lock());
        if matches!(&members.all[..], [last] if last.id() == member.id()) {
            self.retire(&mut by_name);
            self.draining.cancel();
        } else {
            members.all.retain(|other| other.id() != member.id());
            member.finish();
        }
    }

    /// Takes `member` out. The others get what it was never sent, and a gap if it `has_unread` events.
    pub(super) fn leave(&self, member: &Subscriber, has_unread: bool) {
        {
            let (mut by_name, mut members) = (self.groups.0.lock(), self.members.lock());
            members.all.retain(|other| other.id() != member.id());
            if members.all.is_empty() {
                self.retire(&mut by_name);
                self.emptied.cancel();
            }
        }
        let unsent = member.take_back().into_iter().map(|item| match item {
            Item::Events(frame) => Item::Events(frame.events().clone()),
            Item::Gap(gap) => Item::Gap(gap),
        });
        let lost = has_unread.then_some(Item::Gap(Gap::Unknown));
        lost.into_iter().chain(unsent).for_each(|item| self.hand_on(member, item));
    }

    /// Gives `item`, which was for `member`, to another. It cannot wait, so a full queue makes it a gap.
    pub(super) fn hand_on(&self, member: &Subscriber, mut item: Item<Events>) {
        if let Item::Events(events) = &mut item {
            events.policy = Policy::DropNew;
        }
        let all = &mut self.members.lock().all;
        if let Some(index) = all.iter().position(|other| other.id() != member.id()) {
            all[index].push(item, self.clock.now());
            all.rotate_left(index + 1);
        }
    }

    /// Has whoever joins from now on make a new group.
    fn retire(&self, by_name: &mut HashMap<Name, Arc<Self>>) {
        if by_name.get(&self.name).is_some_and(|known| std::ptr::eq(&**known, self)) {
            by_name.remove(&self.name);
        }
    }

    async fn run(self: Arc<Self>, source: Source) {
        let shared = async {
            match source {
                Source::Memory(attached) => self.share_from_memory(attached).await,
                Source::Durable(subscription) => self.share_durable(*subscription).await,
            }
        };
        self.emptied.run_until_cancelled(shared).await;
        self.retire(&mut self.groups.0.lock());
        // Unless it was drained, its streams have gone elsewhere, and the members join again there.
        let end = if self.draining.is_cancelled() {
            Subscriber::finish
        } else {
            Subscriber::end_as_moved
        };
        std::mem::take(&mut self.members.lock().all).iter().for_each(|member| end(member));
        self.live.cancel();
    }

    async fn share_from_memory(&self, attached: Attached) {
        let (Attached(hub, source), mut items) = (&attached, Vec::new());
        source.grant(GROUP_TAKE_BYTES as u64);
        self.live.cancel();
        let share = async {
            while poll_fn(|cx| source.poll_waiting(cx, |_| true)).await.is_some() {
                let limits = WriteLimits { batches: usize::MAX, bytes: GROUP_TAKE_BYTES };
                source.take_to_share(limits, &mut items, self.clock.now());
                for item in items.drain(..) {
                    match item {
                        Item::Gap(gap) => self.report(gap).await,
                        Item::Events(frame) => {
                            source.grant(self.share(frame.events().clone()).await)
                        }
                    }
                }
            }
        };
        let drain = async {
            self.draining.cancelled().await;
            hub.detach(source);
            source.finish();
            std::future::pending().await
        };
        tokio::select! { biased; () = share => {}, () = drain => {} }
    }

    async fn share_durable(&self, mut source: DurableSubscription) {
        source.control().grant(GROUP_TAKE_BYTES as u64);
        while let Some(Ok(outputs)) = self.draining.run_until_cancelled(source.next()).await {
            self.live.cancel();
            for output in outputs {
                match output {
                    Output::Events(frame) => {
                        source.control().grant(self.share(frame.events().clone()).await)
                    }
                    Output::Gap(gap) => self.report(gap).await,
                    Output::Start(start) if start.after_gap => self.report(Gap::Unknown).await,
                    Output::Start(_) | Output::Cursor(_) => {}
                }
            }
        }
    }

    /// Spreads `events` evenly over the members that have room, and gives their cost.
    async fn share(&self, mut events: Events) -> u64 {
        let (cost, count) = (events.records.cost(), events.records.count());
        while events.records.count() > 0 {
            self.with_room(|member, credit, members| {
                let records = events.records.split_front(count.div_ceil(members), credit);
                let (first, stream) = (events.first, events.stream.clone());
                events.first.seq += records.count() as u64;
                let part = Events { stream, first, policy: Policy::Block, records, place: None };
                member.push(Item::Events(part), self.clock.now());
            })
            .await;
        }
        cost
    }

    async fn report(&self, gap: Gap) {
        self.with_room(|member, _, _| member.push(Item::Gap(gap.clone()), self.clock.now())).await;
    }

    /// Calls `give` with the next member that has credit to spare, that credit, and the group's size.
    async fn with_room(&self, mut give: impl FnMut(&Subscriber, usize, usize)) {
        let poll = |cx: &mut Context<'_>| {
            let members = &mut *self.members.lock();
            for (index, member) in members.all.iter().enumerate() {
                if let Poll::Ready(credit) = member.poll_spare_credit(cx) {
                    give(member, credit, members.all.len());
                    members.all.rotate_left(index + 1);
                    return Poll::Ready(());
                }
            }
            members.task = Some(cx.waker().clone());
            Poll::Pending
        };
        poll_fn(poll).await;
        tokio::task::coop::consume_budget().await;
    }
}
