//! Publishers that send each request again until it is answered.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use felix_fila_wire::{
    fila::{Code, Request, Response},
    headers::Headers,
    records::Records,
    topic::{Append, Publish, Sequence},
};
use tokio::time::{Instant, sleep};

use super::{TOPIC, Topic};
use crate::{
    clients::connection::Connection,
    cluster::PATIENCE,
    history::Serial,
    trace::{self, Path, violation},
};

/// The first is the busiest, so that it gets marks. The last is the topic's own.
const STREAMS: [&str; 6] = ["order.eu", "order.eu", "order.eu", "order.us", "user.7", TOPIC];

/// What keeps a resend from doubling.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Guard {
    /// The request's number, as from Fila's SDK. Several requests are under way at once.
    Numbered,
    /// The append's idempotency key.
    Keyed,
    /// The append's number, as from a Felix client through any broker.
    Relayed,
}

impl Guard {
    pub(super) const ALL: [Self; 3] = [Self::Numbered, Self::Keyed, Self::Relayed];
}

struct Publisher {
    topic: Arc<Topic>,
    id: u64,
    guard: Guard,
    /// The requests that have not been answered, by number.
    unanswered: BTreeMap<u64, Vec<(Vec<Serial>, Append)>>,
}

/// Publishes until the topic's end, and returns once every request is answered.
pub(super) async fn publish(topic: Arc<Topic>, guard: Guard) {
    let mut connection = Connection::open(&topic.cluster).await;
    let (end, id, mut numbers) = (topic.end, fastrand::u64(1..), 1..);
    let mut publisher = Publisher { topic, id, guard, unanswered: BTreeMap::new() };
    let (most, pause_ms) = if guard == Guard::Numbered { (3, 1200) } else { (1, 2000) };
    while Instant::now() < end {
        sleep(Duration::from_millis(fastrand::u64(20..pause_ms))).await;
        for number in numbers.by_ref().take(fastrand::usize(1..=most)) {
            let appends =
                (0..fastrand::usize(1..=most)).map(|_| publisher.append(number)).collect();
            publisher.unanswered.insert(number, appends);
        }
        while publisher.send_unanswered(&mut connection).await.is_none() {
            Path::PublishResent.count();
            connection = Connection::open(&publisher.topic.cluster).await;
        }
    }
}

impl Publisher {
    fn append(&self, number: u64) -> (Vec<Serial>, Append) {
        let stream = STREAMS[fastrand::usize(..STREAMS.len())];
        let (key, none) = (format!("tenant-{}", fastrand::u8(..3)), Headers::default());
        let record = |_| {
            let len = fastrand::usize(8..120);
            let serial = self.topic.history.lock().publish(self.id, stream, &key, len);
            let mut payload = serial.to_le_bytes().to_vec();
            payload.resize(len, b'x');
            (serial, payload)
        };
        let (serials, payloads): (_, Vec<_>) = (0..fastrand::u8(1..=2)).map(record).unzip();
        let origin = Sequence { producer: self.id, number, oldest: number };
        let append = Append {
            stream: (stream != TOPIC).then(|| stream.into()),
            key: Some(key),
            idempotency_key: (self.guard == Guard::Keyed).then(|| number.to_string()),
            origin: (self.guard == Guard::Relayed).then_some(origin),
            is_denied: false,
            records: Records::encode(payloads.iter().map(|payload| (&none, &payload[..]))),
        };
        (serials, append)
    }

    /// Sends them one behind the other, and takes their answers.
    async fn send_unanswered(&mut self, connection: &mut Connection) -> Option<()> {
        let (oldest, is_numbered) =
            (*self.unanswered.keys().next()?, self.guard == Guard::Numbered);
        for (&number, appends) in &self.unanswered {
            let publish = Publish {
                topic: TOPIC.into(),
                sequence: is_numbered.then_some(Sequence { producer: self.id, number, oldest }),
                appends: appends.iter().map(|(_, append)| append.clone()).collect(),
            };
            connection.send(number, Request::Publish(publish)).await?;
        }
        while !self.unanswered.is_empty() {
            let (number, results) = match connection.next(PATIENCE).await? {
                (number, Response::Published(results)) => (number, results),
                (_, Response::Error(fault)) => {
                    trace::note(format_args!("a publish failed: {fault}"));
                    return None;
                }
                _ => continue,
            };
            for ((serials, _), result) in self.unanswered.get(&number)?.iter().zip(results) {
                let fault = match result {
                    Ok(first) => {
                        self.topic.history.lock().confirmed(serials, first);
                        first.duplicate.then(|| Path::PublishRecognised.count());
                        continue;
                    }
                    Err(fault) => fault,
                };
                trace::note(format_args!("records {serials:?} are refused: {fault}"));
                match fault.code {
                    Code::BACKLOG_FULL => Path::HeldForBinding.count(),
                    Code::DISK_FULL => Path::RefusalForSpace.count(),
                    _ => violation(format!("a record was refused: {fault}")),
                }
                // Only a number makes a refusal final: an earlier copy may yet be taken.
                if !is_numbered {
                    sleep(Duration::from_millis(500)).await;
                    return None;
                }
            }
            self.unanswered.remove(&number);
        }
        Some(())
    }
}
