//! What a start writes again from redundant data.

use std::collections::{BTreeMap, BTreeSet};

use super::Found;
use crate::address::{self, SegmentId};
use crate::checkpoint::Manifest;
use crate::directory::{Directory, Listing, Name};
use crate::disk::{Barrier, Mode};
use crate::record::{self, Header};
use crate::{Result, headers};

/// Headers by the addresses of their records.
pub(super) type Headers = Vec<(u64, Header)>;

/// Fills the segments that are missing or cut short with zeros, where it is known what they held.
/// What they held can then be mended like any other damage. Gives their names.
pub(super) fn restore_lengths(
    dir: &Directory,
    found: &Found,
    manifest: &Manifest,
    salt: u64,
) -> Result<Vec<Name>> {
    let mut needed: BTreeMap<SegmentId, u64> = manifest.segments.clone();
    for id in found.listing.headers().filter(|id| *id >= SegmentId::of(manifest.replay_from)) {
        let end = headers::end(&headers::read(dir, &found.listing, id, salt));
        let marker = found.marker.filter(|it| end > 0 && SegmentId::of(it.synced) == id);
        let len = needed.entry(id).or_default();
        *len = marker.map_or(0, |marker| marker.file_len).max(end).max(*len);
    }
    let len_of = |id| found.listing.files.get(&Name::Segment(id)).map_or(0, |file| file.len);
    needed.retain(|id, len| len_of(*id) < *len);
    for (id, len) in &needed {
        let file = dir.open(Name::Segment(*id), Mode::Write)?;
        file.set_len(*len)?;
        file.sync(Barrier::Rebuilt)?;
    }
    Ok(needed.into_keys().map(Name::Segment).collect())
}

/// Writes headers into their segments, and gives the names of those.
pub(super) fn rewrite(dir: &Directory, salt: u64, all: &Headers) -> Result<BTreeSet<Name>> {
    let mut names = BTreeSet::new();
    for (id, some) in by_segment(all) {
        let file = dir.open(Name::Segment(id), Mode::Write)?;
        for (at, header) in some {
            file.write(address::offset(*at), &header.encode(record::tag(salt, *at)))?;
        }
        file.sync(Barrier::Rebuilt)?;
        names.insert(Name::Segment(id));
    }
    Ok(names)
}

/// Copies the headers of records that are synced.
pub(super) fn copy(dir: &Directory, listing: &Listing, salt: u64, all: &Headers) -> Result<()> {
    for (id, some) in by_segment(all) {
        let encode = |(at, header): &(u64, Header)| header.encode(record::tag(salt, *at));
        let len = listing.files.get(&Name::Headers(id)).map_or(0, |file| file.len);
        let file = dir.open(Name::Headers(id), Mode::Write)?;
        headers::append(&file, len, &some.iter().map(encode).collect::<Vec<_>>())?;
        file.sync(Barrier::Marker)?;
    }
    Ok(())
}

fn by_segment(all: &Headers) -> impl Iterator<Item = (SegmentId, &[(u64, Header)])> {
    let runs = all.chunk_by(|(one, _), (next, _)| SegmentId::of(*one) == SegmentId::of(*next));
    runs.map(|run| (SegmentId::of(run[0].0), run))
}
