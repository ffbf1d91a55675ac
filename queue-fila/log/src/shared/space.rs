//! How much disk the log takes, and how much more it may.

use std::time::{Duration, Instant};

use super::Shared;
use crate::Result;

/// How long a measurement stands. Appends since then are subtracted from it.
const FRESH_FOR: Duration = Duration::from_millis(20);

/// The log's footprint, in bytes unless a field says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Segments, spares and the checkpoint together.
    pub disk_bytes: u64,
    /// The number of segments.
    pub segments: usize,
    pub segment_bytes: u64,
    pub spare_bytes: u64,
    /// Both copies.
    pub checkpoint_bytes: u64,
    pub cache_bytes: u64,
    pub unsynced_bytes: u64,
    /// What the filesystem has left.
    pub free_bytes: u64,
}

/// What space is wanted for. Each later kind may take more of the reserve, which is the next
/// checkpoint and four segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// New messages, on the node that admits them.
    Admission,
    /// Messages that another node has admitted.
    Replication,
    /// Another node's entries without messages, and its snapshots. Both lead to free space.
    CatchingUp,
}

impl Purpose {
    /// The segments that it must leave, for the acks of a drain and for compaction's copies.
    fn segments_left(self) -> u64 {
        match self {
            Self::Admission => 4,
            Self::Replication => 3,
            Self::CatchingUp => 2,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Reading {
    taken: Instant,
    /// `Memory::synced` at the time.
    synced: u64,
    /// `Memory::appended` at the time.
    appended: u64,
    pub(crate) free: u64,
    /// What could be appended without touching the reserve.
    pub(crate) room: u64,
    /// The same, if only the next checkpoint's space were kept.
    spare: u64,
}

impl Shared {
    pub(crate) fn measure(&self) -> Result<Reading> {
        let synced = self.memory.lock().synced;
        let free = self.dir.space()?.free;
        let mut memory = self.memory.lock();
        let usable = free + memory.stock.files() * self.segment_bytes;
        let spare = usable.saturating_sub(memory.schedule.next_checkpoint_bound(memory.appended));
        let room = spare.saturating_sub(Purpose::Admission.segments_left() * self.segment_bytes);
        let reading = Reading {
            taken: (self.options.now)(),
            synced,
            appended: memory.appended,
            free,
            room,
            spare,
        };
        Ok(*memory.space.insert(reading))
    }

    pub(crate) fn room(&self) -> u64 {
        self.room_for(Purpose::Admission)
    }

    pub(crate) fn room_for(&self, purpose: Purpose) -> u64 {
        let now = (self.options.now)();
        let recent = self.memory.lock().space.filter(|last| now - last.taken < FRESH_FOR);
        let Some(reading) = recent.or_else(|| self.measure().ok()) else { return 0 };
        let appended = self.memory.lock().appended;
        // An append takes space, and adds as much to the reserve.
        let taken = (appended - reading.synced) + (appended - reading.appended);
        reading.spare.saturating_sub(taken + purpose.segments_left() * self.segment_bytes)
    }

    /// Whether the room may run out before `bytes` more are appended. It goes in steps: a spare that
    /// is begun, and one that is being written, each take a segment at once.
    pub(crate) fn is_tight(&self, bytes: u64) -> bool {
        self.room() < 2 * (bytes + self.segment_bytes)
    }

    pub(crate) fn usage(&self) -> Usage {
        let free_bytes = self.measure().map_or(0, |reading| reading.free);
        let memory = self.memory.lock();
        let segment_bytes = memory.segments.iter().map(|(_, segment)| segment.bytes).sum();
        let spare_bytes = memory.stock.files() * self.segment_bytes;
        let checkpoint_bytes = memory.schedule.checkpoint_bytes();
        Usage {
            disk_bytes: segment_bytes + spare_bytes + checkpoint_bytes,
            segments: memory.segments.iter().count(),
            segment_bytes,
            spare_bytes,
            checkpoint_bytes,
            cache_bytes: memory.cache.bytes() as u64,
            unsynced_bytes: memory.appended - memory.synced,
            free_bytes,
        }
    }
}
