//! Moving messages from one Raft group to another, which the leader of the first does.
//!
//! No log spans both, so a move is a lease, a copy and a delete. The copy has an idempotency key,
//! so a move that is cut short and made again leaves one copy, within the target's dedup window.

mod dead_letters;
mod task;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use felix_fila_wire::{
    fila::{
        Action, Cause, Delivery, Enqueue, LeaseKind, MessageId, NewMessage, Settlement, WireError,
        limits,
    },
    headers::Headers,
};
use fila_core::Side;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{
    budgets::NODES,
    queue::Queue,
    registry::Definition,
    routing::Taken,
    routing::{Pool, Take},
};

/// The most messages that are on their way at a time.
const BATCH: u32 = 256;
/// How long a move that was cut short holds its messages.
const LEASE_MS: u64 = 10_000;
/// The wait for a message, and after a failure.
const PAUSE: Duration = Duration::from_secs(1);
const ORIGIN: &str = "fila:origin";

/// A reason for a queue's leader to move messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MoveJob {
    /// Its dead letters belong in another queue.
    DeadLetters,
    /// One side has a move task.
    Task(Side),
}

/// Where a dead letter came from, as the JSON of one of its headers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Origin {
    pub queue: String,
    pub id: MessageId,
    pub enqueued_at: u64,
    pub cause: Cause,
}

impl Origin {
    pub fn of(headers: &Headers) -> Option<Self> {
        serde_json::from_str(headers.get(ORIGIN)?).ok()
    }
}

impl MoveJob {
    pub(crate) const ALL: [Self; 3] =
        [Self::DeadLetters, Self::Task(Side::Main), Self::Task(Side::Dead)];

    pub(crate) fn is_due(self, queue: &Queue, definition: &Definition) -> bool {
        match self {
            Self::DeadLetters => dead_letters::target(queue, definition).is_some(),
            Self::Task(side) => definition.controls(side).active_move().is_some(),
        }
    }

    /// Works until the job is no longer due, whatever fails meanwhile. Cancel-safe.
    pub(crate) async fn perform(self, pool: Arc<Pool>, queue: Arc<Queue>) {
        let side = if let Self::Task(side) = self { side } else { Side::Dead };
        let (source, is_redrive) = (queue.name_of(side), self != Self::DeadLetters);
        let mover = Mover { source, pool, queue, side, is_redrive };
        let mut last_fault = None;
        loop {
            let done = match self {
                Self::DeadLetters => mover.pass_on_dead_letters().await,
                Self::Task(_) => mover.run_task().await,
            };
            let Err(fault) = done else { return };
            if last_fault.as_ref() != Some(&fault)
                && !mover.pool.routing.storage.shutdown.is_cancelled()
            {
                tracing::warn!(queue = mover.source, %fault, "cannot move messages on for now");
            }
            last_fault = Some(fault);
            sleep(PAUSE).await;
        }
    }
}

struct Mover {
    pool: Arc<Pool>,
    queue: Arc<Queue>,
    side: Side,
    /// The name of that side.
    source: String,
    /// Its copies pass their queues' caps.
    is_redrive: bool,
}

/// Where a message goes, and what it is to say of where it came from.
type Route = (String, Option<Origin>);

impl Mover {
    async fn take(&self, count: u32) -> Result<Taken, WireError> {
        while self.is_backing_up() {
            sleep(PAUSE / 10).await;
        }
        let (queue, lease_ms, kind) = (&self.source, Some(LEASE_MS), LeaseKind::Detached);
        self.pool.take(Take { queue, count, lease_ms, wait: PAUSE, kind }, NODES).await
    }

    fn is_backing_up(&self) -> bool {
        self.pool.routing.definitions.meta.read(|registry| !registry.backups().is_empty())
    }

    /// Keeps the leases of messages that have been copied, until no backup can lack the copies.
    async fn wait_for_backups(&self, deliveries: &[Delivery]) -> Result<(), WireError> {
        self.pool.routing.definitions.meta.sync().await?;
        while self.is_backing_up() {
            let extend = |&Delivery { id, token, .. }| Settlement {
                id,
                token,
                action: Action::Extend(LEASE_MS),
            };
            self.pool.settle(&self.source, deliveries.iter().map(extend).collect()).await?;
            sleep(PAUSE).await;
        }
        Ok(())
    }

    /// Copies each message along its route, deletes those that arrived, and does `otherwise` with
    /// the rest. Gives how many arrived, and why one did not.
    async fn carry(
        &self,
        deliveries: &[Delivery],
        route: impl Fn(&Delivery) -> Result<Route, WireError>,
        otherwise: Action,
    ) -> Result<(u64, Option<WireError>), WireError> {
        let (mut arrived, mut refusal) = (vec![false; deliveries.len()], None);
        let mut copies = BTreeMap::<String, Vec<(usize, NewMessage)>>::new();
        for (place, delivery) in deliveries.iter().enumerate() {
            match route(delivery) {
                Ok((to, origin)) => {
                    copies.entry(to).or_default().push((place, copy(delivery, origin)))
                }
                Err(fault) => refusal = Some(fault),
            }
        }
        let budget = self.pool.routing.definitions.settings.max_inflight;
        for (to, mut copies) in copies {
            while !copies.is_empty() {
                let mut bytes = 0;
                let fitting = copies.iter().take_while(|(_, copy)| {
                    bytes += copy.size_bound();
                    bytes < limits::FRAME_BYTES.min(budget) / 2
                });
                let fitting = fitting.count().max(1);
                let (places, messages): (Vec<_>, _) = copies.drain(..fitting).unzip();
                let redriven = self.is_redrive && self.pool.routing.definitions.meta.level() >= 2;
                let enqueue =
                    Enqueue { queue: to.clone(), redriven, messages, ..Enqueue::default() };
                let results = self.pool.enqueue(enqueue).await;
                for (place, result) in
                    places.into_iter().zip(results.unwrap_or_else(|fault| vec![Err(fault)]))
                {
                    arrived[place] = result.map_err(|fault| refusal = Some(fault)).is_ok();
                }
            }
        }
        if arrived.contains(&true) {
            self.wait_for_backups(deliveries).await?;
        }
        let settlement = |(&Delivery { id, token, .. }, arrived): (&Delivery, &bool)| Settlement {
            id,
            token,
            action: if *arrived { Action::Discard } else { otherwise.clone() },
        };
        let settlements: Vec<_> = deliveries.iter().zip(&arrived).map(settlement).collect();
        if !settlements.is_empty() {
            self.pool.settle(&self.source, settlements).await?;
        }
        Ok((arrived.iter().filter(|arrived| **arrived).count() as u64, refusal))
    }
}

fn copy(delivery: &Delivery, origin: Option<Origin>) -> NewMessage {
    let origin = origin.and_then(|origin| serde_json::to_string(&origin).ok());
    let kept = delivery.headers.iter().filter(|(name, _)| *name != ORIGIN);
    let headers =
        Headers::large_from_pairs(kept.chain(origin.as_deref().map(|json| (ORIGIN, json))));
    // A message that is redriven keeps its id, and may die again. Unlike its enqueue's time, that of
    // its death stays when a wrong clock is corrected.
    let at = delivery.cause.as_ref().map_or(delivery.enqueued_at, |cause| cause.at);
    NewMessage {
        fairness_key: delivery.fairness_key.clone(),
        // Producers' own keys are in the same namespace, so this has what none would choose.
        idempotency_key: Some(format!("fila:moved {} {at}", delivery.id)),
        // Headers that are at their limit go on without the origin.
        headers: headers.unwrap_or_else(|_| delivery.headers.clone()),
        payload: delivery.payload.clone(),
        ..NewMessage::default()
    }
}

#[cfg(test)]
mod tests {
    use felix_fila_wire::fila::Reason;

    use super::*;

    fn key_of_dead_letter(enqueued_at: u64, died_at: u64) -> Option<String> {
        let delivery = Delivery {
            id: MessageId { queue: 1, seq: 1 },
            token: 1,
            lease_ms: LEASE_MS,
            attempt: 1,
            enqueued_at,
            delivered_at: died_at,
            first_leased_at: died_at,
            fairness_key: None,
            cause: Some(Cause { reason: Reason::Nack, attempts: 1, at: died_at, error: None }),
            headers: Headers::default(),
            payload: "x".into(),
        };
        copy(&delivery, None).idempotency_key
    }

    #[test]
    fn a_death_has_one_key_although_the_queues_time_is_moved_back() {
        assert_eq!(key_of_dead_letter(9000, 9500), key_of_dead_letter(100, 9500));
        assert_ne!(key_of_dead_letter(100, 200), key_of_dead_letter(100, 300));
    }
}
