//! The load that every system gets: one sender, held to a window ahead of its slowest receiver.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::Notify;

use crate::payload::Payloads;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Workload {
    /// The bytes in a payload.
    pub(crate) size: usize,
    /// How many receive each message.
    pub(crate) receivers: usize,
    /// The most messages sent and not yet finished by every receiver.
    pub(crate) window: u64,
    /// Messages are sent in multiples of this.
    pub(crate) batch: u64,
}

/// The counts of one run. All its tasks share one thread.
#[derive(Debug)]
pub(crate) struct Flow {
    workload: Workload,
    payloads: Payloads,
    sent: AtomicU64,
    receivers: Vec<Counts>,
    stopped: AtomicBool,
    room: Notify,
}

#[derive(Debug, Default)]
struct Counts {
    checked: AtomicU64,
    finished: AtomicU64,
}

impl Flow {
    pub(crate) fn new(workload: Workload) -> Arc<Self> {
        Arc::new(Self {
            workload,
            payloads: Payloads::new(workload.size),
            sent: AtomicU64::new(0),
            receivers: (0..workload.receivers).map(|_| Counts::default()).collect(),
            stopped: AtomicBool::new(false),
            room: Notify::new(),
        })
    }

    pub(crate) fn workload(&self) -> Workload {
        self.workload
    }

    /// Waits for room, and gives up to `limit` payloads that must now be sent in order. Never ends
    /// once the flow is stopped. Cancel safe.
    pub(crate) async fn next(&self, limit: u64) -> Vec<Bytes> {
        let Workload { window, batch, .. } = self.workload;
        loop {
            let count = (window - self.in_flight()).min(limit) / batch * batch;
            if count > 0 && !self.stopped.load(Relaxed) {
                return self.payloads.make(self.sent.fetch_add(count, Relaxed), count);
            }
            self.room.notified().await;
        }
    }

    /// Checks that `payload` is, byte for byte, the next one due at `receiver`.
    pub(crate) fn check(&self, receiver: usize, payload: &[u8]) -> Result<()> {
        self.payloads.check(payload, add(&self.receivers[receiver].checked, 1) - 1)
    }

    /// Counts `count` checked messages as finished: delivered, or for a queue, their acks confirmed.
    pub(crate) fn finish(&self, receiver: usize, count: u64) {
        let counts = &self.receivers[receiver];
        let finished = add(&counts.finished, count);
        assert!(finished <= counts.checked.load(Relaxed), "finished a message without checking it");
        if finished % self.workload.batch < count {
            self.room.notify_one();
        }
    }

    /// Checks and finishes one delivery.
    pub(crate) fn deliver(&self, receiver: usize, payload: &[u8]) -> Result<()> {
        self.check(receiver, payload).map(|()| self.finish(receiver, 1))
    }

    /// Messages finished, summed over the receivers.
    pub(crate) fn finished(&self) -> u64 {
        self.receivers.iter().map(|counts| counts.finished.load(Relaxed)).sum()
    }

    /// Messages that some receiver has yet to finish.
    pub(crate) fn in_flight(&self) -> u64 {
        let slowest = self.receivers.iter().map(|counts| counts.finished.load(Relaxed)).min();
        self.sent.load(Relaxed) - slowest.unwrap_or(0)
    }

    /// Sends no more.
    pub(crate) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }
}

/// Each count has one writer, so it needs no locked instruction.
fn add(count: &AtomicU64, more: u64) -> u64 {
    let sum = count.load(Relaxed) + more;
    count.store(sum, Relaxed);
    sum
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_sender_stays_a_window_ahead_of_the_slowest_receiver() {
        let flow = Flow::new(Workload { size: 8, receivers: 2, window: 4, batch: 2 });
        let next = || flow.next(100).now_or_never();
        let sent = next().unwrap();
        sent.iter().for_each(|payload| flow.deliver(0, payload).unwrap());
        assert_eq!((sent.len(), next()), (4, None));

        sent[..3].iter().for_each(|payload| flow.deliver(1, payload).unwrap());
        assert_eq!(next().unwrap().len(), 2);
        assert_eq!((flow.finished(), flow.in_flight()), (7, 3));
        assert!(flow.deliver(1, &sent[2]).is_err());
    }
}
