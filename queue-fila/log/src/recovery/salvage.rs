//! Opens a damaged log read-only, and lists what is lost instead of refusing.

use std::collections::BTreeSet;

use bytes::Buf;

use super::{Found, Loss, Opened, Recovered, Recovery};
use crate::address::SegmentId;
use crate::checkpoint::{Copies, Manifest, Stored};
use crate::directory::{Directory, Name};
use crate::disk::Mode;
use crate::format::Identity;
use crate::index::Index;
use crate::record::{self, HEADER_BYTES, Header};
use crate::segments::{Life, Segment};
use crate::shared::{Shared, Stop};
use crate::{Entry, Error, GroupId, Options, Result};

pub(crate) fn salvage(dir: Directory) -> Result<Opened> {
    let lock = dir.lock()?;
    let found = Found::inspect(&dir)?;
    if found.is_empty() {
        return Err(Error::Invalid(format!("{:?} holds no Fila data", dir.path())));
    }
    let mut lost = Vec::new();
    let checkpoint = found.checkpoint(&dir).map_err(|error| lost.push(Loss { error, entry: None }));
    let has_checkpoint = checkpoint.is_ok();
    let identity = found.format.map(|(identity, _)| identity);
    let identity = identity.or(found.copies.as_ref().map(|copies| copies.header().identity));
    let identity = identity.unwrap_or_else(|| identity_from_records(&dir, &found));
    let mut stored = checkpoint.unwrap_or_else(|()| Stored {
        copies: Copies::new(dir.clone(), Default::default(), [None, None]),
        manifest: Manifest::default(),
    });
    let stateless = drop_damaged_states(&mut stored, &mut lost);

    let mut index = Index::default();
    let mut replay = found.replay(&dir, identity.salt, &mut index);
    replay.lost = Some(&mut lost);
    replay.load(&stored.manifest)?;
    // Without a state, a group's older entries are the best that is left of it. Compaction has
    // left gaps among their segments, which are no further loss.
    let mut from = stored.manifest.replay_from;
    if !has_checkpoint {
        let last = replay.last_begun(0)?.map_or(0, |last| last.address(0));
        from = from.max(last);
    }
    let older = |group, address| address < from && (!has_checkpoint || stateless.contains(&group));
    let mut cold_blobs = Vec::new();
    if !has_checkpoint || !stateless.is_empty() {
        for (id, _) in found.listing.segments() {
            if !id.is_hot() {
                cold_blobs.extend(replay.scanner(id)?.blobs()?);
            } else if id.address(0) < from {
                replay.segment(id, 0, id < SegmentId::of(from), older)?;
            }
        }
    }
    let trimmed = replay.run(from)?.and_then(|tail| tail.trimmed);
    let copied_headers = replay.flaws.to_rewrite.into_iter().collect();

    // A missing segment stays in the table, so that a read reports damage and not a move.
    let mut segments = found.segments(|_| true);
    for id in stored.manifest.segments.keys() {
        segments.entry(*id).or_insert(Segment { len: 0, bytes: 0, life: Life::Held });
    }
    let next = SegmentId::of(from);
    let recovered = Recovered { identity, stored, index, segments, next, replayed_bytes: 0 };
    let groups = recovered.groups();
    let options = Options::default();
    let segment_bytes = options.segment_bytes.into();
    let mut shared =
        Shared { copied_headers, ..recovered.into_shared(dir, options, segment_bytes) };
    shared.memory.get_mut().stop = Some(Stop::ReadOnly);
    drop_damaged_entries(&shared, &mut lost);
    Ok(Opened {
        shared,
        lock,
        recovery: Recovery { groups, trimmed, lost, cold_blobs, ..Recovery::default() },
    })
}

/// The salt follows from any segment's first tag. The incarnation is gone.
fn identity_from_records(dir: &Directory, found: &Found) -> Identity {
    let salt = found.listing.segments().find_map(|(id, _)| {
        let bytes = dir.open(Name::Segment(id), Mode::Read).ok()?.read(0, HEADER_BYTES).ok()?;
        let tag = bytes.as_slice().try_get_u64_le().ok()?;
        Header::decode(&bytes, tag).map(|_| record::tag(tag, id.address(0)))
    });
    Identity { incarnation: 0, salt: salt.unwrap_or_default() }
}

/// Takes the states that cannot be read out of the manifest, and returns their groups.
fn drop_damaged_states(stored: &mut Stored, lost: &mut Vec<Loss>) -> BTreeSet<GroupId> {
    let mut stateless = BTreeSet::new();
    for (id, group) in &mut stored.manifest.groups {
        let mut reader = stored.copies.reader(group.state.clone().unwrap_or_default());
        let mut parts = std::iter::repeat_with(|| reader.refill());
        if let Some(Err(mut error)) = parts.find(|part| !matches!(part, Ok(true))) {
            if let Error::Damaged { what, .. } = &mut error {
                what.push_str(&format!(", and with it the state of group {id}"));
            }
            lost.push(Loss { error, entry: None });
            (group.state, group.applied, group.entries) = (None, None, Vec::new());
            stateless.insert(*id);
        }
    }
    stateless
}

/// Checks the entries that the manifest lists, which replay did not read.
fn drop_damaged_entries(shared: &Shared, lost: &mut Vec<Loss>) {
    for (&group, saved) in &shared.checkpoint.lock().manifest.groups {
        for slot in &saved.entries {
            let read = shared.read_entries(std::slice::from_ref(slot), vec![None]).next();
            if let Some(Err(error)) = read
                && shared.memory.lock().index.discard(group, *slot)
            {
                let data = shared.read_raw(slot.location).ok();
                let entry = data.map(|data| Entry { id: slot.id, data, location: slot.location });
                lost.push(Loss { error, entry: entry.map(|entry| (group, entry)) });
            }
        }
    }
}
