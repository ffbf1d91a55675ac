//! Leases that have their own length and no session.

use std::{net::IpAddr, sync::Arc, time::Duration};

use felix_fila_admission::{Permit, Room};
use felix_fila_wire::fila::{
    Code, Consume, Delivery, LeaseKind, Request, Response, WireError, limits as wire,
};
use fila_replication::stopping;
use tokio::time::{Instant, sleep_until};

use super::pool::{Channel, Pool};
use crate::{clock::millis, limits};

/// How long a poll that holds room waits for more, which may be what another is waiting with.
const GATHERING: Duration = Duration::from_millis(100);
/// How many times as long a message's headers can be in an answer.
const HEADER_GROWTH: usize = 6;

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
    /// Not [`LeaseKind::Attached`].
    pub kind: LeaseKind,
}

/// What it gave.
#[derive(Debug)]
pub struct Taken {
    pub deliveries: Vec<Delivery>,
    /// To be kept for as long as their contents are.
    pub room: Room,
}

/// A consumer on a channel. However it is dropped, the leases that it does not `keep` return at no
/// attempt's cost, those in transit included.
struct Taker<'a> {
    pool: &'a Arc<Pool>,
    channel: Option<Box<Channel>>,
    queue: &'a str,
    consumer: u64,
    keep: Vec<u64>,
}

impl Pool {
    /// Leases the first messages that can be delivered, or none once the wait is over. Cancelling
    /// it costs no message an attempt.
    pub(crate) async fn take(
        self: &Arc<Self>,
        take: Take<'_>,
        client: IpAddr,
    ) -> Result<Taken, WireError> {
        let (Take { queue, count, lease_ms, wait, kind }, (most, longest)) = (take, limits::TAKE);
        let count_fits = wire::check_range("the number of messages", Some(count), 1, most.into());
        let wait_fits = wire::check_range("the wait in ms", Some(millis(wait)), 0, millis(longest));
        (wire::of_field("count", count_fits).and(wire::of_field("wait_ms", wait_fits)))
            .map_err(WireError::invalid)?;
        // Asking again as the same consumer returns the leases that were lost with a leader.
        let (consumer, until) = (fastrand::u64(1..), Instant::now() + wait);
        let shutdown = &self.routing.storage.shutdown;
        let attempt = || async move {
            let consume = || Consume {
                queue: queue.into(),
                consumer,
                prefetch: count,
                limit: Some(count.into()),
                lease_ms,
                kind,
                held: Vec::new(),
                throttles: Vec::new(),
            };
            let mut taker = Taker { pool: self, channel: None, queue, consumer, keep: Vec::new() };
            let channel = taker.channel.insert(self.borrow()?);
            channel.responses.serve(self.routing.budgets.answers.room(client));
            // Boxed, so that a poll which then waits holds no room for it.
            let asked = Box::pin(channel.send(Request::Consume(consume()), Permit::default()));
            let asked = shutdown.run_until_cancelled(asked).await.ok_or_else(stopping)?;
            let taken = tokio::select! {
                biased;
                taken = receive(channel, consumer, asked, until) => taken,
                () = shutdown.cancelled() => return Err(stopping()),
            };
            let taken = taken.map_err(|fault| {
                // A late cancel would end the consumer that is about to ask again.
                if let Some(channel) = taker.channel.take_if(|_| fault.code == Code::UNAVAILABLE) {
                    self.spawn(channel.close());
                }
                WireError::refused(fault.code, fault.message)
            })?;
            taker.keep = taken.deliveries.iter().map(|delivery| delivery.token).collect();
            Ok(taken)
        };
        self.retry_until(until, attempt).await
    }
}

/// Gathers the first deliveries of consumer `me`, whose request has the id `asked`.
async fn receive(
    channel: &mut Channel,
    me: u64,
    asked: u64,
    until: Instant,
) -> Result<Taken, WireError> {
    let (mut taken, mut bytes, mut is_live) = (Vec::new(), 0, false);
    // What can be delivered at once comes before the answer, so no wait is too short for that.
    while !is_live || taken.is_empty() {
        let may_stop = !taken.is_empty() && channel.responses.holds_room();
        let gathered = may_stop.then(|| Instant::now() + GATHERING);
        let deadline = gathered.into_iter().chain(is_live.then_some(until)).min();
        let response = tokio::select! {
            biased;
            response = channel.responses.next() => response.ok_or_else(stopping)?,
            () = sleep_until(deadline.unwrap_or(until)), if deadline.is_some() => break,
        };
        match response {
            (_, Response::Error(fault)) => return Err(fault),
            // The channel's earlier consumers may still be heard of.
            (_, Response::Ended { consumer, fault }) if consumer == me => return Err(fault),
            (_, Response::Deliver { consumer, deliveries }) if consumer == me => {
                let size = |one: &Delivery| {
                    one.payload.len() + HEADER_GROWTH * one.headers.as_wire().len()
                };
                bytes += deliveries.iter().map(size).sum::<usize>();
                taken.extend(deliveries);
                is_live |= bytes > wire::FRAME_BYTES;
            }
            (id, _) => is_live |= id == asked,
        }
    }
    Ok(Taken { deliveries: taken, room: channel.responses.take_room() })
}

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        let Some(mut channel) = self.channel.take() else { return };
        drop(channel.responses.take_room());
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
