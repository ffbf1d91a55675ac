//! One worker's queue, where calls become batches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};
use felix_fila_admission::{Budget, Permit};
use felix_fila_wire::felix::{NO_REPLY, kind, name, put};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::draft::{Draft, Mode};
use super::worker::Worker;
use crate::felix::ConnectError;
use crate::felix::error::Fault;
use crate::felix::link::{Connection, Link, Slot};

/// The size at which a batch takes no more calls.
const BATCH_BYTES: usize = 64 * 1024;
/// How many of the newest batches a call looks through for one of its stream.
const LOOK_BACK: usize = 16;

/// The body of the broker's reply to a frame, shared by every call in it.
pub(super) type Reply = Arc<SetOnce<Result<Bytes, Fault>>>;

/// Where to wait for a call's ack, and the index of its first event in the frame.
pub(super) type Ticket = Option<(Reply, u64)>;

/// A frame that waits to be written: publishes to one stream, or a flush.
#[derive(Debug)]
pub(super) struct Batch {
    pub(super) frame: BytesMut,
    /// Empty for a flush.
    pub(super) stream: Box<str>,
    pub(super) mode: Mode,
    pub(super) reply: Option<Reply>,
    pub(super) permit: Permit,
    pub(super) events: u64,
    binary: bool,
}

#[derive(Debug)]
pub(super) struct Outbox {
    pub(super) link: Arc<Link>,
    pub(super) slot: Arc<Slot<Connection>>,
    budget: Budget,
    state: Mutex<State>,
    work: Notify,
    room: Notify,
    /// Callers that had to wait go through this in turn, and nobody overtakes them.
    line: tokio::sync::Mutex<()>,
    in_line: AtomicUsize,
}

#[derive(Debug, Default)]
struct State {
    batches: VecDeque<Batch>,
    /// The size of the last batch, which is the best guess for the next.
    expected: usize,
    started: bool,
    finished: bool,
    /// Set when the worker has stopped for good.
    broken: Option<ConnectError>,
}

impl Outbox {
    pub(super) fn new(link: Arc<Link>, slot: Arc<Slot<Connection>>, budget: Budget) -> Self {
        let (state, work, room, line, in_line) = Default::default();
        Self { link, slot, budget, state, work, room, line, in_line }
    }

    /// Queues `draft` if that takes no waiting.
    #[inline]
    pub(super) fn try_push(self: &Arc<Self>, draft: &mut Draft) -> Result<Option<Ticket>, Fault> {
        let len = draft.len();
        self.link.check_publish(len)?;
        if self.in_line.load(Relaxed) > 0 {
            return Ok(None);
        }
        let Ok(mut permit) = self.budget.try_acquire(len) else { return Ok(None) };
        self.add(draft, &mut permit)
    }

    /// Queues `draft` once there is budget and room. Cancel safe.
    pub(super) async fn push(self: &Arc<Self>, mut draft: Draft<'_>) -> Result<Ticket, Fault> {
        self.in_line.fetch_add(1, Relaxed);
        let _counted = InLine(&self.in_line);
        // Giving way to other tasks before joining the line would let a later call in first.
        let _turn = tokio::task::coop::unconstrained(self.line.lock()).await;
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
    ) -> Result<Option<Ticket>, Fault> {
        let state = &mut *self.state.lock();
        let (count, binary) = (draft.body.count(), draft.is_binary());
        let mut recent = state.batches.iter_mut().rev().take(LOOK_BACK);
        if let Some(batch) =
            recent.find(|batch| *batch.stream == *draft.stream || batch.stream.is_empty())
            && (batch.binary && binary && batch.mode == draft.mode)
            && batch.frame.len() + permit.bytes() <= self.link.max_publish().min(BATCH_BYTES)
        {
            draft.append_to(&mut batch.frame);
            batch.permit.merge(std::mem::take(permit));
            batch.events += count;
            return Ok(Some(batch.reply.clone().map(|reply| (reply, batch.events - count))));
        }
        name::check_stream(draft.stream).map_err(Fault::invalid)?;
        if let Some(error) = &state.broken {
            return Err(error.clone().into());
        }
        if state.batches.len() >= self.link.config.publish_queue_depth {
            return Ok(None);
        }
        if let Some(last) = state.batches.back() {
            state.expected = last.frame.len().min(BATCH_BYTES);
        }
        let reply = (draft.mode != Mode::NoAck).then(Reply::default);
        state.batches.push_back(Batch {
            frame: draft.take_frame(state.expected),
            stream: draft.stream.into(),
            mode: draft.mode,
            reply: reply.clone(),
            permit: std::mem::take(permit),
            events: count,
            binary,
        });
        if !std::mem::replace(&mut state.started, true) {
            tokio::spawn(Worker::new(self.clone()).run());
        }
        self.work.notify_one();
        Ok(Some(reply.map(|reply| (reply, 0))))
    }

    /// Queues a flush, unless nothing was ever published here.
    pub(super) fn flush(&self) -> Option<Reply> {
        let mut state = self.state.lock();
        if let Some(error) = &state.broken {
            return Some(Arc::new(SetOnce::new_with(Some(Err(error.clone().into())))));
        }
        let reply = state.started.then(Reply::default)?;
        let mut frame = BytesMut::new();
        put(&mut frame, kind::FLUSH, NO_REPLY, |_| ());
        state.batches.push_back(Batch {
            frame,
            stream: "".into(),
            mode: Mode::Ack,
            reply: Some(reply.clone()),
            permit: Permit::default(),
            events: 0,
            binary: false,
        });
        self.work.notify_one();
        Some(reply)
    }

    /// Has the worker stop once it has sent what is queued.
    pub(super) fn finish(&self) {
        self.state.lock().finished = true;
        self.work.notify_one();
    }

    /// Fails every later call with `error`.
    pub(super) fn abandon(&self, error: ConnectError) {
        self.state.lock().broken = Some(error);
        self.room.notify_one();
    }

    /// Waits for a batch. False means that there will be none.
    pub(super) async fn has_work(&self) -> bool {
        loop {
            {
                let state = self.state.lock();
                if !state.batches.is_empty() || state.finished {
                    return !state.batches.is_empty();
                }
            }
            self.work.notified().await;
        }
    }

    /// Takes the oldest batch, and those after it until they make `bytes`.
    pub(super) fn take(&self, bytes: usize, mut each: impl FnMut(Batch)) {
        let mut state = self.state.lock();
        let mut taken = 0;
        while let Some(batch) = state.batches.pop_front_if(|_| taken < bytes) {
            taken += batch.frame.len();
            state.expected = batch.frame.len().min(BATCH_BYTES);
            each(batch);
        }
        self.room.notify_one();
    }
}

struct InLine<'a>(&'a AtomicUsize);

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
