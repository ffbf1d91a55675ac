//! A producer that numbers its requests, and sends each again until it is answered.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use felix_fila_wire::fila::{Code, Enqueue, NewMessage, Request, Response, Sequence};
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use crate::{
    cluster::{Cluster, PATIENCE},
    history::{MARK, Serial},
    trace::{self, Path},
};

/// It pauses while this many of its messages are not done, so that a drain has a bound.
const BACKLOG: usize = 40;

struct Producer {
    cluster: Arc<Cluster>,
    queue: &'static str,
    id: u64,
    /// The requests that have not been answered, by number.
    unanswered: BTreeMap<u64, Vec<(Serial, NewMessage)>>,
}

/// Enqueues until `end`, with pauses of up to `pause_ms`, and returns once every request is answered.
pub(crate) async fn produce(
    cluster: Arc<Cluster>,
    queue: &'static str,
    end: Instant,
    pause_ms: u64,
) {
    let id = fastrand::u64(1..);
    let mut producer = Producer { cluster, queue, id, unanswered: BTreeMap::new() };
    let (mut connection, mut numbers) = (Connection::open(&producer.cluster).await, 1..);
    while Instant::now() < end {
        sleep(Duration::from_millis(fastrand::u64(20..pause_ms))).await;
        if producer.cluster.shared.history.backlog(id) >= BACKLOG {
            continue;
        }
        for number in numbers.by_ref().take(fastrand::usize(1..=2)) {
            let messages = (0..fastrand::u8(1..=3)).map(|_| producer.message()).collect();
            producer.unanswered.insert(number, messages);
        }
        while producer.send_unanswered(&mut connection).await.is_none() {
            Path::Resend.count();
            connection = Connection::open(&producer.cluster).await;
        }
    }
}

impl Producer {
    fn message(&self) -> (Serial, NewMessage) {
        let serial = self.cluster.shared.history.produce(self.id);
        let mut payload = [&serial.to_le_bytes()[..], MARK].concat();
        payload.resize(fastrand::usize(payload.len()..600), b'x');
        let fairness_key = Some(self.id.to_string());
        (serial, NewMessage { payload: payload.into(), fairness_key, ..NewMessage::default() })
    }

    /// Sends them one behind the other, and takes their answers.
    async fn send_unanswered(&mut self, connection: &mut Connection) -> Option<()> {
        let oldest = *self.unanswered.keys().next()?;
        for (&number, messages) in &self.unanswered {
            let enqueue = Enqueue {
                queue: self.queue.into(),
                sequence: Some(Sequence { producer: self.id, number, oldest }),
                redriven: false,
                messages: messages.iter().map(|(_, message)| message.clone()).collect(),
                owner: None,
            };
            connection.send(number, Request::Enqueue(enqueue)).await?;
        }
        while !self.unanswered.is_empty() {
            match connection.next(PATIENCE).await? {
                (number, Response::Enqueued(results)) => {
                    for ((serial, _), result) in
                        self.unanswered.remove(&number)?.iter().zip(results)
                    {
                        match &result {
                            Err(fault) if fault.code == Code::DISK_FULL => {
                                Path::RefusalForSpace.count()
                            }
                            Err(fault) => {
                                trace::violation(format!("a message was refused: {fault}"))
                            }
                            Ok(_) => {}
                        }
                        self.cluster.shared.history.answered(*serial, result.ok().map(|it| it.id));
                    }
                }
                (_, Response::Error(fault)) => {
                    trace::note(format_args!("an enqueue to {} failed: {fault}", self.queue));
                    return None;
                }
                _ => {}
            }
        }
        Some(())
    }
}
