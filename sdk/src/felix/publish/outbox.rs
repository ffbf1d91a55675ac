//! One worker's queue, where calls become batches.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use felix_fila_admission::{Budget, Permit};
use felix_fila_wire::codec::DecodeError;
use felix_fila_wire::felix::name;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::draft::{Draft, Mode};
use super::numbers::Numbers;
use super::queue::{Batch, FlushReply, Queue, Queued, Reply};
use crate::felix::ConnectError;
use crate::felix::error::CallError;
use crate::felix::pool::ConnectionPool;

/// The size at which a batch takes no more calls.
const BATCH_BYTES: usize = 64 * 1024;

/// Where to wait for a call's ack, and the index of its first event in the frame.
pub(super) type Ticket = Option<(Reply, u64)>;

#[derive(Debug)]
pub(super) struct Outbox {
    pub(super) connections: Arc<ConnectionPool>,
    /// Which of each broker's publish connections it uses.
    pub(super) slot: usize,
    pub(super) numbers: Numbers,
    budget: Budget,
    /// Called with the first batch, so that an outbox that is never used costs no task.
    spawn_worker: fn(Arc<Self>),
    state: Mutex<State>,
    room: Notify,
    /// Callers that had to wait go through this in turn, and nobody overtakes them.
    waiters: tokio::sync::Mutex<()>,
    waiting: AtomicUsize,
}

#[derive(Debug, Default)]
struct State {
    queue: Queue,
    /// The size of the last batch, which is the best guess for the next.
    expected: usize,
    started: bool,
    /// Set when the worker has stopped for good.
    broken: Option<ConnectError>,
}

impl Outbox {
    pub(super) fn new(
        connections: Arc<ConnectionPool>,
        slot: usize,
        budget: Budget,
        spawn_worker: fn(Arc<Self>),
    ) -> Self {
        let (numbers, state, room, waiters, waiting) = Default::default();
        Self { connections, slot, numbers, budget, spawn_worker, state, room, waiters, waiting }
    }

    /// Queues `draft` if that takes no waiting.
    #[inline]
    pub(super) fn try_push(
        self: &Arc<Self>,
        draft: &mut Draft,
    ) -> Result<Option<Ticket>, CallError> {
        let len = draft.len();
        self.connections.check_publish(len)?;
        if self.waiting.load(Relaxed) > 0 {
            return Ok(None);
        }
        let Ok(mut permit) = self.budget.try_acquire(len) else { return Ok(None) };
        self.add(draft, &mut permit)
    }

    /// Queues `draft` once there is budget and room. Cancel safe.
    pub(super) async fn push(self: &Arc<Self>, mut draft: Draft<'_>) -> Result<Ticket, CallError> {
        self.waiting.fetch_add(1, Relaxed);
        let _counted = Waiting(&self.waiting);
        // Giving way to other tasks before joining the waiters would let a later call in first.
        let _turn = tokio::task::coop::unconstrained(self.waiters.lock()).await;
        let mut permit = self.budget.acquire(draft.len()).await.unwrap_or_default();
        loop {
            if let Some(ticket) = self.add(&mut draft, &mut permit)? {
                return Ok(ticket);
            }
            self.room.notified().await;
        }
    }

    #[inline]
    fn add(
        self: &Arc<Self>,
        draft: &mut Draft,
        permit: &mut Permit,
    ) -> Result<Option<Ticket>, CallError> {
        let state = &mut *self.state.lock();
        let (count, can_share) = (draft.body.count(), draft.can_share());
        if let Some(batch) = state.queue.newest(draft.stream)
            && (batch.open && can_share && batch.mode == draft.mode)
            && batch.frame.len() + permit.bytes() <= self.connections.max_publish().min(BATCH_BYTES)
        {
            draft.append_to(&mut batch.frame);
            batch.permit.merge(std::mem::take(permit));
            batch.events += count;
            return Ok(Some(batch.reply.clone().map(|reply| (reply, batch.events - count))));
        }
        if draft.stream.is_empty() {
            let why = "it has no stream, or it answers an event that is not a request";
            return Err(CallError::invalid(DecodeError::Invalid(why.into())));
        }
        name::check_stream(draft.stream).map_err(CallError::invalid)?;
        if let Some(error) = &state.broken {
            return Err(error.clone().into());
        }
        if state.queue.len() >= self.connections.config.publish_queue_depth {
            return Ok(None);
        }
        if let Some(last) = state.queue.last() {
            state.expected = last.frame.len().min(BATCH_BYTES);
        }
        let reply = (draft.mode != Mode::NoAck).then(Reply::default);
        state.queue.push(Queued::Batch(Batch {
            frame: draft.take_frame(state.expected),
            stream: draft.stream.into(),
            mode: draft.mode,
            reply: reply.clone(),
            permit: std::mem::take(permit),
            events: count,
            open: can_share,
            owner: 0,
            redirects: 0,
            resends: 0,
            numbered: None,
        }));
        if !std::mem::replace(&mut state.started, true) {
            (self.spawn_worker)(self.clone());
        }
        Ok(Some(reply.map(|reply| (reply, 0))))
    }

    /// Queues a flush, unless nothing was ever published here.
    pub(super) fn flush(&self) -> Option<FlushReply> {
        let mut state = self.state.lock();
        if let Some(error) = &state.broken {
            return Some(Arc::new(SetOnce::new_with(Some(Err(error.clone().into())))));
        }
        let reply = state.started.then(FlushReply::default)?;
        state.queue.push(Queued::Flush(reply.clone()));
        Some(reply)
    }

    /// Has the worker stop once it has sent what is queued.
    pub(super) fn finish(&self) {
        self.state.lock().queue.finish();
    }

    /// Fails every later call with `error`.
    pub(super) fn abandon(&self, error: ConnectError) {
        self.state.lock().broken = Some(error);
        self.room.notify_one();
    }

    /// Looks at the queue, or changes it in a way that makes no room.
    pub(super) fn queue<T>(&self, work: impl FnOnce(&mut Queue) -> T) -> T {
        work(&mut self.state.lock().queue)
    }

    /// Waits for a batch for broker `owner`. False means that the round is over.
    pub(super) async fn has_work(&self, owner: usize) -> bool {
        poll_fn(|cx| self.queue(|queue| queue.poll_work(cx, Some(owner)))).await
    }

    /// Waits until the round is over.
    pub(super) async fn paused(&self) {
        poll_fn(|cx| self.queue(|queue| queue.poll_work(cx, None))).await;
    }

    /// Takes the oldest batch for broker `owner`, and those after it until they make `bytes`.
    pub(super) fn take(&self, owner: usize, bytes: usize, mut each: impl FnMut(Batch)) {
        let State { queue, expected, .. } = &mut *self.state.lock();
        queue.take(owner, bytes, |batch| {
            *expected = batch.frame.len().min(BATCH_BYTES);
            each(batch);
        });
        self.room.notify_one();
    }

    /// Takes the flushes that nothing is queued before.
    pub(super) fn take_flushes(&self, each: impl FnMut(FlushReply)) {
        self.queue(|queue| queue.take_flushes(each));
        self.room.notify_one();
    }
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
