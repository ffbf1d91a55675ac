//! The batches and flushes that wait for one worker, and the broker that each batch is for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};
use felix_fila_admission::Permit;
use felix_fila_wire::felix::cluster::Owners;
use tokio::sync::SetOnce;

use super::draft::Mode;
use super::numbers::Numbered;
use crate::felix::error::CallError;

/// How many of the newest batches a call looks through for one of its stream.
const LOOK_BACK: usize = 16;

/// The body of the broker's reply to a frame, shared by every call in it.
pub(super) type Reply = Arc<SetOnce<Result<Bytes, CallError>>>;
/// How many events were shed.
pub(super) type FlushReply = Arc<SetOnce<Result<u64, CallError>>>;

/// A frame of publishes to one stream.
#[derive(Debug)]
pub(super) struct Batch {
    pub(super) frame: BytesMut,
    pub(super) stream: Box<str>,
    pub(super) mode: Mode,
    pub(super) reply: Option<Reply>,
    pub(super) permit: Permit,
    pub(super) events: u64,
    /// Whether more calls may join it.
    pub(super) open: bool,
    /// The index of its broker, which the queue sets.
    pub(super) owner: usize,
    pub(super) redirects: u32,
    pub(super) resends: u32,
    /// Given at its first send to a broker that may have durable streams.
    pub(super) numbered: Option<Numbered>,
}

#[derive(Debug)]
pub(super) enum Queued {
    Batch(Batch),
    Flush(FlushReply),
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    entries: VecDeque<Queued>,
    owners: Owners,
    /// The worker's round is over: nothing is to be taken until it starts the next.
    paused: bool,
    finished: bool,
    wakers: Vec<Waker>,
}

impl Queued {
    fn batch(&self) -> Option<&Batch> {
        match self {
            Self::Batch(batch) => Some(batch),
            Self::Flush(_) => None,
        }
    }

    fn is_for(&self, owner: usize) -> bool {
        self.batch().is_some_and(|batch| batch.owner == owner)
    }

    fn route(&mut self, owners: &Owners) {
        if let Self::Batch(batch) = self {
            batch.owner = owners.of(batch.stream.as_bytes());
        }
    }
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn last(&self) -> Option<&Batch> {
        self.entries.back()?.batch()
    }

    /// The last batch for `stream`, if it is recent and no flush comes after it.
    #[inline]
    pub(super) fn newest(&mut self, stream: &str) -> Option<&mut Batch> {
        let recent = self.entries.iter_mut().rev().take(LOOK_BACK).map_while(|entry| match entry {
            Queued::Batch(batch) => Some(batch),
            Queued::Flush(_) => None,
        });
        recent.into_iter().find(|batch| *batch.stream == *stream)
    }

    pub(super) fn push(&mut self, mut entry: Queued) {
        entry.route(&self.owners);
        self.entries.push_back(entry);
        self.review();
        self.wake();
    }

    /// Puts batches that must be sent again before everything else, in their order.
    pub(super) fn give_back(&mut self, batches: Vec<Batch>) {
        batches.into_iter().rev().for_each(|batch| self.entries.push_front(Queued::Batch(batch)));
    }

    /// Whether there is a batch for `owner`. False means that the round is over.
    pub(super) fn poll_work(&mut self, cx: &mut Context<'_>, owner: Option<usize>) -> Poll<bool> {
        if self.paused || owner.is_some_and(|it| self.entries.iter().any(|entry| entry.is_for(it)))
        {
            return Poll::Ready(!self.paused);
        }
        if !self.wakers.iter().any(|waker| waker.will_wake(cx.waker())) {
            self.wakers.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Takes the oldest batches for `owner` until they make `bytes`. They may pass a flush.
    pub(super) fn take(&mut self, owner: usize, bytes: usize, mut each: impl FnMut(Batch)) {
        let (mut index, mut taken) = (0, 0);
        while taken < bytes && index < self.entries.len() {
            if !self.entries[index].is_for(owner) {
                index += 1;
            } else if let Some(Queued::Batch(batch)) = self.entries.remove(index) {
                taken += batch.frame.len();
                each(batch);
            }
        }
        self.review();
    }

    pub(super) fn take_flushes(&mut self, mut each: impl FnMut(FlushReply)) {
        while let Some(Queued::Flush(reply)) = self.entries.pop_front_if(|it| it.batch().is_none())
        {
            each(reply);
        }
    }

    /// Starts a round in which streams belong to `owners`.
    pub(super) fn resume(&mut self, owners: &Owners) {
        self.owners.clone_from(owners);
        self.entries.iter_mut().for_each(|entry| entry.route(owners));
        self.paused = false;
        self.review();
    }

    /// Ends the round.
    pub(super) fn pause(&mut self) {
        self.paused = true;
        self.wake();
    }

    /// Says that nothing more will be pushed.
    pub(super) fn finish(&mut self) {
        self.finished = true;
        self.review();
    }

    /// Whether there is nothing to send, and never will be.
    pub(super) fn is_done(&self) -> bool {
        self.finished && self.entries.is_empty()
    }

    fn review(&mut self) {
        if self.is_done() || matches!(self.entries.front(), Some(Queued::Flush(_))) {
            self.pause();
        }
    }

    fn wake(&mut self) {
        self.wakers.drain(..).for_each(Waker::wake);
    }
}
