//! What has been written to one publish stream, and what has become of it.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};
use felix_fila_admission::Permit;
use felix_fila_wire::felix::publish::{self, Flushed};
use felix_fila_wire::felix::{NO_REPLY, from_json, kind, next_id, put};

use super::draft::Mode;
use super::queue::Batch;
use crate::felix::error::CallError;
use crate::felix::pool::MAX_REDIRECTS;

/// How many connections an at-least-once publish may go down with before it is given up on.
const MAX_RESENDS: u32 = 16;

/// What the next flush has to report.
#[derive(Debug, Default)]
pub(super) struct Report {
    pub(super) shed: u64,
    pub(super) fault: Option<CallError>,
}

#[derive(Default)]
pub(super) struct Unacked {
    last_id: u32,
    /// Counts the frames written, so that they can be told apart in order when ids wrap.
    written: u64,
    awaited: BTreeMap<u32, Sent>,
    /// Frames to be sent again: redirected ones, and at-least-once ones of a lost connection.
    again: Vec<Sent>,
    /// The id of the `FLUSH` that awaits its reply.
    flush: Option<u32>,
    /// Whether a `FLUSH` could tell anything.
    dirty: bool,
    /// Whether any of what makes it so was un-acked.
    has_unacked: bool,
    pub(super) report: Report,
}

/// A frame that awaits its reply.
struct Sent {
    number: u64,
    batch: Batch,
    /// Kept if it may have to be sent again.
    frame: Option<Bytes>,
}

impl Sent {
    fn settle(self, outcome: Result<Bytes, CallError>) {
        if let Some(reply) = &self.batch.reply {
            let _ = reply.set(outcome);
        }
    }
}

impl Unacked {
    /// Finishes a batch's frame. An un-acked one comes with its budget, to free once written.
    pub(super) fn seal(&mut self, mut batch: Batch, in_cluster: bool) -> (Bytes, Permit) {
        let mut frame = std::mem::take(&mut batch.frame);
        self.dirty = true;
        if batch.reply.is_none() {
            publish::seal(&mut frame, NO_REPLY, batch.events as u32);
            self.has_unacked = true;
            return (frame.freeze(), batch.permit);
        }
        (self.last_id, self.written) = (next_id(self.last_id), self.written + 1);
        publish::seal(&mut frame, self.last_id, batch.events as u32);
        let frame = frame.freeze();
        let kept = (in_cluster || batch.mode == Mode::AtLeastOnce).then(|| frame.clone());
        self.awaited.insert(self.last_id, Sent { number: self.written, batch, frame: kept });
        (frame, Permit::default())
    }

    /// A `FLUSH` frame, unless nothing has been written since the last.
    pub(super) fn flush(&mut self) -> Option<Bytes> {
        self.dirty.then(|| {
            self.last_id = next_id(self.last_id);
            let mut frame = BytesMut::new();
            put(&mut frame, kind::FLUSH, *self.flush.insert(self.last_id), |_| ());
            frame.freeze()
        })
    }

    /// Takes a reply, which may be a redirect to `follow`, and tells whether it was the flush's.
    pub(super) fn answer(
        &mut self,
        id: u32,
        reply: Result<Bytes, CallError>,
        follow: bool,
    ) -> bool {
        if self.flush.take_if(|flush| *flush == id).is_some() {
            // After a flush that failed, the broker keeps its count for the next.
            (self.dirty, self.has_unacked) = (reply.is_err(), false);
            match reply.and_then(|body| from_json::<Flushed>(&body).map_err(CallError::garbled)) {
                Ok(flushed) => self.report.shed += flushed.shed,
                Err(fault) => _ = self.report.fault.get_or_insert(fault),
            }
            return true;
        }
        let Some(mut sent) = self.awaited.remove(&id) else { return false };
        if follow && sent.frame.is_some() && sent.batch.redirects < MAX_REDIRECTS {
            sent.batch.redirects += 1;
            self.again.push(sent);
        } else {
            sent.settle(reply);
        }
        false
    }

    pub(super) fn is_settled(&self) -> bool {
        self.awaited.is_empty()
    }

    pub(super) fn has_redirected(&self) -> bool {
        !self.again.is_empty()
    }

    /// Settles what was on a stream that has ended.
    pub(super) fn lose(&mut self, reason: &str, reconnects: bool) {
        let fault = CallError::Lost(reason.into());
        for mut sent in std::mem::take(&mut self.awaited).into_values() {
            let batch = &mut sent.batch;
            if reconnects && batch.mode == Mode::AtLeastOnce && batch.resends < MAX_RESENDS {
                batch.resends += 1;
                self.again.push(sent);
            } else {
                sent.settle(Err(fault.clone()));
            }
        }
        if self.has_unacked {
            self.report.fault = Some(fault);
        }
        (self.flush, self.dirty, self.has_unacked) = (None, false, false);
    }

    /// The batches to send again, oldest first.
    pub(super) fn take_again(&mut self) -> Vec<Batch> {
        self.again.sort_by_key(|sent| sent.number);
        let restore = |Sent { batch, frame, .. }| Batch {
            frame: BytesMut::from(frame.unwrap_or_default()),
            open: false,
            ..batch
        };
        self.again.drain(..).map(restore).collect()
    }
}
