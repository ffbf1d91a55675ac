//! Writing what a peer has supplied over its damaged copy.
//!
//! The bytes are those that were there before, so a crash meanwhile leaves the same damage.

use bytes::{BufMut, Bytes, BytesMut};

use super::Shared;
use crate::address;
use crate::directory::Name;
use crate::disk::{Barrier, Mode};
use crate::index::Slot;
use crate::record::{self, HEADER_BYTES, Header, Op};
use crate::{Error, GroupId, Location, Result, blob};

impl Shared {
    pub(crate) fn mend_entries(&self, group: GroupId, entries: &[(Slot, &Bytes)]) -> Result<()> {
        let record = |(slot, data): &(Slot, &Bytes)| {
            let Location { at, len } = slot.location;
            let (at, len) = (at - HEADER_BYTES as u64, len + HEADER_BYTES as u32);
            let header = Header::new(group, Op::Entry(slot.id), 0, data);
            let header = header.encode(record::tag(self.identity.salt, at));
            (Location { at, len }, [&header[..], data].concat().into())
        };
        self.overwrite(entries.iter().map(record).collect())?;
        let damaged = &mut self.memory.lock().index.damaged;
        entries.iter().for_each(|(slot, _)| _ = damaged.remove(&slot.location.at));
        Ok(())
    }

    pub(crate) fn mend_blobs(&self, blobs: &[(Location, Bytes)]) -> Result<()> {
        let whole = |(location, content): &(Location, Bytes)| {
            let mut bytes = BytesMut::new();
            blob::put(&mut bytes, |out| out.put_slice(content));
            (*location, bytes.freeze())
        };
        self.overwrite(blobs.iter().map(whole).collect())
    }

    fn overwrite(&self, mut parts: Vec<(Location, Bytes)>) -> Result<()> {
        if let Some((to, bytes)) = parts.iter().find(|(to, bytes)| bytes.len() != to.len as usize) {
            return Err(Error::Invalid(format!("{} bytes cannot replace {}", bytes.len(), to.len)));
        }
        self.memory.lock().running()?;
        parts.sort_unstable_by_key(|(location, _)| *location);
        for run in parts.chunk_by(|(one, _), (next, _)| one.segment() == next.segment()) {
            let id = run[0].0.segment();
            self.memory.lock().segments.get(id).ok_or(Error::Moved)?;
            let file = self.dir.open(Name::Segment(id), Mode::Write)?;
            run.iter().try_for_each(|(to, bytes)| file.write(address::offset(to.at), bytes))?;
            file.sync(Barrier::Rebuilt)?;
        }
        self.pages.lock().clear();
        // A file may have been missing.
        self.dir.sync(Barrier::Rebuilt)
    }
}
