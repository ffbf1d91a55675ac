//! A subscriber: its queue, its credit and its share of a writer lane.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use felix_fila_backlog::{Backlog, Item, Limits, Pacer, weight};
use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::delivery::{Events, Gap};
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::stats::SubscriberStats;
use parking_lot::{Mutex, MutexGuard};

use crate::cursor::Cursor;
use crate::limits::RESERVED_QUEUE_BYTES;
use crate::wait::{Need, Waiters};
use crate::{Frame, Shared};

/// Everything that waits for one subscription.
///
/// Streams offer frames to the queue. As far as the client's credit reaches they move on to the
/// lane, from which one writer takes them. So a client that reads slowly fills the queue, and a
/// network that takes no more fills the lane.
#[derive(Debug)]
pub struct Subscriber {
    id: u64,
    /// The epoch of its positions, if it has wildcards, and otherwise 0.
    epoch: u64,
    pattern: Pattern,
    shared: Arc<Shared>,
    /// Whether the queue is full under `block`, and whether it is half full under `drop_new`.
    /// They let a stream skip the lock.
    full: AtomicBool,
    half_full: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// What the ring gave at the start. It comes first, and takes no room from live events.
    replay: Backlog<Frame>,
    queue: Backlog<Frame>,
    lane: Backlog<Frame>,
    /// Goes below zero by at most one frame, so that no frame is too large to send.
    credit: i64,
    stalled: bool,
    ended: bool,
    moved: bool,
    delivered: u64,
    /// What `delivered` was at the last call of `shed_if_stalled`.
    delivered_before: Option<u64>,
    dropped: u64,
    writer: Option<Waker>,
    /// Who waits for its credit, in order to push it more.
    feeder: Option<Waker>,
    publishers: Waiters,
    pacer: Pacer,
    /// What it has been sent, if it has wildcards.
    cursor: Option<Box<Cursor>>,
}

impl State {
    fn spare_credit(&self) -> Option<usize> {
        let spare = self.credit.saturating_sub_unsigned(self.lane.cost() + self.queue.cost());
        usize::try_from(spare).ok().filter(|spare| *spare > 0 && self.queue.is_empty())
    }
}

/// What the lane holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Waiting {
    /// How many batches.
    pub batches: usize,
    /// About how many bytes.
    pub bytes: usize,
    /// Whether the newest batch could absorb more.
    pub open: bool,
}

/// How much one write takes from the lane. Its first frame is taken whatever its size.
#[derive(Debug, Clone, Copy)]
pub struct WriteLimits {
    /// The most batches.
    pub batches: usize,
    /// The most bytes.
    pub bytes: usize,
}

impl Subscriber {
    pub(crate) fn new(id: u64, epoch: u64, pattern: Pattern, shared: Arc<Shared>) -> Self {
        let limits = &shared.limits;
        let lane = limits.backlog(limits.lane_batches, limits.queue_bytes);
        let state = State {
            replay: Backlog::new(limits.backlog(usize::MAX, usize::MAX)),
            queue: Backlog::new(limits.backlog(limits.queue_batches, limits.queue_bytes)),
            lane: Backlog::new(Limits { min_bytes: 0, ..lane }),
            credit: 0,
            stalled: false,
            ended: false,
            moved: false,
            delivered: 0,
            delivered_before: None,
            dropped: 0,
            writer: None,
            feeder: None,
            publishers: Waiters::default(),
            pacer: Pacer::new(limits.pacing),
            cursor: None,
        };
        let (full, half_full) = Default::default();
        Self { id, epoch, pattern, shared, full, half_full, state: Mutex::new(state) }
    }

    /// Its number within the hub.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What it subscribed to.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// Adds to its credit, which says nothing of what the client has received.
    pub fn grant(&self, bytes: u64) {
        self.change(|state| state.credit = state.credit.saturating_add_unsigned(bytes));
    }

    /// Adds credit that the client has returned for events that it has received.
    pub fn confirm(&self, bytes: u64, now: Duration) {
        self.advance(now, |state| {
            state.credit = state.credit.saturating_add_unsigned(bytes);
            if let Some(cursor) = &mut state.cursor {
                cursor.confirm(bytes);
            }
            // While it is behind, the same bytes count when they are taken.
            if !state.queue.is_behind() {
                state.pacer.progress(now, bytes, false);
            }
        });
    }

    /// Says that the client is dropping what it is sent, so that nobody is paced for it for now.
    pub fn suspend_pacing(&self, now: Duration) {
        self.state.lock().pacer.suspend(now);
        self.end_pacing(now);
    }

    /// Says how far away the client is. It is given longer to show progress.
    pub fn set_rtt(&self, rtt: Duration) {
        self.state.lock().pacer.set_rtt(rtt);
    }

    /// Says whether the writer is unable to write. Only then does a full lane drop; otherwise
    /// frames wait their turn in the queue.
    pub fn set_stalled(&self, stalled: bool) {
        self.change(|state| state.stalled = stalled);
    }

    /// Ends it once everything that waits has been taken.
    pub fn finish(&self) {
        self.change(|state| state.ended = true);
    }

    /// Whether it ends because its one stream's epoch here is over.
    pub fn has_moved(&self) -> bool {
        self.state.lock().moved
    }

    /// Waits until the lane holds something that `wanted` accepts. `None` is the end.
    pub fn poll_waiting(
        &self,
        cx: &mut Context<'_>,
        wanted: impl FnOnce(Waiting) -> bool,
    ) -> Poll<Option<Waiting>> {
        let state = &mut *self.state.lock();
        let lane = &state.lane;
        let waiting =
            Waiting { batches: lane.batches(), bytes: lane.bytes(), open: lane.is_open() };
        if !lane.is_empty() && (state.ended || wanted(waiting)) {
            return Poll::Ready(Some(waiting));
        }
        if state.ended && state.queue.is_empty() && state.replay.is_empty() {
            return Poll::Ready(None);
        }
        state.writer = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Moves one write's worth from the lane to `out`.
    pub fn take(&self, limits: WriteLimits, out: &mut Vec<Item<Frame>>, now: Duration) {
        self.shared.delivered.fetch_add(self.take_to_share(limits, out, now), Relaxed);
    }

    /// As [`take`](Self::take), for events that other subscribers will deliver. Gives their number.
    pub fn take_to_share(
        &self,
        limits: WriteLimits,
        out: &mut Vec<Item<Frame>>,
        now: Duration,
    ) -> u64 {
        let mut taken = 0;
        self.advance(now, |state| {
            let (batches, events, cost) =
                (state.lane.batches(), state.lane.events(), state.lane.cost());
            let mut bytes = 0;
            while batches - state.lane.batches() < limits.batches {
                let size = state.lane.front().map_or(0, |frame| frame.encoded().len());
                if bytes > 0 && bytes + size > limits.bytes {
                    break;
                }
                let Some(item) = state.lane.pop() else { break };
                bytes += size;
                if let Some(cursor) = &mut state.cursor {
                    cursor.record(&item);
                }
                out.push(item);
            }
            // Earlier writes only fill buffers on the way, which a frozen client has too.
            if state.queue.is_behind() {
                state.pacer.progress(now, cost - state.lane.cost(), true);
            }
            state.credit -= (cost - state.lane.cost()) as i64;
            taken = events - state.lane.events();
            state.delivered += taken;
        });
        taken
    }

    /// Queues events, under their own policy and in frames of the usual size, or a gap.
    pub fn push(&self, item: Item<Events>, now: Duration) {
        let (limits, mut rest) = match item {
            Item::Gap(gap) => return self.change(|state| state.queue.push_gap(gap)),
            Item::Events(events) => (&self.shared.limits, events),
        };
        while rest.records.count() > 0 {
            let records = rest.records.split_front(limits.batch_events, limits.batch_bytes);
            let events = Events { stream: rest.stream.clone(), records, ..rest };
            rest.first = events.end();
            let frame = Frame::new(events, Some(rest.policy), &self.shared);
            self.offer(frame, self.shared.is_short_of_memory(), now);
        }
    }

    /// Takes out all that waits for it, whatever its credit.
    pub fn take_back(&self) -> Vec<Item<Frame>> {
        let mut items = Vec::new();
        self.change(|state| {
            for stage in [&mut state.lane, &mut state.replay, &mut state.queue] {
                items.extend(std::iter::from_fn(|| stage.pop()));
            }
        });
        items
    }

    /// Waits until it has credit beyond all that waits for it, and gives that.
    pub fn poll_spare_credit(&self, cx: &mut Context<'_>) -> Poll<usize> {
        let mut state = self.state.lock();
        state.spare_credit().map_or_else(
            || {
                state.feeder = Some(cx.waker().clone());
                Poll::Pending
            },
            Poll::Ready,
        )
    }

    /// How many events wait for it, or `None` if not even a gap does.
    pub fn backlog(&self) -> Option<u64> {
        let state = self.state.lock();
        let stages = [&state.replay, &state.queue, &state.lane];
        stages.iter().any(|it| !it.is_empty()).then(|| stages.iter().map(|it| it.events()).sum())
    }

    /// Turns what waits for it into gaps, as far as the policy allows, if it has taken nothing since
    /// the last call. Call it every second or so while the hub [is overrun](crate::Hub::is_overrun).
    pub fn shed_if_stalled(&self) {
        self.change(|state| {
            if state.delivered_before.replace(state.delivered) == Some(state.delivered) {
                let stages = [&mut state.replay, &mut state.queue, &mut state.lane];
                let dropped: u64 = stages.into_iter().map(Backlog::shed).sum();
                state.dropped += dropped;
                self.shared.dropped_at_queue.fetch_add(dropped, Relaxed);
            }
        });
    }

    /// Its counts. The connection and the lane are left for the caller.
    pub fn stats(&self) -> SubscriberStats {
        let state = self.state.lock();
        let stages = [&state.replay, &state.queue, &state.lane];
        let mut stats = SubscriberStats::default();
        stats.id = self.id;
        stats.pattern = self.pattern.as_str().into();
        stats.delivered = state.delivered;
        stats.backlog = stages.iter().map(|stage| stage.events()).sum();
        stats.backlog_bytes = stages.iter().map(|stage| stage.bytes() as u64).sum();
        stats.dropped = state.dropped;
        stats
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Lets `use_cursor` see or replace its cursor.
    pub(crate) fn with_cursor<T>(
        &self,
        use_cursor: impl FnOnce(&mut Option<Box<Cursor>>) -> T,
    ) -> T {
        use_cursor(&mut self.state.lock().cursor)
    }

    /// Waits for room under `block`. `short` says that the hub is short of memory.
    pub(crate) fn poll_room(&self, cx: &mut Context<'_>, short: bool) -> Poll<()> {
        if !short && !self.full.load(Relaxed) {
            return Poll::Ready(());
        }
        let mut state = self.state.lock();
        self.fit(&mut state, short);
        if Need::BlockingRoom.is_met(&state.queue) {
            return Poll::Ready(());
        }
        state.publishers.add(Need::BlockingRoom, cx);
        Poll::Pending
    }

    /// Waits for `need` if this subscriber is worth waiting for, and says until when.
    pub(crate) fn poll_pace(
        &self,
        cx: &mut Context<'_>,
        need: Need,
        now: Duration,
    ) -> Option<Duration> {
        if !self.half_full.load(Relaxed) {
            return None;
        }
        let state = &mut *self.state.lock();
        if need.is_met(&state.queue) {
            return None;
        }
        let until = state.pacer.wait(now);
        match until {
            Some(_) => state.publishers.add(need, cx),
            None => state.publishers.wake(Need::is_paced),
        }
        until
    }

    /// Ends the present wait of its paced publishers, and has them look again.
    pub(crate) fn end_pacing(&self, now: Duration) {
        let mut state = self.state.lock();
        state.pacer.end_wait(now);
        state.publishers.wake(Need::is_paced);
    }

    pub(crate) fn offer(&self, frame: Frame, short: bool, now: Duration) {
        self.change(|state| {
            let (was_behind, bytes) = (state.queue.is_behind(), weight(frame.events()));
            self.fit(state, short);
            let policy = frame.policy_or(self.shared.limits.queue_policy);
            let adds_up = bytes > RESERVED_QUEUE_BYTES || state.queue.events() > 0;
            let dropped =
                if short && adds_up && policy != Policy::Block && self.shared.is_over_by(2) {
                    state.queue.push_gap(frame.events().into());
                    frame.events().records.count() as u64
                } else {
                    state.queue.offer(frame, policy)
                };
            if !was_behind && state.queue.is_behind() {
                state.pacer.fall_behind(now, bytes);
            }
            if dropped > 0 {
                state.dropped += dropped;
                self.shared.dropped_at_queue.fetch_add(dropped, Relaxed);
            }
        });
    }

    pub(crate) fn replay(&self, overrun: Option<Gap>, frames: impl Iterator<Item = Frame>) {
        self.change(|state| {
            overrun.into_iter().for_each(|gap| state.replay.push_gap(gap));
            for frame in frames {
                let policy = frame.policy_or(self.shared.limits.queue_policy);
                state.replay.offer(frame, policy);
            }
        });
    }

    /// Says that a stream of its own has changed hands: a pattern goes on after a gap, and a
    /// subscription to one stream ends. `retired` are the epochs that are over.
    pub(crate) fn interrupt(&self, retired: &HashSet<u64>) {
        self.change(|state| match self.pattern.stream() {
            Some(_) => (state.moved, state.ended) = (true, true),
            None => {
                state.queue.push_gap(Gap::Unknown);
                state.cursor.iter_mut().for_each(|cursor| cursor.forget(retired));
            }
        });
    }

    /// Ends it after what waits, for its client to subscribe again.
    pub fn end_as_moved(&self) {
        self.change(|state| (state.moved, state.ended) = (true, true));
    }

    /// Has waiting publishers look again.
    pub(crate) fn release_publishers(&self) {
        self.state.lock().publishers.wake(|_| true);
    }

    /// Ends it now, and lets go of everything that waits.
    pub fn close(&self) {
        self.change(|state| {
            state.ended = true;
            for stage in [&mut state.replay, &mut state.queue, &mut state.lane] {
                while stage.pop().is_some() {}
            }
        });
    }

    fn fit(&self, state: &mut State, short: bool) {
        let bytes = self.shared.limits.queue_bytes;
        let bytes = if short { bytes.min(RESERVED_QUEUE_BYTES) } else { bytes };
        state.queue.set_max_bytes(bytes);
        state.lane.set_max_bytes(bytes);
    }

    /// Makes a change, moves what it allows on to the lane, and wakes whoever can go on.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        self.settle(state, None);
    }

    /// As [`change`](Self::change), for progress that may end a paced wait.
    fn advance(&self, now: Duration, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        self.settle(state, Some(now));
    }

    fn settle(&self, mut state: MutexGuard<'_, State>, now: Option<Duration>) {
        self.feed(&mut state);
        let State { queue, publishers, .. } = &mut *state;
        self.full.store(!Need::BlockingRoom.is_met(queue), Relaxed);
        self.half_full.store(!Need::Headroom.is_met(queue), Relaxed);
        publishers.wake(|need| need.is_met(queue));
        if let Some(now) = now.filter(|_| !state.publishers.any_paced()) {
            state.pacer.end_wait(now);
        }
        let writer = if state.ended || !state.lane.is_empty() { state.writer.take() } else { None };
        let is_wanted = state.feeder.is_some() && state.spare_credit().is_some();
        let feeder = state.feeder.take_if(|_| is_wanted);
        drop(state);
        writer.into_iter().chain(feeder).for_each(Waker::wake);
    }

    fn feed(&self, state: &mut State) {
        while (state.lane.cost() as i64) < state.credit {
            let source = if state.replay.is_empty() { &mut state.queue } else { &mut state.replay };
            let mut policy = self.shared.limits.lane_policy;
            if let Some(frame) = source.front() {
                policy = frame.policy_or(policy);
                let may_drop = state.stalled && policy != Policy::Block;
                if !may_drop && !state.lane.fits(frame.events(), policy) {
                    return;
                }
            }
            match source.pop() {
                Some(Item::Events(frame)) => {
                    let dropped = state.lane.offer(frame, policy);
                    if dropped > 0 {
                        state.dropped += dropped;
                        self.shared.dropped_at_lane.fetch_add(dropped, Relaxed);
                    }
                }
                Some(Item::Gap(gap)) => state.lane.push_gap(gap),
                None => return,
            }
        }
    }
}
