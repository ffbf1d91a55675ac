//! A stream: where events get their numbers and fan out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use felix_fila_wire::felix::delivery::{Events, Gap};
use felix_fila_wire::felix::publish::Ack;
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::felix::stats::StreamStats;
use felix_fila_wire::felix::{Policy, Position};
use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::ring::Ring;
use crate::{Frame, Rules, Shared, Subscriber};

/// One stream in one epoch. Its hub does not forget it while anyone else holds it.
#[derive(Debug)]
pub struct Stream {
    name: Arc<str>,
    epoch: u64,
    shared: Arc<Shared>,
    retired: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The number of the latest event.
    last: u64,
    ring: Ring,
    subscribers: IndexMap<u64, Arc<Subscriber>>,
    policy: Option<Policy>,
    /// When a sweep first saw it unused, if it has not been used since.
    quiet_since: Option<u64>,
}

/// A publish on its way through a stream.
#[derive(Debug)]
pub struct Progress {
    /// The events still to be numbered.
    pub rest: Records,
    /// The numbers given so far, if the publisher wants them.
    pub ack: Option<Ack>,
}

impl Stream {
    pub(crate) fn new(name: Arc<str>, epoch: u64, shared: Arc<Shared>) -> Self {
        Self { name, epoch, shared, retired: false.into(), state: Mutex::default() }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its epoch, which no other stream of the hub has.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether its epoch is over, so that the hub must be asked for the name again.
    #[inline]
    pub fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    /// Takes one pass of `publish` through fanout: numbers the events, encodes them, and offers
    /// them to the ring and to every subscriber.
    ///
    /// Under `block` this is pending while any subscriber's queue is full. Part of the pass may
    /// have been done by then; `publish` holds the rest.
    pub fn poll_pass(&self, cx: &mut Context<'_>, publish: &mut Progress) -> Poll<()> {
        let limits = &self.shared.limits;
        let state = &mut *self.state.lock();
        let policy = state.policy.unwrap_or(limits.queue_policy);
        let mut pass = limits.pass_events;
        while pass > 0 && publish.rest.count() > 0 {
            let short = self.shared.is_short_of_memory();
            if policy == Policy::Block {
                for subscriber in state.subscribers.values() {
                    ready!(subscriber.poll_room(cx, short));
                }
            }
            let records =
                publish.rest.split_front(pass.min(limits.batch_events), limits.batch_bytes);
            let (first, count) = (Position::new(self.epoch, state.last + 1), records.count());
            let events = Events { stream: self.name.clone(), first, policy, records };
            let frame = Frame::new(events, state.policy, &self.shared);
            state.ring.push(&frame, &self.shared);
            for subscriber in state.subscribers.values() {
                subscriber.offer(frame.clone(), short);
            }
            if let Some(ack) = &mut publish.ack {
                ack.push(first, count as u64);
            }
            state.last += count as u64;
            state.quiet_since = None;
            self.shared.published.fetch_add(count as u64, Relaxed);
            pass -= count;
        }
        Poll::Ready(())
    }

    /// Adds a subscriber, and returns the number of the first event that it will get or be told
    /// it missed. `start` picks that from the oldest number kept and the next to be given.
    pub(crate) fn attach<E>(
        &self,
        subscriber: &Arc<Subscriber>,
        start: impl FnOnce(u64, u64) -> Result<u64, E>,
    ) -> Result<u64, E> {
        let mut state = self.state.lock();
        let oldest = state.last + 1 - state.ring.len();
        let seq = start(oldest, state.last + 1)?;
        let overrun = (seq < oldest).then(|| Gap::Counted {
            stream: self.name.clone(),
            first: Position::new(self.epoch, seq),
            count: oldest - seq,
        });
        let kept = seq.max(oldest);
        let frames = state.ring.frames_from(kept);
        subscriber.replay(overrun, frames.map(|frame| frame.starting_at(kept, &self.shared)));
        state.subscribers.insert(subscriber.id(), subscriber.clone());
        Ok(seq)
    }

    pub(crate) fn detach(&self, subscriber: &Subscriber) {
        let mut state = self.state.lock();
        if state.subscribers.swap_remove(&subscriber.id()).is_none() {
            return;
        }
        state.quiet_since = None;
        if state.subscribers.len() < state.subscribers.capacity() / 4 {
            state.subscribers.shrink_to_fit();
        }
    }

    /// Ends its epoch, and gives up its subscribers. What was admitted to it then reaches nobody.
    pub(crate) fn retire(&self) -> impl Iterator<Item = Arc<Subscriber>> {
        self.retired.store(true, Relaxed);
        let mut state = self.state.lock();
        state.ring.set_capacity(0, &self.shared);
        state.subscribers.values().for_each(|subscriber| subscriber.release_publishers());
        std::mem::take(&mut state.subscribers).into_values()
    }

    pub(crate) fn apply(&self, rules: &Rules) {
        let (policy, replay) = rules.of(&self.name);
        let mut state = self.state.lock();
        state.ring.set_capacity(replay.unwrap_or(self.shared.limits.replay_events), &self.shared);
        if std::mem::replace(&mut state.policy, policy) != policy {
            state.subscribers.values().for_each(|subscriber| subscriber.release_publishers());
        }
    }

    /// How long it has gone unused, as far as sweeps have seen, and whether it has subscribers.
    pub(crate) fn observe(&self, now_ms: u64) -> (u64, bool) {
        let mut state = self.state.lock();
        let since = *state.quiet_since.get_or_insert(now_ms);
        (now_ms.saturating_sub(since), !state.subscribers.is_empty())
    }

    pub(crate) fn clear_ring(&self) {
        self.state.lock().ring.clear(&self.shared);
    }

    pub(crate) fn events(&self) -> u64 {
        self.state.lock().last
    }

    pub(crate) fn stats(&self) -> StreamStats {
        let state = self.state.lock();
        let mut stats = StreamStats::default();
        stats.name = self.name.to_string();
        stats.epoch = self.epoch;
        stats.events = state.last;
        stats.retained = state.ring.len();
        stats.subscribers = state.subscribers.len() as u64;
        stats.policy = state.policy.unwrap_or(self.shared.limits.queue_policy).as_str().into();
        stats
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.clear_ring();
    }
}
