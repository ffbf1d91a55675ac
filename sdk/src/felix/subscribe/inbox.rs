//! One subscription's queue in the client, and the credit that it returns.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker, ready};

use felix_fila_backlog::{Backlog, GRACE, Item, Limits};
use felix_fila_wire::felix::control::Request;
use felix_fila_wire::felix::delivery::{Credit, Events, Gap, Start};
use felix_fila_wire::felix::{NO_REPLY, kind, put_json};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::felix::link::Exchange;
use crate::felix::{Policy, Position, SubscribeError};

/// Goes to whichever `metrics` recorder the application has installed.
const DROPPED: &str = "felix.client.events.dropped";

/// Frames between the connection and the reader.
///
/// A frame that finds the queue full waits in front of it and keeps its credit, so the broker
/// soon stops sending. Under `block` that is all. Under the other policies, once frames have
/// waited like that for [`GRACE`], the queue drops until the reader has caught up.
#[derive(Debug)]
pub(super) struct Inbox {
    state: Mutex<State>,
    /// Told when frames start to wait that could be dropped.
    overflow: Notify,
    /// Told of each start and of the end.
    pub(super) milestone: Notify,
}

#[derive(Debug)]
struct State {
    queue: Backlog<Events>,
    waiting: VecDeque<Item<Events>>,
    /// Counts the times that `waiting` has emptied.
    catch_ups: u64,
    shedding: bool,
    policy: Option<Policy>,
    dropped: u64,
    /// Where to resume: after everything that has arrived.
    position: Option<Position>,
    /// The credit that the broker has when nothing is on its way.
    window: u64,
    owed: u64,
    /// Where credit goes, and the subscription's id there.
    lender: Option<(Exchange, u64)>,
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
            position: None,
            window: limits.bytes as u64 / 4,
            owed: 0,
            lender: None,
            reader: None,
            ended: false,
            error: None,
        };
        Self { state: Mutex::new(state), overflow: Notify::new(), milestone: Notify::new() }
    }

    /// Returns credit through `control` from now on, and says how much the broker starts with.
    pub(super) fn borrow_from(&self, control: Exchange, id: u64) -> u64 {
        let mut state = self.state.lock();
        (state.lender, state.owed) = (Some((control, id)), 0);
        let held = state.waiting.iter().map(|item| match item {
            Item::Events(events) => events.records.cost(),
            Item::Gap(_) => 0,
        });
        state.window.saturating_sub(held.sum())
    }

    /// Tells the broker to send no more, unless that has been done.
    pub(super) fn unsubscribe(&self) {
        if let Some((control, subscription)) = self.state.lock().lender.take() {
            let request = Request::Unsubscribe { subscription };
            control.tell(|out| put_json(out, kind::CONTROL, NO_REPLY, &request));
        }
    }

    pub(super) fn position(&self) -> Option<Position> {
        self.state.lock().position
    }

    pub(super) fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state.lock().ended
    }

    pub(super) fn start(&self, start: Start) {
        if start.after_gap {
            self.push(Item::Gap(Gap::Unknown));
        }
        self.state.lock().position = Some(start.position);
        self.milestone.notify_one();
    }

    pub(super) fn push(&self, item: Item<Events>) {
        let mut state = self.state.lock();
        if state.ended {
            return;
        }
        if let Some(position) = &mut state.position {
            position.seq = position.seq.saturating_add(match &item {
                Item::Events(events) => events.records.count() as u64,
                Item::Gap(Gap::Counted { count, .. }) => *count,
                Item::Gap(Gap::Unknown) => 0,
            });
        }
        state.waiting.push_back(item);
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
        self.milestone.notify_one();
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
        while let Some(item) = state.waiting.pop_front() {
            match item {
                Item::Gap(gap) => state.queue.push_gap(gap),
                Item::Events(events) => {
                    let policy = state.policy.unwrap_or(events.policy);
                    let lossy = policy != Policy::Block;
                    if !(state.queue.fits(&events, policy) || (lossy && state.shedding)) {
                        state.waiting.push_front(Item::Events(events));
                        if lossy {
                            self.overflow.notify_one();
                        }
                        break;
                    }
                    state.owed += events.records.cost();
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
        if state.owed >= state.window / 4
            && let Some((control, subscription)) = &state.lender
        {
            let credit =
                Credit { subscription: *subscription, bytes: std::mem::take(&mut state.owed) };
            control.tell(|out| credit.put(out));
        }
    }
}
