//! One subscription's queue in the client, and the credit that it returns.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker, ready};

use felix_fila_backlog::{Backlog, GRACE, Item, Limits};
use felix_fila_wire::felix::delivery::{Events, Gap, Start};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::source::{Source, Tap};
use crate::felix::link::Exchange;
use crate::felix::{Policy, Position, SubscribeError};

/// Goes to whichever `metrics` recorder the application has installed.
const DROPPED: &str = "felix.client.events.dropped";

/// Frames between the connections and the reader.
///
/// A frame that finds the queue full waits in front of it and keeps its credit, so the broker
/// soon stops sending. Under `block` that is all. Under the other policies, once frames have
/// waited like that for [`GRACE`], the queue drops until the reader has caught up.
#[derive(Debug)]
pub(super) struct Inbox {
    state: Mutex<State>,
    /// Told when frames start to wait that could be dropped.
    overflow: Notify,
}

#[derive(Debug)]
struct State {
    queue: Backlog<Events>,
    /// Each with the number of its source.
    waiting: VecDeque<(u64, Item<Events>)>,
    /// Counts the times that `waiting` has emptied.
    catch_ups: u64,
    shedding: bool,
    policy: Option<Policy>,
    dropped: u64,
    /// The credit that each broker has when nothing is on its way.
    window: u64,
    sources: Vec<Source>,
    last_source: u64,
    started_at: Option<Position>,
    reader: Option<Waker>,
    ended: bool,
    error: Option<SubscribeError>,
}

impl Inbox {
    pub(super) fn new(limits: Limits, policy: Option<Policy>) -> Self {
        metrics::describe_counter!(DROPPED, "Events dropped from this client's own queues.");
        metrics::counter!(DROPPED).increment(0);
        let state = State {
            queue: Backlog::new(limits),
            waiting: VecDeque::new(),
            catch_ups: 0,
            shedding: false,
            policy,
            dropped: 0,
            window: limits.bytes as u64 / 4,
            sources: Vec::with_capacity(1),
            last_source: 0,
            started_at: None,
            reader: None,
            ended: false,
            error: None,
        };
        Self { state: Mutex::new(state), overflow: Notify::new() }
    }

    /// Adds a broker to take frames from, and gives the number of that source.
    pub(super) fn add_source(&self) -> u64 {
        let mut state = self.state.lock();
        state.last_source += 1;
        let source = Source::new(state.last_source);
        state.sources.push(source);
        state.last_source
    }

    /// Gives up on a source, and on whatever it had still to send.
    pub(super) fn remove_source(&self, id: u64) {
        let mut state = self.state.lock();
        state.sources.retain(|source| source.tap.source != id);
        self.accept(state, id, Item::Gap(Gap::Unknown));
    }

    /// Shuts out the source's earlier attachments. Gives the next its tap, and where to resume.
    pub(super) fn attach(&self, id: u64) -> (Tap, Option<Position>) {
        let mut state = self.state.lock();
        let source = state.sources.iter_mut().find(|source| source.tap.source == id);
        source.expect("a source is removed only after its last attachment").attach()
    }

    /// Returns credit through `control` from now on, and says how much the broker starts with.
    pub(super) fn borrow_from(&self, tap: Tap, control: Exchange, id: u64) -> u64 {
        let mut state = self.state.lock();
        state.source(tap).into_iter().for_each(|source| source.borrow_from(control.clone(), id));
        let held = state.waiting.iter().map(|waiting| match waiting {
            (source, Item::Events(events)) if *source == tap.source => events.records.cost(),
            _ => 0,
        });
        state.window.saturating_sub(held.sum())
    }

    /// Tells the broker behind `tap`, or else every one, to send no more.
    pub(super) fn unsubscribe(&self, tap: Option<Tap>) {
        let sources = &mut self.state.lock().sources;
        let chosen = sources.iter_mut().filter(|source| tap.is_none_or(|tap| source.tap == tap));
        chosen.for_each(Source::unsubscribe);
    }

    pub(super) fn started_at(&self) -> Option<Position> {
        self.state.lock().started_at
    }

    pub(super) fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    pub(super) fn start(&self, tap: Tap, start: Start) {
        let mut state = self.state.lock();
        let Some(source) = state.source(tap) else { return };
        source.position = Some(start.position);
        state.started_at.get_or_insert(start.position);
        if start.after_gap {
            self.accept(state, tap.source, Item::Gap(Gap::Unknown));
        }
    }

    pub(super) fn push(&self, tap: Tap, item: Item<Events>) {
        let mut state = self.state.lock();
        let Some(source) = state.source(tap) else { return };
        source.advance(&item);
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
    pub(super) fn end(&self, error: Option<SubscribeError>) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.ended, true) {
            state.error = error;
        }
        state.reader.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn poll_pop(
        &self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Item<Events>, SubscribeError>>> {
        let progress = ready!(tokio::task::coop::poll_proceed(cx));
        let mut state = self.state.lock();
        if let Some(item) = state.queue.pop() {
            state.shedding &= !state.queue.is_empty();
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
    pub(super) async fn shed_when_overloaded(&self) {
        loop {
            self.overflow.notified().await;
            let catch_ups = self.state.lock().catch_ups;
            tokio::time::sleep(GRACE).await;
            let mut state = self.state.lock();
            state.shedding |= state.catch_ups == catch_ups && !state.waiting.is_empty();
            self.admit(&mut state);
        }
    }

    /// Moves what it can into the queue, and returns the credit for it.
    fn admit(&self, state: &mut State) {
        while let Some((id, item)) = state.waiting.pop_front() {
            match item {
                Item::Gap(gap) => state.queue.push_gap(gap),
                Item::Events(events) => {
                    let policy = state.policy.unwrap_or(events.policy);
                    let lossy = policy != Policy::Block;
                    if !(state.queue.fits(&events, policy) || (lossy && state.shedding)) {
                        state.waiting.push_front((id, Item::Events(events)));
                        if lossy {
                            self.overflow.notify_one();
                        }
                        break;
                    }
                    if let Some(source) = state.sources.iter_mut().find(|it| it.tap.source == id) {
                        source.owed += events.records.cost();
                    }
                    let dropped = state.queue.offer(events, policy);
                    if dropped > 0 {
                        state.dropped += dropped;
                        metrics::counter!(DROPPED).increment(dropped);
                    }
                }
            }
        }
        if state.waiting.is_empty() {
            state.catch_ups += 1;
            state.waiting.shrink_to(16);
        }
        state.sources.iter_mut().for_each(|source| source.repay(state.window / 4));
    }
}

impl State {
    /// The source of `tap`, unless that has been shut out.
    fn source(&mut self, tap: Tap) -> Option<&mut Source> {
        self.sources.iter_mut().find(|source| source.tap == tap)
    }
}
