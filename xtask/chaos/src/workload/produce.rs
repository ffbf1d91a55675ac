//! Enqueuing at a steady pace, whether or not confirmations come.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use felix_fila::fila::{EnqueueError, NewMessage};

use super::{CLIENTS, Shared, payload};
use crate::history::{Event, Outcome};
use crate::queues::{MOVING, ORDERED, Queue};

pub(super) async fn run(shared: Arc<Shared>, queue: &'static Queue, pace: u64, mut rng: Rng) {
    let mut ticks = tokio::time::interval(Duration::from_millis(100));
    while shared.producers.stop.run_until_cancelled(ticks.tick()).await.is_some() {
        let client = rng.usize(..CLIENTS);
        let (mut batch, mut repeats) = (Vec::new(), Vec::new());
        for _ in 0..queue.burst * pace {
            let number = shared.numbers.fetch_add(1, Relaxed) + 1;
            // A key has one producer, so the order of its numbers is the order to keep.
            let key = format!("{client}-{}", rng.usize(..queue.keys));
            let mut message = NewMessage::new(payload::of(number)).fairness_key(key);
            match rng.u8(..50) {
                // A delay past the TTL would be refused.
                0 if queue.name != MOVING => {
                    message = message.delay(Duration::from_millis(rng.u64(..1000)))
                }
                1 if queue.name != ORDERED => {
                    message = message.idempotency_key(number.to_string());
                    repeats.push((number, message.clone()));
                }
                _ => {}
            }
            batch.push((number, message));
        }
        send(&shared, client, queue.name, batch);
        send(&shared, (client + 1) % CLIENTS, queue.name, repeats);
    }
}

fn send(shared: &Arc<Shared>, client: usize, queue: &'static str, batch: Vec<(u64, NewMessage)>) {
    if batch.is_empty() {
        return;
    }
    let (numbers, messages): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let (recorder, start) = (shared.recorder.clone(), shared.recorder.now());
    let results = shared.clients[client].enqueue_batch(queue, messages);
    shared.producers.calls.spawn(async move {
        for (number, result) in numbers.into_iter().zip(results.await) {
            let id = result.as_ref().ok().map(|done| (done.id.queue, done.id.seq));
            let outcome = match result {
                Ok(_) => Outcome::Done,
                Err(EnqueueError::OutcomeUnknown(why)) => Outcome::Unknown(why),
                Err(error) => Outcome::Refused(error.to_string()),
            };
            recorder.call(start, Event::Enqueue { queue: queue.into(), number, id, outcome });
        }
    });
}
