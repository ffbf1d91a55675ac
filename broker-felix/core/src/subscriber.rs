//! A subscriber: its queue, its credit and its share of a writer lane.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use felix_fila_backlog::{Backlog, Item};
use felix_fila_wire::felix::Policy;
use felix_fila_wire::felix::delivery::Gap;
use felix_fila_wire::felix::name::Pattern;
use felix_fila_wire::felix::stats::SubscriberStats;
use parking_lot::Mutex;

use crate::limits::RESERVED_QUEUE_BYTES;
use crate::{Frame, Shared};

/// Everything that waits for one subscription.
///
/// Streams offer frames to the queue. As far as the client's credit reaches they move on to the
/// lane, from which one writer takes them. So a client that reads slowly fills the queue, and a
/// network that takes no more fills the lane.
#[derive(Debug)]
pub struct Subscriber {
    id: u64,
    pattern: Pattern,
    shared: Arc<Shared>,
    /// Whether the queue is full. Lets a blocking stream skip the lock.
    full: AtomicBool,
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
    dropped: u64,
    writer: Option<Waker>,
    publishers: Vec<Waker>,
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
    pub(crate) fn new(id: u64, pattern: Pattern, shared: Arc<Shared>) -> Self {
        let limits = &shared.limits;
        let state = State {
            replay: Backlog::new(limits.backlog(usize::MAX, usize::MAX)),
            queue: Backlog::new(limits.backlog(limits.queue_batches, limits.queue_bytes)),
            lane: Backlog::new(limits.backlog(limits.lane_batches, limits.queue_bytes)),
            credit: 0,
            stalled: false,
            ended: false,
            moved: false,
            delivered: 0,
            dropped: 0,
            writer: None,
            publishers: Vec::new(),
        };
        Self { id, pattern, shared, full: false.into(), state: Mutex::new(state) }
    }

    /// Its number within the hub.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// What it subscribed to.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// Adds to its credit.
    pub fn grant(&self, bytes: u64) {
        self.change(|state| state.credit = state.credit.saturating_add_unsigned(bytes));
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
    pub fn take(&self, limits: WriteLimits, out: &mut Vec<Item<Frame>>) {
        self.change(|state| {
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
                out.push(item);
            }
            state.credit -= (cost - state.lane.cost()) as i64;
            state.delivered += events - state.lane.events();
            self.shared.delivered.fetch_add(events - state.lane.events(), Relaxed);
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

    /// Waits for room in the queue. `short` says that the hub is short of memory.
    pub(crate) fn poll_room(&self, cx: &mut Context<'_>, short: bool) -> Poll<()> {
        if !short && !self.full.load(Relaxed) {
            return Poll::Ready(());
        }
        let mut state = self.state.lock();
        self.fit(&mut state, short);
        if state.queue.has_room() {
            return Poll::Ready(());
        }
        if !state.publishers.iter().any(|waker| waker.will_wake(cx.waker())) {
            state.publishers.push(cx.waker().clone());
        }
        Poll::Pending
    }

    pub(crate) fn offer(&self, frame: Frame, short: bool) {
        self.change(|state| {
            self.fit(state, short);
            let policy = frame.policy_or(self.shared.limits.queue_policy);
            let dropped = state.queue.offer(frame, policy);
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
                state.replay.offer(frame, Policy::Block);
            }
        });
    }

    /// Says that a stream of its own has changed hands: a pattern goes on after a gap, and a
    /// subscription to one stream ends.
    pub(crate) fn interrupt(&self) {
        self.change(|state| match self.pattern.stream() {
            Some(_) => (state.moved, state.ended) = (true, true),
            None => state.queue.push_gap(Gap::Unknown),
        });
    }

    /// Has waiting publishers look again.
    pub(crate) fn release_publishers(&self) {
        self.state.lock().publishers.drain(..).for_each(Waker::wake);
    }

    /// Ends it now, and lets go of everything that waits.
    pub(crate) fn close(&self) {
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
        self.feed(&mut state);
        let room = state.queue.has_room();
        self.full.store(!room, Relaxed);
        if room && !state.publishers.is_empty() {
            state.publishers.drain(..).for_each(Waker::wake);
        }
        let writer = if state.ended || !state.lane.is_empty() { state.writer.take() } else { None };
        drop(state);
        writer.into_iter().for_each(Waker::wake);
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
