//! Leases that have their own length and no session.

use std::{sync::Arc, time::Duration};

use felix_fila_wire::fila::{Code, Consume, Delivery, Fault, Request, Response, limits as wire};
use tokio::time::{Instant, sleep_until};

use super::{Gateway, line::Line};
use crate::{
    access::Operation,
    clock, limits,
    node::{self, Node},
};

/// A request for leases.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Take<'a> {
    pub(crate) queue: &'a str,
    /// The most messages. It does not wait to fill this number.
    pub(crate) count: u32,
    /// The length of the leases, if not the queue's.
    pub(crate) lease_ms: Option<u64>,
    /// How long it waits for a first message.
    pub(crate) wait: Duration,
}

/// A consumer on a line. However it is dropped, the leases that it does not `keep` return at no
/// attempt's cost, those in transit included.
struct Taker {
    node: Arc<Node>,
    line: Option<Line>,
    queue: String,
    consumer: u64,
    keep: Vec<u64>,
}

impl Gateway {
    /// Leases the first messages that can be delivered, or none once the wait is over. Cancelling
    /// it costs no message an attempt.
    pub(crate) async fn take(&self, take: Take<'_>) -> Result<Vec<Delivery>, Fault> {
        let Take { queue, count, lease_ms, wait } = take;
        let (most, longest) = limits::TAKE;
        wire::check_range("the number of messages", Some(count), 1, most.into())
            .and(wire::check_range(
                "the wait in ms",
                Some(clock::millis(wait)),
                0,
                clock::millis(longest),
            ))
            .map_err(Fault::invalid)?;
        // Asking again as the same consumer returns the leases that were lost with a leader.
        let (consumer, until) = (fastrand::u64(1..), Instant::now() + wait);
        let attempt = || async move {
            Operation::consuming(queue).check(&self.caller)?;
            let line = self.node.lines.to_leader(&self.node, queue).await?;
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
            let mut taker = Taker {
                node: self.node.clone(),
                line: None,
                queue: queue.into(),
                consumer,
                keep: Vec::new(),
            };
            let taken = tokio::select! {
                biased;
                fault = self.loss_of_grant(queue) => return Err(fault),
                () = self.node.stopping.cancelled() => return Err(node::stopping()),
                taken = receive(taker.line.insert(line), consume, until) => taken,
            };
            let deliveries = taken.map_err(|fault| {
                // A late cancel would end the consumer that is about to ask again.
                taker.line.take_if(|_| fault.code == Code::UNAVAILABLE);
                Fault::refused(fault.code, fault.message)
            })?;
            taker.keep = deliveries.iter().map(|delivery| delivery.token).collect();
            Ok(deliveries)
        };
        self.patiently_until(until, attempt).await
    }

    async fn loss_of_grant(&self, queue: &str) -> Fault {
        let mut caller = self.caller.clone();
        loop {
            caller.changed().await;
            if let Err(fault) = Operation::consuming(queue).check(&caller) {
                return fault;
            }
        }
    }
}

async fn receive(
    line: &mut Line,
    consume: Consume,
    until: Instant,
) -> Result<Vec<Delivery>, Fault> {
    let asked = line.send(&Request::Consume(consume)).await?;
    let (mut taken, mut bytes, mut is_live) = (Vec::new(), 0, false);
    // What can be delivered at once comes before the answer, so no wait is too short for that.
    while !is_live || taken.is_empty() {
        let frame = tokio::select! {
            biased;
            frame = line.next() => frame?,
            () = sleep_until(until), if is_live => break,
        };
        match frame {
            (_, Response::Fault(fault) | Response::Ended { fault, .. }) => return Err(fault),
            (_, Response::Deliver { deliveries, .. }) => {
                bytes += deliveries.iter().map(|one| one.payload.len()).sum::<usize>();
                taken.extend(deliveries);
                is_live |= bytes > wire::FRAME_BYTES;
            }
            (id, _) => is_live |= id == asked,
        }
    }
    Ok(taken)
}

impl Drop for Taker {
    fn drop(&mut self) {
        let Some(mut line) = self.line.take() else { return };
        let (queue, keep) = (std::mem::take(&mut self.queue), std::mem::take(&mut self.keep));
        let cancel = Request::Cancel { queue, consumer: self.consumer, keep };
        let node = self.node.clone();
        self.node.lines.spawn(async move {
            if let Ok(id) = line.send(&cancel).await
                && let Ok(Response::Done) = line.answer(id).await
            {
                node.lines.put_back(line);
            }
        });
    }
}
