//! Workers that ack most messages, and nack or drop some.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use felix_fila_wire::fila::{
    Action, Consume, Delivery, LeaseKind, Request, Response, Settled, Settlement,
};
use fila_broker::Take;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use crate::{
    cluster::{Cluster, PATIENCE},
    history::Promises,
    trace::{self, Path},
};

const LEASE_MS: u64 = 4000;
/// The ids of its requests.
const CONSUME: u64 = 1;
const SETTLE: u64 = 2;

#[derive(Clone)]
pub(crate) struct Worker {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) queue: &'static str,
    pub(crate) promises: Promises,
    /// Until then it fails some jobs.
    pub(crate) unreliable_until: Instant,
}

/// A consumer's deliveries that it has not settled.
#[derive(Default)]
struct Held {
    waiting: VecDeque<Delivery>,
    /// The one whose settlement has been sent, and is sent again until it is answered.
    settling: Option<(Delivery, Action)>,
}

impl Worker {
    /// Works as the SDK does: as one consumer, which resumes on another connection. Never returns.
    pub(crate) async fn consume(self) {
        let (consumer, mut held) = (fastrand::u64(1..), Held::default());
        loop {
            let mut connection = Connection::open(&self.cluster).await;
            self.consume_on(&mut connection, consumer, &mut held).await;
        }
    }

    /// Works as an HTTP client does: each call by itself, on any node. Never returns.
    pub(crate) async fn poll(self) {
        loop {
            let (node, wait) = (self.cluster.connect().await, Duration::from_secs(3));
            let kind = LeaseKind::Detached;
            let take = Take { queue: self.queue, count: 4, lease_ms: Some(LEASE_MS), wait, kind };
            let (client, held_until) = (
                node.operations.client(node.caller.clone()),
                Instant::now() + Duration::from_millis(LEASE_MS - 1),
            );
            let Some(Ok(fila_broker::Taken { deliveries, .. })) =
                node.within(PATIENCE, client.take(take)).await
            else {
                continue;
            };
            let history = &self.cluster.shared.history;
            for one in &deliveries {
                history.delivered(one, &[], self.promises, Some(held_until));
            }
            for delivery in deliveries {
                // It lets a lease run out by saying nothing.
                match self.work(&delivery).await {
                    Action::Abandon => {}
                    action => self.settle(&delivery, action).await,
                }
            }
        }
    }

    /// Works as an SQS client does: it repeats a receive that failed, and uses handles late. Those
    /// may end its own leases, so only the other workers' are checked to last. Never returns.
    pub(crate) async fn receive(self) {
        let (mut kind, mut old_handles) = (LeaseKind::Receive(fastrand::u64(1..)), Vec::new());
        loop {
            let (node, wait) = (self.cluster.connect().await, Duration::from_secs(3));
            let take = Take { queue: self.queue, count: 4, lease_ms: Some(LEASE_MS), wait, kind };
            let client = node.operations.client(node.caller.clone());
            let Some(Ok(fila_broker::Taken { deliveries, .. })) =
                node.within(PATIENCE, client.take(take)).await
            else {
                continue;
            };
            kind = LeaseKind::Receive(fastrand::u64(1..));
            for (at, one) in deliveries.iter().enumerate() {
                self.cluster.shared.history.delivered(one, &deliveries[..at], self.promises, None);
            }
            for old in old_handles.drain(..) {
                Path::LateHandle.count();
                self.settle(&old, Action::Hide(fastrand::u64(..2) * 500)).await;
            }
            for delivery in deliveries {
                match self.work(&delivery).await {
                    Action::Ack => self.settle(&delivery, Action::Ack).await,
                    Action::Abandon => old_handles.push(delivery),
                    _ => self.settle(old_handles.push_mut(delivery), Action::Hide(0)).await,
                }
            }
        }
    }

    async fn settle(&self, delivery: &Delivery, action: Action) {
        loop {
            let node = self.cluster.connect().await;
            let client = node.operations.client(node.caller.clone());
            let settle = client.settle(self.queue, settlement(delivery, &action));
            if let Some(Ok(results)) = node.within(PATIENCE, settle).await {
                return self.settled(delivery, &action, &results);
            }
        }
    }

    /// Ends when the connection or the consumer does.
    async fn consume_on(
        &self,
        connection: &mut Connection,
        consumer: u64,
        held: &mut Held,
    ) -> Option<()> {
        let deliveries = held.waiting.iter().chain(held.settling.iter().map(|(one, _)| one));
        let consume = Consume {
            queue: self.queue.into(),
            consumer,
            prefetch: 4,
            limit: None,
            lease_ms: Some(LEASE_MS),
            kind: LeaseKind::Attached,
            held: deliveries.map(|delivery| delivery.token).collect(),
            throttles: Vec::new(),
        };
        let resumes = !consume.held.is_empty();
        connection.send(CONSUME, Request::Consume(consume)).await?;
        let mut is_sent = false;
        loop {
            if held.settling.is_none()
                && let Some(delivery) = held.waiting.pop_front()
            {
                let action = self.work(&delivery).await;
                held.settling = Some((delivery, action));
            }
            if let Some((delivery, action)) = held.settling.as_ref().filter(|_| !is_sent) {
                let (queue, settlements) = (self.queue.into(), settlement(delivery, action));
                connection.send(SETTLE, Request::Settle { queue, settlements }).await?;
                is_sent = true;
            }
            // While it has nothing to settle it only waits, so a consumer that is forgotten shows.
            match connection
                .next(if is_sent { PATIENCE } else { Duration::from_secs(3600) })
                .await?
                .1
            {
                Response::Consuming { .. } if resumes => Path::ConsumerResumed.count(),
                Response::Deliver { deliveries, .. } => {
                    let history = &self.cluster.shared.history;
                    deliveries
                        .iter()
                        .for_each(|one| history.delivered(one, &[], self.promises, None));
                    held.waiting.extend(deliveries);
                }
                Response::Settled(results) => {
                    let (delivery, action) = held.settling.take()?;
                    self.settled(&delivery, &action, &results);
                    is_sent = false;
                }
                Response::Error(fault) | Response::Ended { fault, .. } => {
                    trace::note(format_args!("a consumer of {} ended: {fault}", self.queue));
                    return None;
                }
                _ => {}
            }
        }
    }

    /// Does a job, and decides how it went.
    async fn work(&self, delivery: &Delivery) -> Action {
        sleep(Duration::from_millis(fastrand::u64(..100))).await;
        let action = match fastrand::u8(..40) {
            _ if Instant::now() > self.unreliable_until => Action::Ack,
            0 => return Action::Abandon,
            1..6 => Action::Nack { delay_ms: Some(fastrand::u64(..300)), error: Some("no".into()) },
            _ => Action::Ack,
        };
        self.cluster.shared.history.settling(delivery, action == Action::Ack);
        action
    }

    fn settled(&self, delivery: &Delivery, action: &Action, results: &[Settled]) {
        if *action == Action::Ack && results == [Settled::Done] {
            self.cluster.shared.history.acked(delivery.id, self.promises);
        }
    }
}

fn settlement(delivery: &Delivery, action: &Action) -> Vec<Settlement> {
    vec![Settlement { id: delivery.id, token: delivery.token, action: action.clone() }]
}
