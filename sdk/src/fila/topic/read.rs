//! Reading a topic, a page ahead of the caller.

use std::pin::Pin;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, vec};

use felix_fila_wire::fila::{Request, Response, limits};
use felix_fila_wire::topic::{self as wire, PAGE_RECORDS, Page, Run, Seek};

use super::{Gap, Received, Record, Topic};
use crate::fila::ReadError;
use crate::fila::calls::{Answer, Manner};
use crate::fila::error::CallError;

/// The most bytes of the first page, and of any. Each is twice the one before.
const PAGE_BYTES: (u32, u32) = (128 << 10, 2 << 20);
/// The longest that one request waits for a record.
const WAIT: Duration = Duration::from_secs(10);
/// The wait before a reader asks again for what did not come in the client's timeout.
const RETRY: Duration = Duration::from_millis(100);

/// Where a reader or a binding starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// With the oldest record that is kept.
    Earliest,
    /// With the next record published.
    Latest,
    /// At this position. What has been trimmed since comes as a gap.
    Position(u64),
    /// With the first record of this time or later.
    Time(SystemTime),
}

impl Origin {
    pub(in crate::fila) fn seek(self) -> Seek {
        match self {
            Self::Earliest => Seek::Earliest,
            Self::Latest => Seek::Latest,
            Self::Position(position) => Seek::Position(position),
            // Rounded down as a record's time is, so that none of the same millisecond is missed.
            Self::Time(time) => {
                Seek::Time(time.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_millis() as u64))
            }
        }
    }
}

/// A read that starts when it is awaited.
#[derive(Debug)]
#[must_use = "a read does not start until it is awaited"]
pub struct Read {
    topic: Topic,
    request: wire::Read,
}

impl Read {
    pub(super) fn new(topic: Topic) -> Self {
        let (max_records, max_bytes) = (PAGE_RECORDS, PAGE_BYTES.0);
        Self { topic, request: wire::Read { max_records, max_bytes, ..Default::default() } }
    }

    /// Says where to start.
    ///
    /// ```no_run
    /// # use {felix_fila::fila::Origin, std::time::{Duration, SystemTime}};
    /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
    /// let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    /// let reader = orders.read().from(Origin::Time(an_hour_ago)).await?;
    /// # Ok(()) }
    /// ```
    pub fn from(mut self, origin: Origin) -> Self {
        self.request.from = origin.seek();
        self
    }

    /// Reads only one stream, which takes no scan of the topic, or those that a pattern matches.
    ///
    /// ```no_run
    /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
    /// let history = orders.read().stream("orders.17").await?;
    /// # Ok(()) }
    /// ```
    pub fn stream(mut self, pattern: impl Into<String>) -> Self {
        self.request.stream = Some(pattern.into());
        self
    }

    /// Starts with the last `count` records of the one [`stream`](Self::stream).
    ///
    /// ```no_run
    /// # async fn example(orders: felix_fila::fila::Topic) -> Result<(), Box<dyn std::error::Error>> {
    /// let latest = orders.read().stream("orders.17").last(1).await?.next_stored().await?;
    /// # Ok(()) }
    /// ```
    pub fn last(mut self, count: u64) -> Self {
        self.request.from = Seek::Last(count);
        self
    }

    async fn start(self) -> Result<Reader, CallError> {
        let Self { topic, mut request } = self;
        limits::check_name("topic", &topic.name).map_err(CallError::invalid)?;
        request.check().map_err(CallError::invalid)?;
        let first = page(&mut ask(&topic, request.clone())).await?;
        let timeout = topic.reads.dialer().map_or(WAIT, |dialer| dialer.timeout);
        request.wait_ms = WAIT.min(timeout / 2).as_millis() as u32;
        let (runs, gap, next, end) = Default::default();
        let mut reader = Reader { topic, request, runs, gap, next, end, ahead: None };
        reader.turn_to(first);
        Ok(reader)
    }
}

impl IntoFuture for Read {
    type Output = Result<Reader, ReadError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { Ok(self.start().await?) })
    }
}

/// A topic's records in order, and a gap wherever any are gone. It reconnects for as long as it takes.
pub struct Reader {
    topic: Topic,
    /// Asks for the page after this one.
    request: wire::Read,
    gap: Option<Gap>,
    runs: vec::IntoIter<Run>,
    next: u64,
    end: u64,
    ahead: Option<Answer>,
}

impl Reader {
    /// The next record or gap, once there is one. Cancel safe.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Received;
    /// # async fn example(mut reader: felix_fila::fila::Reader) -> Result<(), Box<dyn std::error::Error>> {
    /// loop {
    ///     match reader.next().await? {
    ///         Received::Record(record) => println!("{:?}", record.payload()),
    ///         Received::Gap(gap) => break println!("{:?} records are gone", gap.missed()),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn next(&mut self) -> Result<Received, ReadError> {
        loop {
            match self.take() {
                Some(received) => return Ok(received),
                None => self.fetch().await?,
            }
        }
    }

    /// As [`next`](Self::next), or `None` at the end that the topic had when it was last asked.
    ///
    /// ```no_run
    /// # async fn example(mut reader: felix_fila::fila::Reader) -> Result<(), Box<dyn std::error::Error>> {
    /// while let Some(received) = reader.next_stored().await? {
    ///     println!("{received:?}");
    /// }
    /// println!("caught up");
    /// # Ok(()) }
    /// ```
    pub async fn next_stored(&mut self) -> Result<Option<Received>, ReadError> {
        loop {
            match self.take() {
                None if self.next < self.end => self.fetch().await?,
                received => return Ok(received),
            }
        }
    }

    /// The position to [start from](Origin::Position) in order to get what this has not yet given.
    ///
    /// ```no_run
    /// # use felix_fila::fila::Origin;
    /// # async fn example(orders: felix_fila::fila::Topic, reader: felix_fila::fila::Reader) -> Result<(), Box<dyn std::error::Error>> {
    /// let saved = reader.position();
    /// // After a restart:
    /// let reader = orders.read().from(Origin::Position(saved)).await?;
    /// # Ok(()) }
    /// ```
    pub fn position(&self) -> u64 {
        let mut left = self.runs.as_slice().iter().filter(|run| run.records.count() > 0);
        left.next().map_or(self.next, |run| run.position)
    }

    fn take(&mut self) -> Option<Received> {
        if let Some(gap) = self.gap.take() {
            return Some(Received::Gap(gap));
        }
        loop {
            match Record::pop(self.runs.as_mut_slice().first_mut()?) {
                Some(record) => return Some(Received::Record(record)),
                None => drop(self.runs.next()),
            }
        }
    }

    async fn fetch(&mut self) -> Result<(), CallError> {
        let ahead = self.ahead.get_or_insert_with(|| ask(&self.topic, self.request.clone()));
        let page = page(ahead).await;
        self.ahead = None;
        match page {
            Ok(page) => self.turn_to(page),
            Err(CallError::Unavailable(_) | CallError::Unknown(_)) => {
                tokio::time::sleep(RETRY).await
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn turn_to(&mut self, page: Page) {
        self.request.from = Seek::Position(page.next);
        self.request.max_bytes = PAGE_BYTES.1.min(2 * self.request.max_bytes);
        self.ahead = Some(ask(&self.topic, self.request.clone()));
        (self.gap, self.runs) = (page.gap.map(|gap| Gap(gap.missed)), page.runs.into_iter());
        (self.next, self.end) = (page.next, page.end);
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("position", &self.position()).finish_non_exhaustive()
    }
}

pub(super) fn ask(topic: &Topic, read: wire::Read) -> Answer {
    let read = wire::Read { topic: topic.name.to_string(), ..read };
    topic.reads.call(Request::Read(read.into()), Manner { repeatable: true, long: false })
}

/// Cancel safe.
pub(super) async fn page(answer: &mut Answer) -> Result<Page, CallError> {
    match answer.await.expect("a call that is awaited is answered")? {
        Response::Page(page) => Ok(page),
        _ => Err(CallError::misanswered()),
    }
}
