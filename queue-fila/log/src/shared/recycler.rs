//! Frees retired segments and has the next one ready, away from the writer's thread. It also syncs
//! the copies of headers, which no commit waits for.
//!
//! A sync into blocks that were written before changes no metadata, and costs about half as much.
//! So retired segments are kept as spares, and when there is none, one is filled with zeros.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Memory, Shared};
use crate::Result;
use crate::address::{self, SegmentId};
use crate::directory::{Handle, Name, STRIDE_BYTES};
use crate::disk::{Barrier, Mode};

/// Enough for the segments that fill between two checkpoints.
pub(crate) const MAX_SPARES: usize = 6;
/// Zeros go out in small writes, or the page cache makes large pages that slow every later sync.
const ZEROS: [u8; 16 << 10] = [0; _];
/// From this mean size of a commit, writing zeros takes as many slow syncs as it saves.
const LARGE_COMMIT_BYTES: u64 = STRIDE_BYTES as u64;
/// The least that a commit writes to the disk, however small it is.
const PAGE_BYTES: u64 = 4 << 10;
/// How long the copies of headers stay unsynced, or ten commits if those take longer.
const HEADERS_SYNC: Duration = Duration::from_millis(200);

/// A hot segment's file, and the one for the copies of its headers.
pub(crate) struct SegmentFiles {
    pub(super) records: Handle,
    pub(super) headers: Handle,
}

/// The segment that the writer will begin next, and its file if that is in place.
pub(crate) struct NextSegment {
    pub(crate) id: SegmentId,
    pub(crate) file: Option<SegmentFiles>,
}

/// The written files that wait to become segments.
#[derive(Default)]
pub(crate) struct Stock {
    spares: Vec<u32>,
    last_number: u32,
    /// Whether `NextSegment` has its file.
    ready: bool,
    /// The current segment, if it began as an empty file.
    hollow: Option<SegmentId>,
    /// Bytes committed since the recycler was last asked for a segment.
    unattended: u64,
    mean_commit: u64,
    wanted: bool,
    called: bool,
    /// The segments whose headers have unsynced copies, and when those are due.
    unsynced_headers: Option<(BTreeSet<SegmentId>, Instant)>,
    /// The segments that no start replays, and whose headers still have copies.
    unreplayed: Range<SegmentId>,
}

impl Stock {
    /// `first` is the segment in which a replay begins.
    pub(crate) fn new(first: SegmentId) -> Self {
        Self { unreplayed: first..first, ..Self::default() }
    }

    pub(crate) fn set_first_replayed(&mut self, first: SegmentId) {
        self.unreplayed.end = first;
    }

    pub(crate) fn files(&self) -> u64 {
        self.spares.len() as u64 + u64::from(self.ready)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.spares.len() >= MAX_SPARES
    }

    pub(crate) fn add(&mut self, number: u32) {
        self.spares.push(number);
        self.last_number = self.last_number.max(number);
    }

    pub(crate) fn unused_number(&self) -> u32 {
        self.last_number + 1
    }

    /// Whether the segment that `end` is in should be left for a faster one.
    pub(crate) fn worth_leaving(&self, end: u64) -> bool {
        self.ready && self.hollow == Some(SegmentId::of(end)) && address::offset(end) > 0
    }

    /// True when it is time to get the next segment ready. A log that is barely used never asks.
    pub(crate) fn note_commit(&mut self, bytes: u64, segment_bytes: u64) -> bool {
        self.mean_commit = (self.mean_commit * 15 + bytes) / 16;
        self.unattended += bytes.max(PAGE_BYTES);
        let ask = !self.ready && self.unattended >= segment_bytes / 64;
        if ask {
            (self.wanted, self.unattended) = (true, 0);
        }
        ask
    }
}

impl Shared {
    pub(crate) fn call_recycler(&self, memory: &mut Memory) {
        memory.stock.called = true;
        self.wake_recycler.notify_one();
    }

    /// Has the copies of a segment's headers synced soon.
    pub(super) fn sync_headers_later(&self, id: SegmentId) {
        let memory = &mut *self.memory.lock();
        let (segments, _) = memory.stock.unsynced_headers.get_or_insert_with(|| {
            self.wake_recycler.notify_one();
            (BTreeSet::new(), (self.options.now)() + HEADERS_SYNC.max(10 * memory.pace.usual()))
        });
        segments.insert(id);
    }

    /// Syncs the copies of headers if they are due, or in any case `at_once`.
    pub(crate) fn sync_headers(&self, at_once: bool) {
        let is_due = |(_, due): &mut (_, Instant)| at_once || *due <= (self.options.now)();
        let due = self.memory.lock().stock.unsynced_headers.take_if(is_due);
        for id in due.into_iter().flat_map(|(segments, _)| segments) {
            // A checkpoint may have made the file needless since.
            let Ok(file) = self.dir.open(Name::Headers(id), Mode::Read) else { continue };
            if let Some(error) = file.sync(Barrier::Marker).err().filter(|it| !it.is_disk_full()) {
                self.fail(&error);
            }
        }
    }

    /// The recycler's thread.
    pub(crate) fn run_recycler(&self) {
        let mut memory = self.memory.lock();
        while memory.stop.is_none() {
            if std::mem::take(&mut memory.stock.called) {
                parking_lot::MutexGuard::unlocked(&mut memory, || self.tidy());
            } else if let Some((_, due)) = memory.stock.unsynced_headers {
                let left = due.saturating_duration_since((self.options.now)());
                memory.stock.called |= self.wake_recycler.wait_for(&mut memory, left).timed_out();
            } else {
                self.wake_recycler.wait(&mut memory);
            }
        }
    }

    pub(crate) fn tidy(&self) {
        self.sync_headers(false);
        let freed = self.free_headers().and_then(|()| self.free_retired());
        match freed.and_then(|()| self.prepare_next()) {
            // The log can go on without spares, and a restart removes what was left behind.
            Err(error) if self.memory.lock().stop.is_none() => {
                tracing::warn!(%error, "cannot free or prepare a segment");
            }
            _ => {}
        }
    }

    fn free_headers(&self) -> Result<()> {
        loop {
            let mut memory = self.memory.lock();
            memory.running()?;
            let id = memory.stock.unreplayed.start;
            if id >= memory.stock.unreplayed.end {
                return Ok(());
            }
            memory.stock.unreplayed.start = id.next();
            drop(memory);
            self.dir.remove(Name::Headers(id))?;
        }
    }

    fn free_retired(&self) -> Result<()> {
        loop {
            let mut guard = self.memory.lock();
            let memory = &mut *guard;
            memory.running()?;
            let unused = memory.segments.pop_unused(|id| memory.index.refers_to(id));
            let Some((id, segment)) = unused else { return Ok(()) };
            let number = memory.stock.unused_number();
            let recycle =
                id.is_hot() && self.suits_a_spare(segment.bytes) && !memory.stock.is_full();
            drop(guard);

            self.files.lock().close(id);
            if recycle {
                self.dir.rename(Name::Segment(id), Name::Spare(number))?;
                self.memory.lock().stock.add(number);
            } else {
                self.dir.remove(Name::Segment(id))?;
            }
            self.memory.lock().space = None;
        }
    }

    /// Whether a file that takes this much space is about one written segment.
    pub(crate) fn suits_a_spare(&self, bytes: u64) -> bool {
        (self.segment_bytes / 4 * 3..=self.segment_bytes / 4 * 5).contains(&bytes)
    }

    fn prepare_next(&self) -> Result<()> {
        let (no_spare, small_commits) = {
            let stock = &mut self.memory.lock().stock;
            if !std::mem::take(&mut stock.wanted) || stock.ready {
                return Ok(());
            }
            (stock.spares.is_empty(), stock.mean_commit < LARGE_COMMIT_BYTES)
        };
        if no_spare && small_commits && self.measure()?.room > self.segment_bytes {
            self.write_spare().inspect_err(|_| drop(self.dir.remove(Name::SpareDraft)))?;
        }
        let mut next = self.next.lock();
        let Some(spare) = self.memory.lock().stock.spares.pop() else { return Ok(()) };
        next.file = Some(self.place(next.id, Some(spare)).inspect_err(|error| self.fail(error))?);
        self.memory.lock().stock.ready = true;
        Ok(())
    }

    fn write_spare(&self) -> Result<()> {
        let file = self.dir.create(Name::SpareDraft)?;
        for stride in (0..self.segment_bytes).step_by(STRIDE_BYTES) {
            let started = Instant::now();
            let end = self.segment_bytes.min(stride + STRIDE_BYTES as u64);
            for at in (stride..end).step_by(ZEROS.len()) {
                file.write(at, &ZEROS[..ZEROS.len().min((end - at) as usize)])?;
            }
            file.sync(Barrier::Segment)?;
            self.pause(started.elapsed())?;
            self.sync_headers(false);
        }
        let number = self.memory.lock().stock.unused_number();
        self.dir.rename(Name::SpareDraft, Name::Spare(number))?;
        let mut memory = self.memory.lock();
        memory.stock.add(number);
        memory.space = None;
        Ok(())
    }

    /// Gives the writer the file for a new segment. It never waits for zeros to be written.
    pub(crate) fn begin_segment(&self, id: SegmentId) -> Result<SegmentFiles> {
        let mut next = self.next.lock();
        assert_eq!(next.id, id, "hot segments are begun in order");
        let (file, written) = match next.file.take() {
            Some(file) => (file, true),
            None => {
                let spare = self.memory.lock().stock.spares.pop();
                (self.place(id, spare)?, spare.is_some())
            }
        };
        next.id = id.next();
        let mut memory = self.memory.lock();
        memory.stock.ready = false;
        memory.stock.hollow = (!written).then_some(id);
        if written {
            memory.segments.grow(id, self.segment_bytes);
        }
        Ok(file)
    }

    /// Makes a spare, or else an empty file, into the segment `id`, durably.
    fn place(&self, id: SegmentId, spare: Option<u32>) -> Result<SegmentFiles> {
        if let Some(number) = spare {
            self.dir.rename(Name::Spare(number), Name::Segment(id))?;
        }
        let file = self.dir.open(Name::Segment(id), Mode::Write)?;
        file.set_len(self.segment_bytes)?;
        file.sync(Barrier::Segment)?;
        let headers = self.dir.create(Name::Headers(id))?;
        self.dir.sync(Barrier::SegmentName)?;
        Ok(SegmentFiles { records: file, headers })
    }

    /// Deletes spares until `bytes` are free or none is left, and returns how many bytes are free.
    pub(crate) fn make_free(&self, bytes: u64) -> Result<u64> {
        loop {
            let free = self.dir.space()?.free;
            let spare = (free < bytes).then(|| self.memory.lock().stock.spares.pop()).flatten();
            let Some(number) = spare else { return Ok(free) };
            self.dir.remove(Name::Spare(number))?;
        }
    }
}
