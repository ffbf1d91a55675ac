//! One Raft group's view of the log.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use crate::index::{GroupIndex, Slot};
use crate::record::Op;
use crate::shared::Waiter;
use crate::{Entry, EntryId, Error, GroupId, Log, MAX_ENTRY_BYTES, Result, Vote};

/// A group's entries and vote. Writes take effect in memory at once, and reach the disk in the
/// order they were made, across all groups. Only `entries` and `mend` wait for I/O.
#[derive(Clone)]
pub struct Group {
    pub(crate) log: Log,
    pub(crate) id: GroupId,
}

impl Group {
    pub fn id(&self) -> GroupId {
        self.id
    }

    /// Appends entries. One whose index is already in use replaces that entry and all after it.
    ///
    /// `done` is called on the writer's thread once they are synced, and must not block. If the
    /// log has stopped, the group was removed or an entry is too large, nothing is appended, and
    /// `done` gets the error before this returns. The caller bounds how much awaits a sync.
    pub fn append(
        &self,
        entries: impl IntoIterator<Item = (EntryId, Bytes)>,
        done: impl FnOnce(io::Result<()>) + Send + 'static,
    ) {
        // The caller's iterator may be encoding the entries, which must not happen under the lock.
        let records: Vec<_> = entries.into_iter().map(|(id, data)| (Op::Entry(id), data)).collect();
        match records.iter().map(|(_, data)| data.len()).find(|&len| len > MAX_ENTRY_BYTES) {
            Some(len) => done(Err(Error::too_large(len).into())),
            None => self.write(records, Some(Box::new(done))),
        }
    }

    /// Stores a vote. `done` is called as for [`append`](Self::append).
    pub fn save_vote(&self, vote: Vote, done: impl FnOnce(io::Result<()>) + Send + 'static) {
        self.write([(Op::Vote(vote), Bytes::new())], Some(Box::new(done)));
    }

    /// Drops the entries after `index`, or all of them. It is durable once any later write is.
    pub fn truncate_after(&self, index: Option<u64>) {
        if let Some(from) = index.map_or(Some(0), |index| index.checked_add(1)) {
            self.write([(Op::Truncate(from), Bytes::new())], None);
        }
    }

    /// Forgets the entries up to and including `id`, which may lie beyond the last.
    ///
    /// This is not stored: after a restart, the purged point is the last checkpoint's `applied`.
    pub fn purge(&self, id: EntryId) {
        let mut memory = self.log.shared.memory.lock();
        let freed = memory.index.advance(self.id, |group| {
            if group.purged.is_none_or(|purged| purged.index <= id.index) {
                group.purged = Some(id);
            }
        });
        if freed {
            self.log.shared.call_recycler(&mut memory);
        }
    }

    pub fn vote(&self) -> Option<Vote> {
        self.inspect(|group| group.vote)
    }

    pub fn purged(&self) -> Option<EntryId> {
        self.inspect(|group| group.purged)
    }

    /// The last entry, or the purged point if there is none after it.
    pub fn last(&self) -> Option<EntryId> {
        self.inspect(GroupIndex::last)
    }

    /// The id of the entry at `index`, even if it is damaged, unless it is purged.
    pub fn id_at(&self, index: u64) -> Option<EntryId> {
        let range = index..index.saturating_add(1);
        self.inspect(|group| group.select(range, 0).first().map(|slot| slot.id))
    }

    /// The entries that were found damaged at the start, in order. Reading one fails.
    pub fn damaged(&self) -> Vec<EntryId> {
        let slots = self.log.shared.memory.lock().index.damaged_in(self.id);
        slots.into_iter().map(|slot| slot.id).collect()
    }

    /// Writes another node's copies over those of `entries` that are damaged here, and syncs them.
    pub fn mend(&self, entries: &[(EntryId, Bytes)]) -> Result<()> {
        let _pin = self.log.pin();
        let damaged = self.log.shared.memory.lock().index.damaged_in(self.id);
        let slot = |id: &EntryId| damaged.binary_search_by_key(id, |slot| slot.id).ok();
        let wanted = entries.iter().filter_map(|(id, data)| Some((damaged[slot(id)?], data)));
        self.log.shared.mend_entries(self.id, &wanted.collect::<Vec<_>>())
    }

    /// The entries that exist in `range`, as many as fit in `max_bytes` but at least one.
    pub fn entries(&self, range: Range<u64>, max_bytes: usize) -> Result<Vec<Entry>> {
        loop {
            let (slots, cached) = self.select(range.clone(), max_bytes);
            let entries = self.log.shared.read_entries(&slots, cached).collect();
            // Only a purge or truncation during the read can take a segment away.
            if !matches!(entries, Err(Error::Moved)) {
                return entries;
            }
        }
    }

    /// As [`entries`](Self::entries), or `None` if that would have to read from disk.
    pub fn cached_entries(&self, range: Range<u64>, max_bytes: usize) -> Option<Vec<Entry>> {
        let (slots, cached) = self.select(range, max_bytes);
        let entry = |(Slot { id, location }, data): (_, Option<_>)| {
            Some(Entry { id, data: data?, location })
        };
        slots.into_iter().zip(cached).map(entry).collect()
    }

    fn select(&self, range: Range<u64>, max_bytes: usize) -> (Vec<Slot>, Vec<Option<Bytes>>) {
        let memory = self.log.shared.memory.lock();
        let group = memory.index.get(self.id);
        let slots = group.map(|group| group.select(range, max_bytes)).unwrap_or_default();
        let cached = slots.iter().map(|slot| memory.cache.get(slot.location)).collect();
        (slots, cached)
    }

    fn inspect<T>(&self, look: impl FnOnce(&GroupIndex) -> Option<T>) -> Option<T> {
        self.log.shared.memory.lock().index.get(self.id).and_then(look)
    }

    pub(crate) fn write(
        &self,
        records: impl IntoIterator<Item = (Op, Bytes)>,
        done: Option<Waiter>,
    ) {
        let shared = &self.log.shared;
        let mut memory = shared.memory.lock();
        let allowed = memory.running().and_then(|()| match memory.index.get(self.id) {
            Some(_) => Ok(()),
            None => Err(Error::Invalid(format!("group {} was removed", self.id))),
        });
        if let Err(error) = allowed {
            drop(memory);
            return done.map_or((), |done| done(Err(error.into())));
        }
        for (op, data) in records {
            memory.pace.note_write(shared.options.now);
            memory.push(shared.segment_bytes, self.id, op, data);
            if matches!(op, Op::Truncate(_) | Op::RemoveGroup) {
                shared.call_recycler(&mut memory);
            }
        }
        memory.batch.waiters.extend(done);
        drop(memory);
        shared.wake_writer.notify_one();
        shared.on_write.get().inspect(|wake| wake());
    }
}
