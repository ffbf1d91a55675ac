//! Consumers that mostly ack, and now and then do all else that a consumer can.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use felix_fila::fila::{Delivery, Lease, LeaseToken, SettleError};
use tokio::time::sleep;

use super::{Shared, payload};
use crate::history::{self, Action, Event, Id, Outcome, millis};
use crate::queues::{LEASE, REDRIVEN};

/// The delay of a nack that must do nothing. If it does, the queue never drains.
const FOR_GOOD: Duration = Duration::from_secs(24 * 3600);

/// Consumes `queue`, or its `dead` letters.
pub(super) async fn run(
    shared: Arc<Shared>,
    client: usize,
    queue: &'static str,
    dead: bool,
    mut rng: Rng,
) {
    let name = if dead { format!("{queue}.dlq") } else { queue.into() };
    let mut consume = async || {
        let mut consumer = shared.clients[client].consume(&name).prefetch(100).await?;
        while let Some(delivery) = consumer.next().await.transpose()? {
            let seen = history::Delivery {
                queue: queue.into(),
                id: id(&delivery.token()),
                number: payload::number(delivery.payload()),
                key: delivery.fairness_key().unwrap_or_default().into(),
                token: secret(&delivery.token()),
                released_at: millis(delivery.delivered_at()),
                buried_at: delivery.cause().filter(|_| dead).map(|cause| millis(cause.at)),
            };
            // One message in fifty mostly fails, and so is likely to be dead-lettered.
            let is_poison = !dead && seen.number.is_some_and(|number| number % 50 == 0);
            shared.recorder.note(Event::Deliver(seen));
            shared.consumers.calls.spawn(handle(
                shared.clone(),
                client,
                delivery,
                is_poison,
                rng.fork(),
            ));
        }
        anyhow::Ok(())
    };
    while let Some(Err(error)) = shared.consumers.stop.run_until_cancelled(consume()).await {
        shared.failed("consume", error);
        sleep(Duration::from_millis(100)).await;
    }
}

async fn handle(
    shared: Arc<Shared>,
    client: usize,
    delivery: Delivery,
    is_poison: bool,
    mut rng: Rng,
) {
    let (token, lease) = (delivery.token(), delivery.into_parts().1);
    let older = {
        let mut leases = shared.leases.lock();
        let newest = leases.entry(id(&token)).or_insert_with(|| token.clone());
        (secret(newest) < secret(&token)).then(|| std::mem::replace(newest, token.clone()))
    };
    if let Some(older) = older {
        let action = [Action::Ack, Action::Nack, Action::Extend, Action::Release][rng.usize(..4)];
        settle(&shared, shared.clients[client].settle(&older), action, Some(FOR_GOOD)).await;
    }
    let action = match rng.u16(..1000) {
        ..750 if is_poison => Action::Nack,
        ..20 => Action::Nack,
        20..30 => Action::Release,
        30..40 => {
            settle(&shared, shared.clients[client].settle(&token), Action::Extend, None).await;
            Action::Ack
        }
        // This ack races with the end of its lease.
        40..43 => {
            sleep(LEASE.mul_f32(0.9 + rng.f32() / 5.0)).await;
            Action::Ack
        }
        _ => Action::Ack,
    };
    if settle(&shared, lease, action, None).await && action == Action::Ack {
        shared.leases.lock().remove(&id(&token));
    }
}

/// Says whether it was confirmed.
async fn settle(shared: &Shared, lease: Lease, action: Action, delay: Option<Duration>) -> bool {
    let (token, start) = (lease.token(), shared.recorder.now());
    let result = match (action, delay) {
        (Action::Ack, _) => lease.ack().await,
        (Action::Nack, None) => lease.nack().await,
        (Action::Nack, Some(delay)) => lease.nack().delay(delay).await,
        (Action::Extend, _) => lease.extend(LEASE).await,
        (Action::Release, _) => lease.release().await,
    };
    let outcome = match &result {
        Ok(()) => Outcome::Done,
        Err(SettleError::LeaseLost) => Outcome::LeaseLost,
        Err(SettleError::OutcomeUnknown(why)) => Outcome::Unknown(why.clone()),
        Err(error) => Outcome::Refused(error.to_string()),
    };
    shared
        .recorder
        .call(start, Event::Settle { id: id(&token), token: secret(&token), action, outcome });
    result.is_ok()
}

pub(super) async fn redrive(shared: Arc<Shared>) {
    while shared.consumers.rests(Duration::from_secs(1)).await {
        if let Err(error) = shared.clients[0].admin().redrive(format!("{REDRIVEN}.dlq")).await {
            shared.failed("redrive", error);
        }
    }
}

fn id(token: &LeaseToken) -> Id {
    (token.id().queue, token.id().seq)
}

/// The number at the end of a token's text.
fn secret(token: &LeaseToken) -> u64 {
    let text = token.to_string();
    let number = text.rsplit('/').next().and_then(|hex| u64::from_str_radix(hex, 16).ok());
    number.expect("a token ends in a hexadecimal number")
}
