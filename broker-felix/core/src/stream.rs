//! A stream: where events get their numbers and fan out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Context;
use std::time::Duration;

use felix_fila_backlog::WaitBudget;
use felix_fila_wire::felix::delivery::{Events, Gap};
use felix_fila_wire::felix::publish::Ack;
use felix_fila_wire::felix::records::Records;
use felix_fila_wire::felix::stats::StreamStats;
use felix_fila_wire::felix::{Policy, Position};
use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::limits::PACING_SUBSCRIBERS;
use crate::ring::Ring;
use crate::wait::Need;
use crate::{Frame, Rules, Shared, Step, Subscriber};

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
    /// Whether a rule asks for its ring.
    has_replay_rule: bool,
    /// How long its publishers have been paced, once they have been.
    paced: Option<Box<WaitBudget>>,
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
    /// Until when it waits for a full queue under `drop_new`. Zero is not at all.
    pub paced_until: Duration,
}

/// What a stream can replay to a new subscriber.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Retained {
    /// The number of the oldest event kept.
    pub(crate) oldest: u64,
    /// The next number to be given.
    pub(crate) next: u64,
    /// How many events before the oldest its replay rule asks for, and memory did not allow.
    pub(crate) evicted: u64,
    /// Whether the ring has as many events as it is meant to.
    pub(crate) is_full: bool,
}

/// What a sweep sees of a stream.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Usage {
    /// How long it has gone unused, as far as sweeps have seen.
    pub(crate) quiet_ms: u64,
    pub(crate) is_subscribed: bool,
    pub(crate) has_replay_rule: bool,
    pub(crate) ring_bytes: usize,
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

    /// Paces a publish that has not been admitted yet. Under `drop_new` it waits while a
    /// subscriber that is making progress has half of its queue in use.
    pub fn poll_headroom(&self, cx: &mut Context<'_>, now: Duration) -> Step {
        let state = &mut *self.state.lock();
        let step = match state.policy.unwrap_or(self.shared.limits.queue_policy) {
            Policy::DropNew => self.pace(state, cx, Need::Headroom, now),
            _ => Step::Ready,
        };
        if let (Step::Ready, Some(paced)) = (step, &mut state.paced) {
            paced.end_wait(now);
        }
        step
    }

    /// Every subscriber that lacks what is needed is charged for the wait, so that those who are
    /// equally slow use up their time together.
    fn pace(&self, state: &mut State, cx: &mut Context<'_>, need: Need, now: Duration) -> Step {
        let waits = state.subscribers.values().filter_map(|it| it.poll_pace(cx, need, now));
        let Some(until) = waits.min() else { return Step::Ready };
        let each = Duration::from_millis(self.shared.limits.pacing.ms_per_minute.into());
        let paced =
            state.paced.get_or_insert_with(|| Box::new(WaitBudget::new(each * PACING_SUBSCRIBERS)));
        paced.wait(now, until).map_or_else(
            || {
                state.subscribers.values().for_each(|it| it.end_pacing(now));
                Step::Ready
            },
            Step::Paced,
        )
    }

    /// Takes one pass of `publish` through fanout: numbers the events, encodes them, and offers
    /// them to the ring and to every subscriber.
    ///
    /// Under `block` it waits while any subscriber's queue is full, and under `drop_new` while
    /// that subscriber is also making progress. Part of the pass may have been done by then;
    /// `publish` holds the rest.
    pub fn poll_pass(&self, cx: &mut Context<'_>, publish: &mut Progress, now: Duration) -> Step {
        let limits = &self.shared.limits;
        let state = &mut *self.state.lock();
        let policy = state.policy.unwrap_or(limits.queue_policy);
        let mut pass = limits.pass_events;
        while pass > 0 && publish.rest.count() > 0 {
            let short = self.shared.is_short_of_memory();
            if policy == Policy::Block {
                if state.subscribers.values().any(|it| it.poll_room(cx, short).is_pending()) {
                    return Step::Blocked;
                }
            } else if policy == Policy::DropNew
                && now < publish.paced_until
                && let Step::Paced(until) = self.pace(state, cx, Need::Room, now)
            {
                return Step::Paced(until.min(publish.paced_until));
            }
            let records =
                publish.rest.split_front(pass.min(limits.batch_events), limits.batch_bytes);
            let (first, count) = (Position::new(self.epoch, state.last + 1), records.count());
            let events = Events { stream: self.name.clone(), first, policy, records, place: None };
            let frame = Frame::new(events, state.policy, &self.shared);
            state.ring.push(&frame, &self.shared);
            for subscriber in state.subscribers.values() {
                subscriber.offer(frame.clone(), short, now);
            }
            if let Some(ack) = &mut publish.ack {
                ack.push(first, count as u64);
            }
            state.last += count as u64;
            state.quiet_since = None;
            self.shared.published.fetch_add(count as u64, Relaxed);
            pass -= count;
        }
        Step::Ready
    }

    /// Adds a subscriber, and returns the number of the first event that it will get or be told
    /// it missed. `start` picks that.
    pub(crate) fn attach<E>(
        &self,
        subscriber: &Arc<Subscriber>,
        start: impl FnOnce(Retained) -> Result<u64, E>,
    ) -> Result<u64, E> {
        let mut state = self.state.lock();
        let oldest = state.last + 1 - state.ring.len();
        let evicted = if state.has_replay_rule { state.ring.evicted() } else { 0 };
        let is_full = state.ring.is_full();
        let seq = start(Retained { oldest, next: state.last + 1, evicted, is_full })?;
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
        state.has_replay_rule = replay.is_some_and(|events| events > 0);
        if std::mem::replace(&mut state.policy, policy) != policy {
            state.subscribers.values().for_each(|subscriber| subscriber.release_publishers());
        }
    }

    pub(crate) fn observe(&self, now_ms: u64) -> Usage {
        let mut state = self.state.lock();
        let since = *state.quiet_since.get_or_insert(now_ms);
        Usage {
            quiet_ms: now_ms.saturating_sub(since),
            is_subscribed: !state.subscribers.is_empty(),
            has_replay_rule: state.has_replay_rule,
            ring_bytes: state.ring.bytes(),
        }
    }

    pub(crate) fn is_subscribed(&self) -> bool {
        !self.state.lock().subscribers.is_empty()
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
