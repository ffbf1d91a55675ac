//! What the tests of topics share: numbered records, and a look at what is kept.

use std::ops::Range;

use felix_fila::fila::{BindingReport, Client, Read, Received, TopicReport, TopicSettings};
use felix_fila_harness::{Broker, BrokerBuilder};

use crate::sdk_support::{eventually, patiently};
use crate::storage_support::{self, number, payload};

pub(crate) const TOPIC: &str = "orders";

/// A broker with [`TOPIC`] and the usual queue, which is not bound.
pub(crate) async fn start(broker: BrokerBuilder, settings: TopicSettings) -> (Broker, Client) {
    let (broker, client) = storage_support::start(broker).await;
    client.admin().create_topic(TOPIC, settings).await.unwrap();
    (broker, client)
}

/// Publishes ten at a time, record `n` to the stream `orders.{n % 3}` with the key `k{n % 2}`.
pub(crate) async fn publish(client: &Client, numbers: Range<u64>) {
    let topic = client.topic(TOPIC);
    for first in numbers.clone().step_by(10) {
        let send = |n| {
            let record = topic.publish(payload(n)).stream(format!("orders.{}", n % 3));
            record.key(format!("k{}", n % 2)).send()
        };
        for record in Vec::from_iter((first..numbers.end.min(first + 10)).map(send)) {
            record.await.unwrap();
        }
    }
}

/// What a read finds as runs of numbers, such as `(3) 3-9 12`, with `(?)` for a gap of unknown size.
pub(crate) async fn stored(read: Read) -> String {
    let (mut reader, mut runs) = (read.await.unwrap(), Vec::<Result<Range<u64>, String>>::new());
    while let Some(received) = patiently(reader.next_stored()).await.unwrap() {
        match (received, runs.last_mut()) {
            (Received::Gap(gap), _) => {
                runs.push(Err(gap.missed().map_or("(?)".into(), |count| format!("({count})"))))
            }
            (Received::Record(it), Some(Ok(run))) if run.end == number(it.payload()) => {
                run.end += 1
            }
            (Received::Record(it), _) => {
                runs.push(Ok(number(it.payload())..number(it.payload()) + 1))
            }
        }
    }
    let spell = |run: Result<Range<u64>, String>| match run {
        Ok(Range { start, end }) if end == start + 1 => start.to_string(),
        Ok(Range { start, end }) => format!("{start}-{}", end - 1),
        Err(gap) => gap,
    };
    Vec::from_iter(runs.into_iter().map(spell)).join(" ")
}

pub(crate) async fn report_when(client: &Client, holds: fn(&TopicReport) -> bool) -> TopicReport {
    eventually(async || client.admin().inspect_topic(TOPIC).await.ok().filter(holds)).await
}

/// Waits until no binding lags, and gives them all.
pub(crate) async fn caught_up(client: &Client) -> Vec<BindingReport> {
    report_when(client, |topic| topic.bindings.iter().all(|it| it.lag == 0)).await.bindings
}

/// The numbers of a queue's messages, in the order of their ids.
pub(crate) async fn messages(client: &Client, queue: &str) -> Vec<u64> {
    let mut messages = client.admin().peek(queue).count(1_000_000).await.unwrap();
    messages.sort_by_key(|message| message.id.seq);
    messages.iter().map(|message| number(&message.payload)).collect()
}
