//! One subscription's queue in the client, and the credit that it returns.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use felix_fila_backlog::{Backlog, GRACE, Item, Limits, Pacer, weight};
use felix_fila_wire::felix::control::Pacing;
use felix_fila_wire::felix::cursor::Cursor;
use felix_fila_wire::felix::delivery::{Durable, Events, Gap, Start};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, SetOnce};
use tokio::time::Instant;

use super::source::{Source, Tap};
use crate::felix::exchange::Exchange;
use crate::felix::{Policy, Position, SubscribeError};

/// Goes to whichever `metrics` recorder the application has installed.
const DROPPED: &str = "felix.client.events.dropped";

/// Frames between the connections and the reader.
///
/// A frame that finds the queue full waits in front of it and keeps its credit, so the broker
/// soon stops sending. Under `block` that is all. Under the other policies, once frames have
/// waited like that for [`GRACE`], the queue drops until the reader has caught up. Under
/// `drop_new` it does not while the reader is making progress, as the broker defines that.
#[derive(Debug)]
pub(in crate::felix) struct Inbox {
    state: Mutex<State>,
    /// Told when frames start to wait that could be dropped.
    overflow: Notify,
    /// Set once a broker has said that some streams of the pattern are durable.
    pub(in crate::felix) has_durable_part: SetOnce<()>,
    /// Set once the reader wants no new events.
    pub(in crate::felix) is_draining: SetOnce<()>,
    /// The start of the pacer's clock.
    created: Instant,
}

#[derive(Debug)]
struct State {
    queue: Backlog<Events>,
    /// Each with the number of its source.
    waiting: VecDeque<(u64, Item<Events>)>,
    /// Counts the times that `waiting` has emptied.
    catch_ups: u64,
    /// Whether frames have waited for too long, and the queue has not been empty since.
    lagging: bool,
    pacer: Pacer,
    policy: Option<Policy>,
    dropped: u64,
    /// The credit that each broker has when nothing is on its way.
    window: u64,
    sources: Vec<Source>,
    last_source: u64,
    started_at: Option<Position>,
    /// The first cursor of the durable part, and the one after all that has arrived.
    cursors: Option<(Cursor, Cursor)>,
    reader: Option<Waker>,
    ended: bool,
    error: Option<SubscribeError>,
}

impl Inbox {
    pub(in crate::felix) fn new(limits: Limits, policy: Option<Policy>, pacing: Pacing) -> Self {
        metrics::describe_counter!(DROPPED, "Events dropped from this client's own queues.");
        metrics::counter!(DROPPED).increment(0);
        let state = State {
            queue: Backlog::new(limits),
            waiting: VecDeque::new(),
            catch_ups: 0,
            lagging: false,
            pacer: Pacer::new(pacing),
            policy,
            dropped: 0,
            window: limits.bytes as u64 / 4,
            sources: Vec::with_capacity(1),
            last_source: 0,
            started_at: None,
            cursors: None,
            reader: None,
            ended: false,
            error: None,
        };
        Self {
            state: Mutex::new(state),
            overflow: Notify::new(),
            has_durable_part: SetOnce::new(),
            is_draining: SetOnce::new(),
            created: Instant::now(),
        }
    }

    /// Adds a broker to take frames from, and gives the number of that source.
    pub(in crate::felix) fn add_source(&self) -> u64 {
        let mut state = self.state.lock();
        state.last_source += 1;
        let source = Source::new(state.last_source);
        state.sources.push(source);
        state.last_source
    }

    /// Gives up on a source, and on whatever it had still to send.
    pub(in crate::felix) fn remove_source(&self, id: u64) {
        let mut state = self.state.lock();
        let removed = state.sources.extract_if(.., |source| source.tap.source == id).next();
        // Of a broker that was never reached, the others' word is taken.
        let is_covered = |source: Source| match source.position {
            Some(_) => source.is_covered,
            None => state.sources.iter().any(|other| other.is_covered),
        };
        if !removed.is_some_and(is_covered) {
            self.accept(state, id, Item::Gap(Gap::Unknown));
        }
    }

    /// Shuts out the source's earlier attachments. Gives the next its tap, and where to resume.
    pub(in crate::felix) fn attach(&self, id: u64) -> (Tap, Option<Position>) {
        let mut state = self.state.lock();
        let source = state.sources.iter_mut().find(|source| source.tap.source == id);
        source.expect("a source is removed only after its last attachment").attach()
    }

    /// Returns credit through `control` from now on, and says how much the broker starts with.
    pub(in crate::felix) fn borrow_from(&self, tap: Tap, control: Exchange, id: u64) -> u64 {
        let mut state = self.state.lock();
        state.source(tap).into_iter().for_each(|source| source.borrow_from(control.clone(), id));
        let held = state.waiting.iter().map(|waiting| match waiting {
            (source, Item::Events(events)) if *source == tap.source => events.records.cost(),
            _ => 0,
        });
        state.window.saturating_sub(held.sum())
    }

    /// Tells the broker behind `tap` to send no more. What it has sent will still be read.
    pub(in crate::felix) fn unsubscribe(&self, tap: Tap) {
        self.state.lock().source(tap).into_iter().for_each(|source| source.unsubscribe(true));
    }

    /// Tells every broker to send no more. `is_read` says that all which has been taken from here is.
    pub(in crate::felix) fn close(&self, is_read: bool) {
        let state = &mut *self.state.lock();
        let is_read = is_read && state.queue.is_empty() && state.waiting.is_empty();
        state.sources.iter_mut().for_each(|source| source.unsubscribe(is_read));
    }

    pub(in crate::felix) fn started_at(&self) -> Option<Position> {
        self.state.lock().started_at
    }

    /// Where the durable part began.
    pub(in crate::felix) fn first_cursor(&self) -> Option<Cursor> {
        self.state.lock().cursors.as_ref().map(|(first, _)| first.clone())
    }

    /// Where the durable part goes on, and whether all before that has been taken from here.
    pub(in crate::felix) fn cursor(&self) -> Option<(Cursor, bool)> {
        let state = self.state.lock();
        let is_taken = state.queue.is_empty() && state.waiting.is_empty();
        state.cursors.as_ref().map(|(_, last)| (last.clone(), is_taken))
    }

    pub(super) fn set_cursor(&self, tap: Tap, cursor: Cursor) {
        let mut state = self.state.lock();
        if state.source(tap).is_some() {
            let first = state.cursors.take().map_or_else(|| cursor.clone(), |(first, _)| first);
            state.cursors = Some((first, cursor));
        }
    }

    pub(in crate::felix) fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    pub(super) fn start(&self, tap: Tap, start: Start) {
        let mut state = self.state.lock();
        let Some(source) = state.source(tap) else { return };
        source.position = Some(start.position);
        source.is_covered = start.durable == Durable::All;
        if start.durable != Durable::None {
            _ = self.has_durable_part.set(());
        }
        state.started_at.get_or_insert(start.position);
        if start.after_gap {
            self.accept(state, tap.source, Item::Gap(Gap::Unknown));
        }
    }

    pub(super) fn push(&self, tap: Tap, item: Item<Events>) {
        let mut state = self.state.lock();
        let Some(source) = state.source(tap) else { return };
        source.advance(&item);
        if let Item::Events(Events { place: Some(place), records, .. }) = &item
            && let Some((_, cursor)) = &mut state.cursors
        {
            cursor.advance(Position::new(place.epoch, place.seq + records.count() as u64));
        }
        self.accept(state, tap.source, item);
    }

    fn accept(&self, mut state: MutexGuard<State>, source: u64, item: Item<Events>) {
        if state.ended {
            return;
        }
        state.waiting.push_back((source, item));
        self.admit(&mut state);
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
    }

    /// Ends it after what it holds, with `error` if there is one.
    pub(in crate::felix) fn end(&self, error: Option<SubscribeError>) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.ended, true) {
            state.error = error;
        }
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    pub(in crate::felix) fn poll_pop(
        &self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Item<Events>, SubscribeError>>> {
        let progress = ready!(tokio::task::coop::poll_proceed(cx));
        let mut state = self.state.lock();
        let was_behind = state.queue.is_behind();
        if let Some(item) = state.queue.pop() {
            if let Item::Events(events) = &item
                && state.policy.unwrap_or(events.policy) == Policy::DropNew
            {
                state.pacer.progress(self.created.elapsed(), events.records.cost(), was_behind);
            }
            state.lagging &= !state.queue.is_empty();
            if !state.waiting.is_empty() {
                self.admit(&mut state);
            }
            progress.made_progress();
            return Poll::Ready(Some(Ok(item)));
        }
        if state.ended {
            return Poll::Ready(state.error.take().map(Err));
        }
        state.reader = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Starts the dropping whenever the reader has lagged for too long. Never returns.
    pub(in crate::felix) async fn shed_when_overloaded(&self) {
        loop {
            self.overflow.notified().await;
            let catch_ups = self.state.lock().catch_ups;
            tokio::time::sleep(GRACE).await;
            let mut state = self.state.lock();
            state.lagging |= state.catch_ups == catch_ups && !state.waiting.is_empty();
            self.admit(&mut state);
        }
    }

    /// Moves what it can into the queue, and returns the credit for it.
    fn admit(&self, state: &mut State) {
        let now = self.created.elapsed();
        while let Some((id, item)) = state.waiting.pop_front() {
            match item {
                Item::Gap(gap) => state.queue.push_gap(gap),
                Item::Events(events) => {
                    let policy = state.policy.unwrap_or(events.policy);
                    if !state.queue.fits(&events, policy) && state.waits(&events, policy, now) {
                        state.waiting.push_front((id, Item::Events(events)));
                        if policy != Policy::Block {
                            self.overflow.notify_one();
                        }
                        break;
                    }
                    state.enqueue(id, events, policy, now);
                }
            }
        }
        if state.waiting.is_empty() {
            state.catch_ups += 1;
            state.waiting.shrink_to(16);
            state.pacer.end_wait(now);
        }
        state.sources.iter_mut().for_each(|source| source.repay(state.window / 4, now));
    }
}

impl State {
    /// Whether `events`, which do not fit, wait for room. Otherwise `policy` drops.
    fn waits(&mut self, events: &Events, policy: Policy, now: Duration) -> bool {
        let is_paced = match (policy, events.policy) {
            (Policy::Block, _) => return true,
            // A broker that blocks sets no bound on how long publishers wait, so this does.
            (Policy::DropNew, Policy::Block) => self.pacer.wait(now).is_some(),
            (Policy::DropNew, _) => self.pacer.is_worth_waiting(now),
            _ => false,
        };
        is_paced || !self.lagging
    }

    /// Offers the queue `events` from source `id`, which is then owed their credit.
    fn enqueue(&mut self, id: u64, events: Events, policy: Policy, now: Duration) {
        let (was_behind, bytes) = (self.queue.is_behind(), weight(&events));
        let cost = events.records.cost();
        let dropped = self.queue.offer(events, policy);
        if !was_behind && self.queue.is_behind() {
            self.pacer.fall_behind(now, bytes);
        }
        if let Some(source) = self.sources.iter_mut().find(|source| source.tap.source == id) {
            source.owed += cost;
            source.has_dropped |= dropped > 0;
        }
        if dropped > 0 {
            self.dropped += dropped;
            metrics::counter!(DROPPED).increment(dropped);
        }
    }

    /// The source of `tap`, unless that has been shut out.
    fn source(&mut self, tap: Tap) -> Option<&mut Source> {
        self.sources.iter_mut().find(|source| source.tap == tap)
    }
}
