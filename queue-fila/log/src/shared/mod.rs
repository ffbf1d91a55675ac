//! The state that the handles, the writer and the recycler share.
//!
//! Locks are taken in the order `checkpoint`, `writer`, `next`, `files`, `memory`. No I/O is done
//! and no callback runs under `memory`, so whatever takes only that never waits for the disk.

mod mend;
mod pace;
mod pages;
mod reader;
mod recycler;
mod schedule;
mod space;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use bytes::Bytes;
use pace::Pace;
pub(crate) use pages::Pages;
use parking_lot::{Condvar, Mutex};
pub(crate) use reader::OpenFiles;
pub(crate) use recycler::{NextSegment, Stock};
pub(crate) use schedule::{Outcome, Schedule};
use space::Reading;
pub use space::{Purpose, Usage};
use writer::{Batch, Queued};
pub(crate) use writer::{Waiter, Writer};

use crate::address::{self, SegmentId};
use crate::cache::Cache;
use crate::checkpoint::Stored;
use crate::directory::Directory;
use crate::format::Identity;
use crate::index::Index;
use crate::record::{self, HEADER_BYTES, Header, Op};
use crate::segments::Segments;
use crate::{Error, GroupId, Options, Result};

const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Shared {
    pub(crate) dir: Directory,
    pub(crate) identity: Identity,
    pub(crate) options: Options,
    pub(crate) segment_bytes: u64,
    /// In a salvage, which writes nothing back, the headers that only have copies, by address.
    pub(crate) copied_headers: BTreeMap<u64, Header>,
    /// False if the caller drives the writer and the recycler.
    pub(crate) threaded: bool,
    /// Locked for the whole of a checkpoint cycle.
    pub(crate) checkpoint: Mutex<Stored>,
    /// `None` if the log is read-only or closed.
    pub(crate) writer: Mutex<Option<Writer>>,
    pub(crate) next: Mutex<NextSegment>,
    pub(crate) files: Mutex<OpenFiles>,
    /// Locked alone.
    pub(crate) pages: Mutex<Pages>,
    pub(crate) memory: Mutex<Memory>,
    /// Wakes a caller that drives the writer.
    pub(crate) on_write: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub(crate) wake_writer: Condvar,
    pub(crate) wake_recycler: Condvar,
}

pub(crate) struct Memory {
    pub(crate) index: Index,
    pub(crate) segments: Segments,
    pub(crate) cache: Cache,
    pub(crate) stock: Stock,
    pub(crate) schedule: Schedule,
    pub(crate) space: Option<Reading>,
    /// What the writer will commit next.
    pub(crate) batch: Batch,
    /// The address of the next record.
    pub(crate) end: u64,
    /// The bytes of records since the checkpoint that the log was opened with.
    pub(crate) appended: u64,
    /// How many of those are on disk.
    pub(crate) synced: u64,
    /// The address after the last of them.
    pub(crate) synced_end: u64,
    pub(crate) pace: Pace,
    /// Whether nothing was written since the marker.
    pub(crate) idle: bool,
    pub(crate) stop: Option<Stop>,
}

pub(crate) enum Stop {
    Closed,
    ReadOnly,
    Failed(String),
}

impl Memory {
    pub(crate) fn running(&self) -> Result<()> {
        let reason = match &self.stop {
            None => return Ok(()),
            Some(Stop::Closed) => "it was closed",
            Some(Stop::ReadOnly) => "it was opened read-only",
            Some(Stop::Failed(cause)) => cause,
        };
        Err(Error::Stopped(reason.to_owned()))
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.running().err().filter(|_| matches!(self.stop, Some(Stop::Failed(_))))
    }

    /// Gives a record its address, makes it visible and queues it for the writer.
    pub(crate) fn push(&mut self, segment_bytes: u64, group: GroupId, op: Op, data: Bytes) {
        let offset = address::offset(self.end);
        let fits = offset + record::size(data.len()) + HEADER_BYTES as u64 <= segment_bytes;
        // A large record makes its file longer rather than leave much of it unused.
        if (!fits && offset >= segment_bytes / 4 * 3) || self.stock.worth_leaving(self.end) {
            self.seal();
        }
        let location = record::data_location(self.end, data.len() as u32);
        self.index.apply(group, op, location);
        if let Op::Entry(_) = op {
            self.cache.push(location.at, data.clone());
        }
        self.queue(group, op, data);
    }

    /// Ends the current segment, unless it is empty.
    pub(crate) fn seal(&mut self) {
        if address::offset(self.end) > 0 {
            self.queue(0, Op::Seal, Bytes::new());
            self.end = SegmentId::of(self.end).next().address(0);
        }
    }

    fn queue(&mut self, group: GroupId, op: Op, data: Bytes) {
        let size = record::size(data.len());
        self.batch.records.push(Queued { address: self.end, group, op, data });
        self.end += size;
        self.appended += size;
        self.segments.grow(SegmentId::of(self.end), address::offset(self.end));
    }
}

impl Shared {
    /// Waits until everything appended so far is synced.
    pub(crate) fn flush(&self) -> Result<()> {
        let (done, outcome) = mpsc::channel();
        {
            let mut memory = self.memory.lock();
            memory.running()?;
            let done = move |result: io::Result<()>| drop(done.send(result));
            memory.batch.waiters.push(Box::new(done));
        }
        if self.threaded {
            self.wake_writer.notify_one();
        } else {
            self.commit();
        }
        match outcome.recv() {
            Ok(Ok(())) => Ok(()),
            _ => self.memory.lock().running().and(Err(Error::Stopped("its writer died".into()))),
        }
    }

    /// Stops the log for good. After a failed sync nobody knows what the disk holds, and trying
    /// again can report success for data that is gone.
    pub(crate) fn fail(&self, error: &Error) {
        let mut memory = self.memory.lock();
        if memory.failure().is_none() {
            tracing::error!(%error, "the log has stopped");
            memory.stop = Some(Stop::Failed(error.to_string()));
        }
        self.wake_writer.notify_one();
        self.wake_recycler.notify_one();
    }

    /// Ends a stride of background work that used the disk for `took`. It leaves the disk to a
    /// busy log for as long again, unless the log is outgrowing its checkpoints, and fails before
    /// the work takes the log's last free segment.
    pub(crate) fn pause(&self, took: Duration) -> Result<()> {
        let hurry = {
            let memory = self.memory.lock();
            memory.running()?;
            memory.idle || memory.schedule.is_behind(memory.appended, self.segment_bytes)
        };
        if self.threaded && !hurry {
            std::thread::sleep(took.min(LONGEST_PAUSE));
        }
        match self.make_free(self.segment_bytes)? >= self.segment_bytes {
            true => Ok(()),
            false => Err(self.dir.error("write to", io::ErrorKind::StorageFull.into())),
        }
    }
}
