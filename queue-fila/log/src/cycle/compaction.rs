//! Compaction: chooses sparse segments, and copies their live blobs into cold ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::address::SegmentId;
use crate::checkpoint::{Image, Move, Report};
use crate::directory::STRIDE_BYTES;
use crate::shared::Shared;
use crate::{BlobWriter, GroupId, Imported, Location, Result};

/// One cycle moves this many blobs, or a quarter of all, or one segment's. Each takes 48 bytes.
const MAX_MOVES: u64 = 1 << 19;
/// Small segments are merged once there are more than this.
const MAX_SMALL_SEGMENTS: usize = 16;
const BLOBS_PER_READ: usize = 512;
/// How many moves a group takes in at once.
const MOVES_PER_SLICE: usize = 1024;

/// The blobs that the images name in one segment.
#[derive(Clone, Copy, Default)]
pub(super) struct Live {
    /// What they would take in a cold segment.
    pub(super) bytes: u64,
    pub(super) blobs: u64,
    /// Where the last one ends.
    pub(super) end: u64,
}

/// A segment that would be freed if its blobs were moved.
pub(super) struct Candidate {
    pub(super) id: SegmentId,
    pub(super) disk_bytes: u64,
    pub(super) live: Live,
}

pub(super) struct Plan {
    pub(super) victims: BTreeSet<SegmentId>,
    /// Whether some were left for the next cycle.
    pub(super) partial: bool,
}

/// Chooses the sparsest segments whose live bytes fit in `budget`. A segment is sparse below half
/// full, so that a byte copied frees at least another; when space is `short`, below seven eighths.
pub(super) fn plan(mut all: Vec<Candidate>, segment_bytes: u64, budget: u64, short: bool) -> Plan {
    let small = |c: &Candidate| c.disk_bytes < segment_bytes / 8;
    let merge = all.iter().filter(|c| small(c)).count() > MAX_SMALL_SEGMENTS;
    let max_moves = MAX_MOVES.max(all.iter().map(|c| c.live.blobs).sum::<u64>() / 4);
    let eighths = if short { 7 } else { 4 };
    all.retain(|c| c.live.bytes * 8 < c.disk_bytes * eighths || (merge && small(c)));
    all.sort_by_key(|c| c.live.bytes * 1024 / c.disk_bytes.max(1));

    let mut victims = BTreeSet::new();
    let (mut bytes, mut blobs) = (0, 0);
    for Candidate { id, live, .. } in &all {
        if bytes + live.bytes <= budget && (blobs + live.blobs <= max_moves || blobs == 0) {
            bytes += live.bytes;
            blobs += live.blobs;
            victims.insert(*id);
        }
    }
    Plan { partial: victims.len() < all.len(), victims }
}

/// The blobs that one cycle copied.
pub(super) struct Moves {
    /// In order of `from`. A blob that could not be read has `to` equal to `from`.
    moves: Vec<(GroupId, Move)>,
    victims: BTreeSet<SegmentId>,
    pub(super) copies: Imported,
}

impl Moves {
    pub(super) fn copy(
        shared: &Arc<Shared>,
        images: &BTreeMap<GroupId, Box<dyn Image>>,
        victims: BTreeSet<SegmentId>,
        report: &mut Report,
    ) -> Result<Self> {
        let mut moves = Vec::new();
        for (group, image) in images.iter().filter(|_| !victims.is_empty()) {
            image.blobs(&mut |key, from| {
                if victims.contains(&from.segment()) {
                    moves.push((*group, Move { key, from, to: from }));
                }
            });
        }
        moves.sort_unstable_by_key(|(_, blob)| blob.from);

        let mut writer = BlobWriter::for_compaction(shared.clone());
        let mut damaged = BTreeMap::new();
        // Several keys may name one blob, which is copied once.
        let mut blobs = moves.chunk_by_mut(|(_, a), (_, b)| a.from == b.from).peekable();
        while blobs.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < BLOBS_PER_READ
                && bytes < STRIDE_BYTES
                && let Some(holders) = blobs.next()
            {
                bytes += holders[0].1.from.len as usize;
                batch.push(holders);
            }
            let sources: Vec<_> = batch.iter().map(|holders| holders[0].1.from).collect();
            for (holders, content) in batch.into_iter().zip(shared.read_blobs(&sources)) {
                match content {
                    Ok(content) => {
                        let to = writer.put(&content)?;
                        holders.iter_mut().for_each(|(_, blob)| blob.to = to);
                        report.moved_blobs += 1;
                        report.moved_bytes += u64::from(to.len);
                    }
                    Err(error) => _ = damaged.entry(holders[0].1.from.segment()).or_insert(error),
                }
            }
        }
        for error in damaged.into_values() {
            tracing::error!(%error, "compaction cannot move a message");
            report.damaged.push(error);
        }
        let mut copies = writer.finish()?;
        copies.published = false;
        Ok(Self { moves, victims, copies })
    }

    /// Where the victims' blobs are now.
    pub(super) fn destinations(&self) -> impl Iterator<Item = Location> {
        self.moves.iter().map(|(_, blob)| blob.to)
    }

    pub(super) fn locate(&self, from: Location) -> Location {
        if !self.victims.contains(&from.segment()) {
            return from;
        }
        let found = self.moves.binary_search_by_key(&from, |(_, blob)| blob.from);
        found.map_or(from, |i| self.moves[i].1.to)
    }

    /// Hands each group its moves, in slices and in order of key.
    pub(super) fn announce(mut self, mut relocate: impl FnMut(GroupId, &[Move])) {
        self.moves.retain(|(_, blob)| blob.from != blob.to);
        self.moves.sort_unstable_by_key(|(group, blob)| (*group, blob.key));
        let groups = self.moves.chunk_by(|(a, _), (b, _)| a == b);
        for slice in groups.flat_map(|moves| moves.chunks(MOVES_PER_SLICE)) {
            relocate(slice[0].0, &slice.iter().map(|(_, blob)| *blob).collect::<Vec<_>>());
        }
    }
}
