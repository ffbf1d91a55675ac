//! Readers that resume where they were, on any node.

use std::{sync::Arc, time::Duration};

use felix_fila_wire::{
    fila::{Code, Request, Response},
    name::Pattern,
    topic::{Page, Read, Seek},
};
use tokio::time::sleep;

use super::{TOPIC, Topic};
use crate::{
    clients::connection::Connection,
    cluster::PATIENCE,
    history::serial_of,
    topic_history::{Got, TopicHistory},
    trace::{self, Path, violation},
};

pub(super) struct Reader {
    streams: Option<&'static str>,
    /// Where it goes on: at a position, or at a sequence number.
    from: Seek,
    got: Vec<Got>,
}

impl Reader {
    pub(super) fn all() -> [Self; 4] {
        let start = Seek::Position(1);
        [
            (None, start),
            (Some("order.*"), start),
            (Some("user.7"), start),
            (Some("order.eu"), Seek::Seq(1)),
        ]
        .map(|(streams, from)| Self { streams, from, got: Vec::new() })
    }

    /// Reads until it has come to the topic's last record.
    pub(super) async fn read(mut self, topic: Arc<Topic>) -> Self {
        let mut connection = Connection::open(&topic.cluster).await;
        loop {
            topic.dawdle().await;
            let Some(page) = self.ask(&mut connection).await else {
                connection = Connection::open(&topic.cluster).await;
                continue;
            };
            let (next, is_last) = (page.next, page.next == page.end);
            self.take(&topic, page).await;
            if topic.last.borrow().is_some_and(|last| next >= last) {
                self.got.push(Got::Position(next));
                return self;
            }
            if is_last {
                sleep(Duration::from_millis(fastrand::u64(..1500))).await;
            }
        }
    }

    pub(super) fn check(&self, history: &TopicHistory) -> Result<(), String> {
        let pattern = self.streams.map(Pattern::parse).transpose().ok().flatten();
        let checked = history.check_reader(pattern.as_ref(), &self.got);
        checked.map_err(|why| format!("the reader of {}: {why}", self.name()))
    }

    fn name(&self) -> &str {
        self.streams.unwrap_or("every stream")
    }

    async fn ask(&self, connection: &mut Connection) -> Option<Page> {
        let read = Read {
            topic: TOPIC.into(),
            stream: self.streams.map(Into::into),
            from: self.from,
            max_records: fastrand::u32(1..40),
            max_bytes: fastrand::u32(1..4000),
            wait_ms: 3000,
            ..Read::default()
        };
        connection.send(1, Request::Read(read.into())).await?;
        loop {
            match connection.next(PATIENCE).await?.1 {
                Response::Page(page) => return Some(page),
                Response::Error(fault) => {
                    trace::note(format_args!("a read of {} failed: {fault}", self.name()));
                    if fault.code != Code::UNAVAILABLE {
                        violation(format!("a read from {:?} was refused: {fault}", self.from));
                    }
                    return None;
                }
                _ => {}
            }
        }
    }

    async fn take(&mut self, topic: &Topic, page: Page) {
        let Page { next, next_seq, gap, runs, .. } = page;
        let (name, from) = (self.name(), self.from);
        trace::note(format_args!("{name} is read from {from:?} up to {next}, after {gap:?}"));
        if let Some(gap) = gap {
            Path::GapRead.count();
            let counts_own = self.streams.is_none() || matches!(from, Seek::Seq(_));
            let first = topic.inspect(|_| true).await.first_position;
            self.got.push(Got::Gap { missed: gap.missed.filter(|_| counts_own), first });
        }
        for mut run in runs {
            let payloads = std::iter::from_fn(|| run.records.pop());
            for (behind, (_, payload)) in (0..).zip(payloads) {
                let (position, seq) = (run.position + behind, run.seq + behind);
                topic.history.lock().place(serial_of(&payload), &run.stream, position, seq);
                self.got.push(Got::Position(position));
            }
        }
        self.from = match from {
            Seek::Seq(seq) => Seek::Seq(next_seq.unwrap_or(seq)),
            _ => Seek::Position(next),
        };
    }
}
