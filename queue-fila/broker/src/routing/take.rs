//! Leases that have their own length and no session.

use std::{sync::Arc, time::Duration};

use felix_fila_admission::Permit;
use felix_fila_wire::fila::{
    Code, Consume, Delivery, Request, Response, WireError, limits as wire,
};
use fila_replication::stopping;
use tokio::time::{Instant, sleep_until};

use super::pool::{Channel, Pool};
use crate::{clock::millis, limits};

/// A request for leases.
#[derive(Debug, Clone, Copy)]
pub struct Take<'a> {
    pub queue: &'a str,
    /// The most messages. It does not wait to fill this number.
    pub count: u32,
    /// The length of the leases, if not the queue's.
    pub lease_ms: Option<u64>,
    /// How long it waits for a first message.
    pub wait: Duration,
}

/// A consumer on a channel. However it is dropped, the leases that it does not `keep` return at no
/// attempt's cost, those in transit included.
struct Taker<'a> {
    pool: &'a Arc<Pool>,
    channel: Option<Channel>,
    queue: &'a str,
    consumer: u64,
    keep: Vec<u64>,
}

impl Pool {
    /// Leases the first messages that can be delivered, or none once the wait is over. Cancelling
    /// it costs no message an attempt.
    pub(crate) async fn take(self: &Arc<Self>, take: Take<'_>) -> Result<Vec<Delivery>, WireError> {
        let (Take { queue, count, lease_ms, wait }, (most, longest)) = (take, limits::TAKE);
        wire::check_range("the number of messages", Some(count), 1, most.into())
            .and(wire::check_range("the wait in ms", Some(millis(wait)), 0, millis(longest)))
            .map_err(WireError::invalid)?;
        // Asking again as the same consumer returns the leases that were lost with a leader.
        let (consumer, until) = (fastrand::u64(1..), Instant::now() + wait);
        let attempt = || async move {
            let consume = Consume {
                queue: queue.into(),
                consumer,
                prefetch: count,
                limit: Some(count.into()),
                lease_ms,
                detached: true,
                held: Vec::new(),
                throttles: Vec::new(),
            };
            let mut taker = Taker { pool: self, channel: None, queue, consumer, keep: Vec::new() };
            let taken = receive(taker.channel.insert(self.borrow()?), consume, until);
            let taken = self.routing.storage.shutdown.run_until_cancelled(taken).await;
            let deliveries = taken.ok_or_else(stopping)?.map_err(|fault| {
                // A late cancel would end the consumer that is about to ask again.
                if let Some(channel) = taker.channel.take_if(|_| fault.code == Code::UNAVAILABLE) {
                    self.spawn(channel.close());
                }
                WireError::refused(fault.code, fault.message)
            })?;
            taker.keep = deliveries.iter().map(|delivery| delivery.token).collect();
            Ok(deliveries)
        };
        self.retry_until(until, attempt).await
    }
}

async fn receive(
    channel: &mut Channel,
    consume: Consume,
    until: Instant,
) -> Result<Vec<Delivery>, WireError> {
    let me = consume.consumer;
    let asked = channel.send(Request::Consume(consume), Permit::default()).await;
    let (mut taken, mut bytes, mut is_live) = (Vec::new(), 0, false);
    // What can be delivered at once comes before the answer, so no wait is too short for that.
    while !is_live || taken.is_empty() {
        let response = tokio::select! {
            biased;
            response = channel.responses.next() => response.ok_or_else(stopping)?,
            () = sleep_until(until), if is_live => break,
        };
        match response {
            (_, Response::Error(fault)) => return Err(fault),
            // The channel's earlier consumers may still be heard of.
            (_, Response::Ended { consumer, fault }) if consumer == me => return Err(fault),
            (_, Response::Deliver { consumer, deliveries }) if consumer == me => {
                bytes += deliveries.iter().map(|one| one.payload.len()).sum::<usize>();
                taken.extend(deliveries);
                is_live |= bytes > wire::FRAME_BYTES;
            }
            (id, _) => is_live |= id == asked,
        }
    }
    Ok(taken)
}

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        let Some(mut channel) = self.channel.take() else { return };
        let (queue, keep) = (self.queue.into(), std::mem::take(&mut self.keep));
        let (cancel, pool) =
            (Request::Cancel { queue, consumer: self.consumer, keep }, self.pool.clone());
        self.pool.spawn(async move {
            match channel.ask(cancel, Permit::default()).await {
                Response::Done => pool.put_back(channel),
                _ => channel.close().await,
            }
        });
    }
}
