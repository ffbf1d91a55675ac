//! Group commit: whatever was appended during one sync goes out in the next, as one write.

use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Shared;
use super::recycler::SegmentFiles;
use crate::address::{self, SegmentId};
use crate::directory::Handle;
use crate::disk::Barrier;
use crate::marker::Marker;
use crate::record::{self, ALIGN, Header, Op};
use crate::{GroupId, Result, headers};

/// How long the log is quiet before the marker is written.
const IDLE_AFTER: Duration = Duration::from_millis(50);

pub(crate) type Waiter = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) records: Vec<Queued>,
    pub(crate) waiters: Vec<Waiter>,
}

pub(crate) struct Queued {
    pub(crate) address: u64,
    pub(crate) group: GroupId,
    pub(crate) op: Op,
    pub(crate) data: Bytes,
}

pub(crate) struct Writer {
    marker: Handle,
    /// A segment is opened by its first record.
    segment: Option<(SegmentId, SegmentFiles)>,
    synced: u64,
    /// The length of its file of headers.
    copied: u64,
}

impl Writer {
    pub(crate) fn new(marker: Handle) -> Self {
        Self { marker, segment: None, synced: 0, copied: 0 }
    }

    /// Writes and syncs records that follow each other in one segment.
    fn write(&mut self, shared: &Shared, records: &[Queued]) -> Result<()> {
        let id = SegmentId::of(records[0].address);
        let start = address::offset(records[0].address);
        let SegmentFiles { records: file, headers: copies } = match &self.segment {
            Some((open, file)) if *open == id => file,
            _ => {
                let file = shared.begin_segment(id)?;
                (self.synced, self.copied) = (id.address(0), 0);
                self.mark(shared)?;
                &self.segment.insert((id, file)).1
            }
        };

        let encode = |record: &Queued| {
            Header::new(record.group, record.op, start, &record.data)
                .encode(record::tag(shared.identity.salt, record.address))
        };
        let headers: Vec<_> = records.iter().map(encode).collect();
        let mut parts = Vec::with_capacity(records.len() * 3);
        for (header, Queued { data, .. }) in headers.iter().zip(records) {
            let padding = &[0; ALIGN][..data.len().next_multiple_of(ALIGN) - data.len()];
            let filled = [&header[..], data, padding].into_iter().filter(|part| !part.is_empty());
            parts.extend(filled.map(IoSlice::new));
        }
        let bytes = records.iter().map(|record| record::size(record.data.len())).sum();

        match file.write_parts(start, &parts) {
            Err(error) if error.is_disk_full() => {
                shared.make_free(bytes + shared.segment_bytes)?;
                file.write_parts(start, &parts)?;
            }
            written => written?,
        }
        let started = Instant::now();
        file.sync(Barrier::Append)?;
        if let Some(observe) = &shared.options.on_sync {
            observe(started.elapsed(), bytes);
        }
        self.synced += bytes;
        self.copied = headers::append(copies, self.copied, &headers)?;
        shared.sync_headers_later(id);
        Ok(())
    }

    fn mark(&self, shared: &Shared) -> Result<()> {
        Marker { synced: self.synced, file_len: shared.segment_bytes }.write(&self.marker)
    }
}

impl Shared {
    /// The writer's thread.
    pub(crate) fn run_writer(&self) {
        loop {
            let mut memory = self.memory.lock();
            if !memory.batch.records.is_empty() || !memory.batch.waiters.is_empty() {
                drop(memory);
                self.commit();
            } else if memory.stop.is_some() {
                return;
            } else if memory.idle {
                self.wake_writer.wait(&mut memory);
            } else if self.wake_writer.wait_for(&mut memory, IDLE_AFTER).timed_out() {
                drop(memory);
                self.mark_idle();
            }
        }
    }

    /// Makes the waiting batch durable, and tells those who wait for it.
    pub(crate) fn commit(&self) {
        let mut writer = self.writer.lock();
        let (batch, appended, failed) = {
            let mut memory = self.memory.lock();
            memory.idle &= memory.batch.records.is_empty();
            (std::mem::take(&mut memory.batch), memory.appended, memory.failure().is_some())
        };
        let mut evicted = Vec::new();
        if let Some(writer) = writer.as_mut().filter(|_| !failed) {
            // A segment is synced to its seal before the next one begins.
            let mut runs = batch.records.split_inclusive(|record| record.op == Op::Seal);
            match runs.try_for_each(|records| writer.write(self, records)) {
                Err(error) => self.fail(&error),
                Ok(()) => {
                    let mut memory = self.memory.lock();
                    let bytes = appended - std::mem::replace(&mut memory.synced, appended);
                    let more_wait = !memory.batch.records.is_empty();
                    memory.pace.note_commit((self.options.now)(), more_wait);
                    memory.synced_end = memory.synced_end.max(writer.synced);
                    evicted = memory.cache.evict(self.options.cache_bytes, writer.synced);
                    if memory.stock.note_commit(bytes, self.segment_bytes) {
                        self.call_recycler(&mut memory);
                    }
                }
            }
        }
        drop(writer);
        let failed = self.memory.lock().failure().is_some();
        for done in batch.waiters {
            let failure = failed.then(|| self.memory.lock().failure()).flatten();
            done(failure.map_or(Ok(()), |error| Err(error.into())));
        }
        drop(evicted);
    }

    /// Records that all that was written is synced, which the last batch cannot say of itself.
    pub(crate) fn mark_idle(&self) {
        let writer = self.writer.lock();
        let mut memory = self.memory.lock();
        if std::mem::replace(&mut memory.idle, true) || memory.failure().is_some() {
            return;
        }
        drop(memory);
        if let Some(Err(error)) = writer.as_ref().map(|writer| writer.mark(self)) {
            self.fail(&error);
        }
    }
}
