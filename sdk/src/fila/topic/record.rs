//! What a reader yields.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use felix_fila_wire::topic::Run;

use crate::Headers;
use crate::fila::time::from_unix;

/// A record, or word of records that will not come.
///
/// There will never be a third kind, so a `match` needs no other arm.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Received {
    /// A record.
    Record(Record),
    /// Records were trimmed or lost at this place.
    Gap(Gap),
}

/// One record of a topic.
///
/// ```no_run
/// # fn example(record: felix_fila::fila::Record) {
/// println!("{} is number {} of {}", record.position(), record.seq(), record.stream());
/// println!("{:?} sent {:?} at {:?}", record.key(), record.payload(), record.time());
/// let schema = record.headers().get("schema");
/// # }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    position: u64,
    seq: u64,
    time: u64,
    stream: Arc<str>,
    key: Option<Arc<str>>,
    headers: Headers,
    payload: Bytes,
}

impl Record {
    /// Takes the first record of `run`.
    pub(super) fn pop(run: &mut Run) -> Option<Self> {
        let (headers, payload) = run.records.pop()?;
        let Run { position, seq, time, .. } = *run;
        (run.position, run.seq) = (position + 1, seq + 1);
        let (stream, key) = (run.stream.clone(), run.key.clone());
        Some(Self { position, seq, time, stream, key, headers, payload })
    }

    /// Its place in the topic. No other record ever has it.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Its stream.
    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// Its place in its stream.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// When the topic took it.
    pub fn time(&self) -> SystemTime {
        from_unix(self.time)
    }

    /// Its key.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Its headers.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// Its payload. That shares a buffer with the rest of its page, so copy one that is kept long.
    pub fn payload(&self) -> &Bytes {
        &self.payload
    }

    /// Its payload.
    ///
    /// ```no_run
    /// # async fn example(fila: felix_fila::fila::Client, record: felix_fila::fila::Record) -> Result<(), Box<dyn std::error::Error>> {
    /// fila.enqueue("search", record.into_payload()).await?;
    /// # Ok(()) }
    /// ```
    pub fn into_payload(self) -> Bytes {
        self.payload
    }
}

/// Records that a reader will not get.
///
/// ```no_run
/// # use felix_fila::fila::Received;
/// # async fn example(mut reader: felix_fila::fila::Reader) -> Result<(), Box<dyn std::error::Error>> {
/// if let Received::Gap(gap) = reader.next().await? {
///     match gap.missed() {
///         Some(count) => println!("{count} records were trimmed before we read them"),
///         None => println!("the topic was restored: rebuild from the source"),
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gap(pub(super) Option<u64>);

impl Gap {
    /// How many records of the topic there were, whatever their streams. `None` means any number,
    /// as after a restore.
    pub fn missed(&self) -> Option<u64> {
        self.0
    }
}
