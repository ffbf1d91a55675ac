//! Passing dead letters on to the queue that `dead_letter_queue` names. Until that takes them, they
//! stay in their own queue's dead-letter queue.

use felix_fila_wire::fila::{Action, Delivery, WireError};
use fila_core::Side;

use super::{BATCH, LEASE_MS, Mover, Origin};
use crate::routing::Taken;
use crate::{queue::Queue, registry::Definition};

/// Where dead letters must go, if there are any.
pub(super) fn target<'a>(queue: &Queue, definition: &'a Definition) -> Option<&'a String> {
    let target = definition.settings.dead_letter_queue.as_ref();
    target.filter(|_| queue.read(|ledger| !ledger.messages(Side::Dead).is_empty()))
}

impl Mover {
    pub(super) async fn pass_on_dead_letters(&self) -> Result<(), WireError> {
        while let Some(target) = target(&self.queue, &self.queue.config().definition).cloned() {
            self.pool.routing.catalog.locate(&target, false).await?;
            let Taken { deliveries, room: _room } = self.take(BATCH).await?;
            let route = |delivery: &Delivery| Ok((target.clone(), self.origin(delivery)));
            // One that the target refuses waits, so that it holds up no other.
            let later = Action::Nack { delay_ms: Some(LEASE_MS), error: None };
            self.carry(&deliveries, route, later).await?.1.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// A message that has died before keeps its first id, and counts all its attempts.
    fn origin(&self, delivery: &Delivery) -> Option<Origin> {
        let (queue, mut cause) = (self.queue.name.clone(), delivery.cause.clone()?);
        let Some(earlier) = Origin::of(&delivery.headers) else {
            return Some(Origin {
                queue,
                id: delivery.id,
                enqueued_at: delivery.enqueued_at,
                cause,
            });
        };
        cause.attempts = cause.attempts.saturating_add(earlier.cause.attempts);
        Some(Origin { queue, cause, ..earlier })
    }
}
