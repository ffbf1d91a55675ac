//! Publishing to the topic at a steady pace, whether or not confirmations come.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use felix_fila::felix;
use felix_fila::fila::{self, NewRecord};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::STREAMS;
use crate::history::{Event, Outcome, Route, TopicEvent};
use crate::queues::TOPIC;
use crate::workload::{Shared, payload};

/// The records of each route in a tenth of a second.
const BURST: u64 = 3;

/// For each record of a call, its sequence number or else what the call's failure says.
type Confirmations = BoxFuture<'static, Vec<Result<u64, Outcome>>>;

struct Batch {
    stream: &'static str,
    numbers: Range<u64>,
    /// The idempotency key of its only record.
    once: Option<String>,
}

pub(super) fn start(shared: &Arc<Shared>, rng: Rng) {
    shared.producers.calls.spawn(run(shared.clone(), rng));
}

async fn run(shared: Arc<Shared>, mut rng: Rng) {
    let routes = [Route::Fila].into_iter().chain(shared.felix.first().map(|_| Route::Felix));
    let routes: Vec<_> = routes.collect();
    let mut ticks = tokio::time::interval(Duration::from_millis(100));
    while shared.producers.stop.run_until_cancelled(ticks.tick()).await.is_some() {
        let repeats = rng.u8(..10) == 0;
        let mut batch = |count| {
            let first = shared.numbers.fetch_add(count, Relaxed) + 1;
            let stream = STREAMS[rng.usize(..STREAMS.len())];
            Batch { stream, numbers: first..first + count, once: None }
        };
        for &via in &routes {
            send(&shared, via, &batch(BURST)).await;
        }
        if repeats {
            let mut batch = batch(1);
            batch.once = Some(batch.numbers.start.to_string());
            for &via in routes.iter().cycle().take(2) {
                send(&shared, via, &batch).await;
            }
        }
    }
}

/// Returns once the batch is behind those that were sent before.
async fn send(shared: &Shared, via: Route, batch: &Batch) {
    let (recorder, start) = (shared.recorder.clone(), shared.recorder.now());
    let confirmations = match via {
        Route::Felix => through_felix(&shared.felix[0], batch).await,
        Route::Fila => through_fila(&shared.clients[2], batch),
    };
    let (stream, numbers) = (batch.stream, batch.numbers.clone());
    shared.producers.calls.spawn(async move {
        for (number, result) in numbers.zip(confirmations.await) {
            let (seq, outcome) = (result.clone().ok(), result.err().unwrap_or(Outcome::Done));
            let publish = TopicEvent::Publish { via, stream: stream.into(), number, seq, outcome };
            recorder.call(start, Event::Topic(publish));
        }
    });
}

async fn through_felix(client: &felix::Client, batch: &Batch) -> Confirmations {
    let mut publish = client.publish_batch(batch.stream, batch.numbers.clone().map(payload::of));
    if let Some(key) = &batch.once {
        publish = publish.header("Felix-Idempotency-Key", key);
    }
    let (sent, count) = (publish.at_least_once().send().await, batch.numbers.clone().count());
    let confirmations = async move {
        let first = match async { sent?.await }.await {
            // No record has the number 0, so the checker reports an ack that names no place.
            Ok(receipt) => Ok(receipt.position().map_or(0, |position| position.seq)),
            Err(felix::PublishError::OutcomeUnknown(why)) => Err(Outcome::Unknown(why)),
            Err(error) => Err(Outcome::Refused(error.to_string())),
        };
        (0..count as u64).map(|index| first.clone().map(|seq| seq + index)).collect()
    };
    confirmations.boxed()
}

fn through_fila(client: &fila::Client, Batch { stream, numbers, once }: &Batch) -> Confirmations {
    let record = |number| {
        let record = NewRecord::new(payload::of(number)).stream(*stream).key(*stream);
        once.iter().fold(record, NewRecord::idempotency_key)
    };
    let confirmation = |result: Result<fila::Published, _>| match result {
        Ok(published) => Ok(published.seq),
        Err(fila::PublishError::OutcomeUnknown(why)) => Err(Outcome::Unknown(why)),
        Err(error) => Err(Outcome::Refused(error.to_string())),
    };
    let results = client.topic(TOPIC).publish_batch(Vec::from_iter(numbers.clone().map(record)));
    results.map(move |results| results.into_iter().map(confirmation).collect()).boxed()
}
