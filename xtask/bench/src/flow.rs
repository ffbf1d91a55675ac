//! The load that every system gets: one sender, held to a window ahead of its slowest receiver.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::payload::Payloads;
use crate::workload::Workload;

/// How late the runtime's timers can be. The last of a wait is spent polling instead.
const TIMER_ERROR: Duration = Duration::from_millis(2);

/// The counts of one run. All its tasks share one thread.
#[derive(Debug)]
pub(crate) struct Flow {
    pub(crate) workload: Workload,
    pub(crate) payloads: Payloads,
    sent: AtomicU64,
    receivers: Vec<Receiver>,
    /// No message with this number or a higher one is sent.
    end: AtomicU64,
    room: Notify,
    /// When the first message of a paced flow was due.
    start: OnceLock<Instant>,
    /// Each finished message of a paced flow, and how long after it was due that was.
    latencies: Mutex<Vec<(u64, Duration)>>,
}

#[derive(Debug, Default)]
struct Receiver {
    checked: AtomicU64,
    finished: AtomicU64,
    latest: AtomicU64,
    /// Which messages have come, where they may come in any order.
    seen: Mutex<Vec<bool>>,
}

impl Flow {
    pub(crate) fn new(workload: Workload) -> Arc<Self> {
        Arc::new(Self {
            workload,
            payloads: Payloads::new(workload.size),
            sent: AtomicU64::new(0),
            receivers: (0..workload.receivers).map(|_| Receiver::default()).collect(),
            end: AtomicU64::new(u64::MAX),
            room: Notify::new(),
            start: OnceLock::new(),
            latencies: Mutex::default(),
        })
    }

    /// Waits for room, and gives the numbers of up to `limit` messages that must now be sent in
    /// order. Never ends while the flow is stopped. Cancel safe.
    pub(crate) async fn take(&self, limit: u64) -> Range<u64> {
        let Workload { window, batch, period, .. } = self.workload;
        let limit = if period.is_some() { 1 } else { limit };
        loop {
            let left = self.end.load(Relaxed) - self.sent();
            let count = (window - self.in_flight()).min(limit).min(left) / batch * batch;
            if count == 0 {
                self.room.notified().await;
                continue;
            }
            match self.due(self.sent()).map(|due| (due, due - Instant::now())) {
                Some((due, wait)) if wait > TIMER_ERROR => sleep_until(due - TIMER_ERROR).await,
                Some((_, wait)) if !wait.is_zero() => tokio::task::yield_now().await,
                _ => return self.sent()..add(&self.sent, count),
            }
        }
    }

    /// As [`take`](Self::take), but gives the payloads.
    pub(crate) async fn next(&self, limit: u64) -> Vec<Bytes> {
        self.payloads.make(self.take(limit).await)
    }

    /// Checks that `payload` is, byte for byte, one that is due at `receiver`.
    pub(crate) fn check(&self, receiver: usize, payload: &[u8]) -> Result<()> {
        let (receiver, number) = (&self.receivers[receiver], self.payloads.number(payload)?);
        let expected = add(&receiver.checked, 1) - 1;
        receiver.latest.store(number, Relaxed);
        if self.workload.is_ordered() {
            ensure!(number == expected, "message {number} arrived in place of {expected}");
        } else {
            let mut seen = receiver.seen.lock();
            seen.resize(self.sent() as usize, false);
            let new = seen.get_mut(number as usize).is_some_and(|it| !std::mem::replace(it, true));
            ensure!(new, "message {number} arrived twice, or was never sent");
        }
        Ok(())
    }

    /// Counts `count` checked messages as finished: delivered, or for a queue, their acks confirmed.
    /// A paced flow finishes each message before it checks the next.
    pub(crate) fn finish(&self, receiver: usize, count: u64) {
        let receiver = &self.receivers[receiver];
        let finished = add(&receiver.finished, count);
        assert!(finished <= receiver.checked.load(Relaxed), "finished without a check");
        let latest = receiver.latest.load(Relaxed);
        if let Some(due) = self.due(latest) {
            self.latencies.lock().push((latest, due.elapsed()));
        }
        if finished % self.workload.batch < count {
            self.room.notify_one();
        }
    }

    /// Checks and finishes one delivery.
    pub(crate) fn deliver(&self, receiver: usize, payload: &[u8]) -> Result<()> {
        self.check(receiver, payload).map(|()| self.finish(receiver, 1))
    }

    /// Finishes one request, whose answer the caller has checked.
    pub(crate) fn answered(&self) {
        add(&self.receivers[0].checked, 1);
        self.finish(0, 1);
    }

    /// Finishes one batch, which another process has checked.
    pub(crate) fn answered_batch(&self) {
        add(&self.receivers[0].checked, self.workload.batch);
        self.finish(0, self.workload.batch);
    }

    pub(crate) fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// Messages finished, summed over the receivers.
    pub(crate) fn finished(&self) -> u64 {
        self.receivers.iter().map(|receiver| receiver.finished.load(Relaxed)).sum()
    }

    /// Messages that some receiver has yet to finish.
    pub(crate) fn in_flight(&self) -> u64 {
        let slowest = self.receivers.iter().map(|receiver| receiver.finished.load(Relaxed)).min();
        self.sent() - slowest.unwrap_or(0)
    }

    /// The latency in microseconds of each finished message of a paced flow, from number `first`.
    pub(crate) fn latencies(&self, first: u64) -> Vec<f64> {
        let all = self.latencies.lock();
        let wanted = all.iter().filter(|(number, _)| *number >= first);
        wanted.map(|(_, latency)| latency.as_secs_f64() * 1e6).collect()
    }

    /// Sends no more than `count` in all, which is no fewer than it has sent. A stopped flow goes
    /// on if `count` is raised.
    pub(crate) fn stop_at(&self, count: u64) {
        self.end.store(count, Relaxed);
        self.room.notify_one();
    }

    /// A late message does not move those after it, so a stall counts against all that it delays.
    fn due(&self, number: u64) -> Option<Instant> {
        let period = self.workload.period?;
        Some(*self.start.get_or_init(Instant::now) + period * number as u32)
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
    use crate::workload::Job;

    fn workload() -> Workload {
        Workload::new(Job::Fanout, 8)
    }

    #[test]
    fn the_sender_stays_a_window_ahead_of_the_slowest_receiver() {
        let flow = Flow::new(Workload { receivers: 2, window: 4, batch: 2, ..workload() });
        let next = || flow.next(100).now_or_never();
        let sent = next().unwrap();
        sent.iter().for_each(|payload| flow.deliver(0, payload).unwrap());
        assert_eq!((sent.len(), next()), (4, None));

        sent[..3].iter().for_each(|payload| flow.deliver(1, payload).unwrap());
        assert_eq!(next().unwrap().len(), 2);
        assert_eq!((flow.finished(), flow.in_flight()), (7, 3));
        assert!(flow.deliver(1, &sent[2]).is_err());
    }

    #[test]
    fn messages_of_several_keys_come_in_any_order_but_only_once() {
        let flow = Flow::new(Workload { keys: 2, window: 3, ..workload() });
        let sent = flow.next(100).now_or_never().unwrap();
        [2, 0].into_iter().for_each(|index| flow.deliver(0, &sent[index]).unwrap());
        assert!(flow.check(0, &sent[2]).is_err());
        assert!(flow.check(0, &flow.payloads.make(3..4)[0]).is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_counts_against_every_message_that_was_due_during_it() {
        let flow = Flow::new(workload().per_second(100));
        for millis in [35, 1, 1, 1] {
            let sent = flow.next(100).await;
            tokio::time::advance(Duration::from_millis(millis)).await;
            flow.deliver(0, &sent[0]).unwrap();
        }
        let micros: Vec<_> = flow.latencies(1).into_iter().map(f64::round).collect();
        assert_eq!(micros, [26_000.0, 17_000.0, 8000.0]);
    }
}
