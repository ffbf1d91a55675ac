//! Replays hot segments into the index, and tells a torn write from damage.
//!
//! A fault is damage if anything shows that its bytes were once synced: the marker, a copy of a
//! header, a later record or a later segment. Otherwise nobody was told of it or of what follows,
//! and the log ends there.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::mend::Headers;
use super::scanner::Scanner;
use super::{Loss, Trimmed};
use crate::address::{self, SegmentId};
use crate::checkpoint::Manifest;
use crate::directory::{Directory, Listing, Name};
use crate::index::{Index, Slot};
use crate::marker::Marker;
use crate::record::{self, HEADER_BYTES, Header, Op};
use crate::{BlobFinder, Entry, EntryId, Error, GroupId, Result, blob, headers};

pub(super) struct Replay<'a> {
    pub(super) dir: &'a Directory,
    pub(super) listing: &'a Listing,
    pub(super) salt: u64,
    pub(super) marker: Option<Marker>,
    pub(super) index: &'a mut Index,
    /// Where damage is listed when salvaging. Without it, damage is an error.
    pub(super) lost: Option<&'a mut Vec<Loss>>,
    /// The bytes of records replayed.
    pub(super) bytes: u64,
    /// If it is set, an entry that is damaged only inside its blobs counts as intact.
    pub(super) find_blobs: Option<BlobFinder>,
    pub(super) flaws: Flaws,
}

/// What a replay went on past.
#[derive(Default)]
pub(super) struct Flaws {
    /// The headers that must be written into their segments again.
    pub(super) to_rewrite: Headers,
    /// Those that have no copy.
    pub(super) to_copy: Headers,
    /// What is wrong with each damaged entry, by the address of its data.
    pub(super) entries: BTreeMap<u64, Error>,
}

/// How a segment ends.
pub(super) struct Tail {
    pub(super) id: SegmentId,
    /// What is known to have been synced.
    pub(super) confirmed: u64,
    /// The offset after the last intact record.
    pub(super) end: u64,
    pub(super) sealed: bool,
    pub(super) trimmed: Option<Trimmed>,
}

impl Replay<'_> {
    /// Replays everything from the address `from`. `None` if no segment was begun there.
    pub(super) fn run(&mut self, from: u64) -> Result<Option<Tail>> {
        let first = SegmentId::of(from);
        let Some(last) = self.last_begun(from)?.filter(|last| *last >= first) else {
            return Ok(None);
        };
        let mut tail = None;
        let mut expected = first;
        let present = self.listing.segments().map(|(id, _)| id);
        for id in present.filter(|id| id.is_hot() && (first..=last).contains(id)) {
            self.expect(expected, id)?;
            let start = if id == first { address::offset(from) } else { 0 };
            tail = Some(self.segment(id, start, id < last, |_, _| true)?);
            expected = id.next();
        }
        self.expect(expected, last.next())?;
        Ok(tail)
    }

    fn expect(&mut self, expected: SegmentId, found: SegmentId) -> Result<()> {
        match (found.0 - expected.0) / 2 {
            0 => Ok(()),
            1 => self.damage(expected, "it is missing".into(), None),
            n => self.damage(expected, format!("it and the next {} are missing", n - 1), None),
        }
    }

    /// The last segment that may have been written to. A file beyond it was only put in place.
    pub(super) fn last_begun(&self, from: u64) -> Result<Option<SegmentId>> {
        let marked = self.marker.map(|marker| SegmentId::of(marker.synced));
        let known = marked.max((address::offset(from) > 0).then(|| SegmentId::of(from)));
        let has_copy =
            |id: &SegmentId| !headers::read(self.dir, self.listing, *id, self.salt).is_empty();
        let copied = self.listing.headers().rev().take_while(|id| Some(*id) > known).find(has_copy);
        let known = copied.or(known);
        let beyond = |(id, _): &(SegmentId, _)| id.is_hot() && Some(*id) > known;
        for (id, _) in self.listing.segments().rev().filter(beyond) {
            let mut scanner = self.scanner(id)?;
            // The marker is synced before a segment's first record, so this finds one only if the
            // marker is lost or was put back from an older copy.
            if scanner.header(0)?.is_some()
                || (marked.is_none() && scanner.next_header(0)?.is_some())
            {
                return Ok(Some(id));
            }
        }
        Ok(known)
    }

    pub(super) fn scanner(&self, id: SegmentId) -> Result<Scanner> {
        let len = self.listing.files[&Name::Segment(id)].len;
        Scanner::open(self.dir, id, len, self.salt, self.lost.is_some())
    }

    /// Replays one segment from `start`, taking the records that are `wanted` by their group and
    /// address. `superseded` says that a later segment was begun.
    pub(super) fn segment(
        &mut self,
        id: SegmentId,
        start: u64,
        superseded: bool,
        wanted: impl Fn(GroupId, u64) -> bool,
    ) -> Result<Tail> {
        let mut scanner = self.scanner(id)?;
        let marker = self.marker.filter(|marker| SegmentId::of(marker.synced) == id);
        let copies = headers::read(self.dir, self.listing, id, self.salt);
        let confirmed = marker.map_or(0, |marker| address::offset(marker.synced));
        let confirmed = confirmed.max(start).max(headers::end(&copies));
        let cut_short = scanner.len < marker.map_or(0, |marker| marker.file_len).max(start);
        let mut tail = Tail { id, confirmed, end: start, sealed: false, trimmed: None };

        while !tail.sealed {
            let (offset, address) = (tail.end, id.address(tail.end));
            let (stored, copy) = (scanner.header(offset)?, copies.get(&offset).copied());
            let header = stored.or(copy);
            if let Some(header) = header
                && header.covers(scanner.data(offset, &header)?)
            {
                if copy.is_none() {
                    self.flaws.to_copy.push((address, header));
                } else if stored.is_none() {
                    self.flaws.to_rewrite.push((address, header));
                }
                // A salvage must list all that would stop a start, or a repair would leave it be.
                if self.lost.is_some() && copy.is_none() && !scanner.is_intact(offset)? {
                    let what = format!("a flipped bit at offset {offset} was corrected");
                    self.damage(id, what, None)?;
                }
                if wanted(header.group, address) {
                    let location = record::data_location(address, header.data_len);
                    self.index.apply(header.group, header.op, location);
                }
                self.bytes += header.record_size();
                tail.confirmed = tail.confirmed.max(header.synced.into());
                tail.end += header.record_size();
                tail.sealed = header.op == Op::Seal;
                continue;
            }

            if !superseded && !cut_short && tail.confirmed <= offset {
                let mut reach = offset;
                while let Some((at, later)) = scanner.next_header(reach)? {
                    tail.confirmed = tail.confirmed.max(later.synced.into());
                    reach = at + later.record_size();
                }
                if tail.confirmed <= offset {
                    let file = self.dir.path_of(Name::Segment(id));
                    let bytes = reach - offset;
                    tail.trimmed = (bytes > 0).then_some(Trimmed { file, offset, bytes });
                    break;
                }
            }

            if let Some(header) = header
                && let Op::Entry(entry) = header.op
            {
                let group = header.group;
                let data = Bytes::copy_from_slice(scanner.data(offset, &header)?);
                let location = record::data_location(address, header.data_len);
                if self.lost.is_none() {
                    self.note_damaged(group, Slot { id: entry, location }, Some(header), &data);
                    self.index.apply(group, header.op, location);
                    self.bytes += header.record_size();
                } else if wanted(group, address) {
                    let what = describe(group, entry, address);
                    self.damage(id, what, Some((group, Entry { id: entry, data, location })))?;
                    // It still replaced what the group had at that index.
                    self.index.apply(group, Op::Truncate(entry.index), location);
                }
                tail.end += header.record_size();
            } else if let Some((next, _)) = scanner.next_header(offset + record::ALIGN as u64)? {
                self.damage(
                    id,
                    format!("the records from offset {offset} to {next} are unreadable"),
                    None,
                )?;
                tail.end = next;
            } else {
                let what = match cut_short || scanner.len <= offset {
                    true => format!("it is cut short at {} bytes", scanner.len),
                    false => format!("the records from offset {offset} on are unreadable"),
                };
                self.damage(id, what, None)?;
                break;
            }
        }
        Ok(tail)
    }

    /// Checks the entries that the manifest lists, which lie before the point of replay.
    pub(super) fn verify(&mut self, manifest: &Manifest) -> Result<()> {
        let mut slots: Vec<(GroupId, Slot)> = Vec::new();
        for (group, saved) in &manifest.groups {
            slots.extend(saved.entries.iter().map(|slot| (*group, *slot)));
        }
        slots.sort_unstable_by_key(|(_, slot)| slot.location);
        let segment = |(_, slot): &(GroupId, Slot)| slot.location.segment();
        for run in slots.chunk_by(|one, next| segment(one) == segment(next)) {
            let mut scanner = self.scanner(segment(&run[0]))?;
            for &(group, slot) in run {
                let offset = address::offset(slot.location.at) - HEADER_BYTES as u64;
                let header = scanner.header_or_mended(offset)?;
                let data = header.map(|header| scanner.data(offset, &header)).transpose()?;
                let data = data.unwrap_or_default();
                if !header.is_some_and(|header| header.covers(data)) {
                    self.note_damaged(group, slot, header, &Bytes::copy_from_slice(data));
                }
            }
        }
        Ok(())
    }

    fn note_damaged(&mut self, group: GroupId, slot: Slot, header: Option<Header>, data: &Bytes) {
        let address = slot.location.at - HEADER_BYTES as u64;
        let name = Name::Segment(slot.location.segment());
        let error = self.dir.damaged(name, describe(group, slot.id, address));
        let if_intact =
            self.find_blobs.and_then(|find| blob::checksum_if_intact(data, &find(data)));
        match header.filter(|header| Some(header.data_checksum) == if_intact) {
            Some(header) => {
                let file = self.dir.path_of(name);
                tracing::error!(
                    ?file,
                    address,
                    "messages in an entry are damaged; the rest is kept"
                );
                let header = Header::new(group, header.op, header.synced.into(), data);
                self.flaws.to_rewrite.push((address, header));
            }
            None => {
                self.index.damaged.insert(slot.location.at);
                self.flaws.entries.insert(slot.location.at, error);
            }
        }
    }

    pub(super) fn damage(
        &mut self,
        id: SegmentId,
        what: String,
        entry: Option<(GroupId, Entry)>,
    ) -> Result<()> {
        let error = self.dir.damaged(Name::Segment(id), what);
        let Some(lost) = &mut self.lost else { return Err(error) };
        lost.push(Loss { error, entry });
        Ok(())
    }
}

fn describe(group: GroupId, EntryId { index, .. }: EntryId, address: u64) -> String {
    let offset = address::offset(address);
    format!("entry {index} of group {group}, at offset {offset}, fails its checksum")
}
