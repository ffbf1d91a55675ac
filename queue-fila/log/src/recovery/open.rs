//! Opens a log for writing. Everything is read and judged before anything is changed, but that a
//! log with peers first gets back the length of its segments.

use std::ops::Range;

use super::mend::{self, Headers};
use super::replay::{Replay, Tail};
use super::{Found, Opened, Recovered, Recovery};
use crate::address::SegmentId;
use crate::checkpoint::{Draft, Manifest};
use crate::directory::{Directory, Listing, Name, STRIDE_BYTES};
use crate::disk::{Barrier, Mode};
use crate::format::Identity;
use crate::index::Index;
use crate::marker::Marker;
use crate::record::{self, Header, Op};
use crate::shared::{Shared, Writer};
use crate::{Error, FORMAT, Options, Result};

pub(crate) fn open(dir: Directory, options: Options, threaded: bool) -> Result<Opened> {
    let segment_bytes = options.segment_bytes_on(dir.space()?.total)?;
    let lock = dir.lock()?;
    let mut found = Found::inspect(&dir)?;
    let is_new = found.is_empty();
    if is_new {
        create(&dir)?;
        found = Found::inspect(&dir)?;
    }

    let stored = found.checkpoint(&dir)?;
    let identity = stored.copies.header().identity;
    let mut flawed = stored.copies.verify()?;
    if options.has_peers {
        for name in mend::restore_lengths(&dir, &found, &stored.manifest, identity.salt)? {
            tracing::error!(file = ?dir.path_of(name), "a segment is missing or cut short");
        }
        found.listing = dir.list()?;
    }
    let mut index = Index::default();
    let mut replay = found.replay(&dir, identity.salt, &mut index);
    replay.find_blobs = (!options.has_peers).then_some(options.find_blobs);
    replay.load(&stored.manifest)?;
    replay.verify(&stored.manifest)?;
    let tail = replay.run(stored.manifest.replay_from)?;
    let Replay { bytes: replayed_bytes, mut flaws, .. } = replay;
    // Damage to an entry that has since been replaced is no loss.
    for slot in index.groups().flat_map(|(id, _)| index.damaged_in(id).into_iter().take(1)) {
        match flaws.entries.remove(&slot.location.at) {
            Some(error) if !options.has_peers => return Err(error),
            Some(Error::Damaged { file, what }) => tracing::error!(?file, "it is damaged: {what}"),
            _ => {}
        }
    }
    let end = tail.as_ref().map_or(stored.manifest.replay_from, |tail| tail.id.address(tail.end));

    // A process that was killed leaves changes that only look durable.
    dir.sync(Barrier::RecoveredNames)?;
    let first = SegmentId::of(stored.manifest.replay_from);
    let next = tail.as_ref().map_or(first, |tail| tail.id.next());
    let segments = found.segments(|id| {
        stored.manifest.segments.contains_key(&id) || (id.is_hot() && (first..next).contains(&id))
    });
    let recovered = Recovered { identity, stored, index, segments, next, replayed_bytes };
    let groups = recovered.groups();
    let mut shared =
        Shared { threaded, ..recovered.into_shared(dir.clone(), options, segment_bytes) };

    // Leftovers go first, in case the disk is full.
    clear_leftovers(&shared, &found.listing, first..next)?;
    shared.make_free(segment_bytes)?;
    flawed.iter().try_for_each(|copy| shared.checkpoint.get_mut().copies.mend(*copy))?;
    // From here on, an earlier release refuses the directory.
    let is_older = found.format.is_some_and(|(_, format)| format < FORMAT);
    if is_older || found.format.is_none() {
        identity.write(&dir)?;
        flawed.extend(found.format.is_none().then_some(Name::Format));
    }
    flawed.extend(mend::rewrite(&dir, identity.salt, &flaws.to_rewrite)?);
    let marker = match &tail {
        Some(tail) => close_tail(&dir, identity.salt, tail, &mut flaws.to_copy)?,
        None => found.marker.unwrap_or_default(),
    };
    mend::copy(&dir, &found.listing, identity.salt, &flaws.to_copy)?;
    shared.memory.get_mut().synced_end = end;
    let marker_file = dir.open(Name::Marker, Mode::Write)?;
    marker.write(&marker_file)?;
    flawed.extend(found.marker.is_none().then_some(Name::Marker));
    if is_older || !flawed.is_empty() {
        dir.sync(Barrier::Rebuilt)?;
    }
    *shared.writer.get_mut() = Some(Writer::new(marker_file));

    let rebuilt: Vec<_> = flawed.into_iter().filter(|_| !is_new).map(|n| dir.path_of(n)).collect();
    for file in &rebuilt {
        tracing::warn!(?file, "rebuilt missing or damaged parts of a file from redundant data");
    }
    let trimmed = tail.and_then(|tail| tail.trimmed);
    if let Some(torn) = &trimmed {
        tracing::warn!(file = ?torn.file, torn.offset, torn.bytes, "trimmed an unconfirmed write");
    }
    Ok(Opened {
        shared,
        lock,
        recovery: Recovery { groups, trimmed, end, rebuilt, ..Recovery::default() },
    })
}

/// A directory begins with an empty checkpoint, so that a missing one always means damage. The
/// other files are then made as if they had been lost.
fn create(dir: &Directory) -> Result<()> {
    let manifest = Manifest::default();
    let mut draft = Draft::create(dir, Identity::draw(dir)?, 1, &|_| Ok(()))?;
    draft.finish(&manifest)?;
    draft.install(manifest).map(drop)
}

/// Makes the last segment durable and seals it. Nothing is ever appended after a torn write,
/// where parts of it could come back to life.
fn close_tail(dir: &Directory, salt: u64, tail: &Tail, to_copy: &mut Headers) -> Result<Marker> {
    let mut end = tail.end;
    if tail.confirmed < end || !tail.sealed {
        let file = dir.open(Name::Segment(tail.id), Mode::Write)?;
        // After a failed sync, Linux keeps the pages but calls them clean: write them again.
        for at in (tail.confirmed..end).step_by(STRIDE_BYTES) {
            file.write(at, &file.read(at, STRIDE_BYTES.min((end - at) as usize))?)?;
        }
        if !tail.sealed {
            let seal = Header::new(0, Op::Seal, tail.confirmed, &[]);
            file.write(end, &seal.encode(record::tag(salt, tail.id.address(end))))?;
            to_copy.push((tail.id.address(end), seal));
            end += seal.record_size();
        }
        file.sync(Barrier::RecoveredTail)?;
    }
    Ok(Marker { synced: tail.id.address(end), file_len: end })
}

/// Removes drafts and the segments that nothing needs, keeping some as spares.
fn clear_leftovers(shared: &Shared, listing: &Listing, replayed: Range<SegmentId>) -> Result<()> {
    // Spares sort after segments. They go first, so that a new one takes no number in use.
    for (&name, file) in listing.files.iter().rev() {
        let (needed, number, keep) = {
            let memory = shared.memory.lock();
            let needed = matches!(name, Name::Segment(id) if memory.segments.get(id).is_some());
            let keep = shared.suits_a_spare(file.allocated) && !memory.stock.is_full();
            (needed, memory.stock.unused_number(), keep)
        };
        match name {
            Name::Format | Name::Marker | Name::Checkpoint(_) => {}
            Name::Segment(_) if needed => {}
            Name::Headers(id) if replayed.contains(&id) => {}
            Name::Spare(number) if keep => shared.memory.lock().stock.add(number),
            Name::Segment(id) if keep && id.is_hot() => {
                shared.dir.rename(name, Name::Spare(number))?;
                shared.memory.lock().stock.add(number);
            }
            _ => shared.dir.remove(name)?,
        }
    }
    Ok(())
}
