//! Publishing to a topic, reading it, and managing it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use felix_fila::Bytes;
use felix_fila::fila::{self, NewRecord, OnFull, Origin, Published, Received, TopicSettings};
use pyo3::prelude::*;

use crate::arguments::Pairs;
use crate::call::calls;
use crate::connection::Fila;
use crate::errors::Failure;
use crate::options::{options, with, with_headers};
use crate::source::{Source, Target};
use crate::values::{handles, instance, to_python};

options!(RecordOptions { stream: String, key: String, headers: Pairs, idempotency_key: String });
options!(ReadOptions { start: Origin, stream: String, last: u64, follow: bool });
options!(Settings { streams: Vec<String>, retention: Duration, max_bytes: u64, on_full: OnFull });

fn new_record((payload, options): (Bytes, RecordOptions)) -> NewRecord {
    with!(
        with_headers!(NewRecord::new(payload), options.headers),
        stream(options.stream),
        key(options.key),
        idempotency_key(options.idempotency_key),
    )
}

fn settings(given: Settings) -> TopicSettings {
    with!(
        TopicSettings::new(),
        streams(given.streams),
        retention(given.retention),
        max_bytes(given.max_bytes),
        on_full(given.on_full),
    )
}

calls! {
    impl Fila, |client| {
        fn publish(topic: String, options: Vec<(Bytes, RecordOptions)>) {
            client.topic(topic).publish_batch(options.into_iter().map(new_record)).await
        }
        fn read(topic: String, options: ReadOptions) {
            let ReadOptions { start, stream, last, follow } = options;
            let read = with!(client.topic(topic).read(), from(start), stream(stream), last(last));
            Reader::new(read.await?, follow.unwrap_or(true))?
        }
        fn create_topic(topic: String, options: Settings) {
            client.admin().create_topic(topic, settings(options)).await?
        }
        fn update_topic(topic: String, options: Settings) {
            client.admin().update_topic(topic, settings(options)).await?
        }
        fn delete_topic(topic: String) {
            client.admin().delete_topic(topic).await?
        }
        fn inspect_topic(topic: String) {
            client.admin().inspect_topic(topic).await?
        }
        fn list_topics() {
            client.admin().list_topics().await?
        }
        fn bind(topic: String, queue: String, stream: Option<String>, start: Option<Origin>) {
            with!(client.admin().bind(topic, queue), stream(stream), from(start)).await?
        }
        fn unbind(topic: String, queue: String) {
            client.admin().unbind(topic, queue).await?
        }
    }
}

#[pyclass(frozen, module = "felix_fila._native")]
pub(crate) struct Reader {
    source: Source<Reading>,
    position: Arc<AtomicU64>,
}

handles!(Reader);

struct Reading {
    reader: fila::Reader,
    /// Whether it waits for new records, instead of ending.
    follow: bool,
    /// A copy of the reader's, which can be asked while a read waits.
    position: Arc<AtomicU64>,
}

impl Reader {
    fn new(reader: fila::Reader, follow: bool) -> Result<Self, Failure> {
        let position = Arc::new(AtomicU64::new(reader.position()));
        Ok(Self {
            source: Source::new(Reading { reader, follow, position: position.clone() })?,
            position,
        })
    }

    fn target(&self) -> PyResult<Target<Reading>> {
        self.source.stream()
    }
}

#[pymethods]
impl Reader {
    fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }
}

calls! {
    impl Reader, |stream| {
        fn next() {
            stream.read(async |reading| reading.next().await).await.transpose()?
        }
        fn close() {
            drop(stream.close().await)
        }
    }
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Received>, fila::ReadError> {
        let received = match self.follow {
            true => Some(self.reader.next().await?),
            false => self.reader.next_stored().await?,
        };
        self.position.store(self.reader.position(), Relaxed);
        Ok(received)
    }
}

to_python! {
    Published => |published, py| instance!(py, messages::Published {
        position: published.position,
        seq: published.seq,
        duplicate: published.duplicate,
    });
    Received => |received, py| match received {
        Received::Record(record) => instance!(py, messages::Record {
            position: record.position(),
            stream: record.stream(),
            seq: record.seq(),
            time: record.time(),
            key: record.key(),
            headers: record.headers(),
            payload: record.payload(),
        }),
        Received::Gap(gap) => {
            instance!(py, messages::Gap { missed: gap.missed(), stream: (), epoch: (), seq: () })
        }
    };
}
