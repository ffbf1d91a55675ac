//! openraft's view of one group's share of the log.

use std::{
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
};

use futures_util::{Stream, TryStreamExt, stream};
use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use tokio::sync::oneshot;

use super::types::{self, Entry, LogId, Types, Vote};
use crate::storage::Storage;

/// How much is read at a time, so that replaying or sending a long log takes little memory.
const READ_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct LogStore {
    pub(super) group: fila_log::Group,
    pub(super) storage: Storage,
    /// The first damaged entry, at which the log seems to end. Such a group writes nothing.
    pub(super) damaged_from: Option<u64>,
}

impl LogStore {
    pub(super) fn new(group: fila_log::Group, storage: Storage) -> Self {
        Self { damaged_from: group.damaged().first().map(|id| id.index), group, storage }
    }

    fn last(&self) -> Option<fila_log::EntryId> {
        match self.damaged_from {
            Some(index) => self.group.id_at(index.checked_sub(1)?).or(self.group.purged()),
            None => self.group.last(),
        }
    }

    /// The indexes of `range` that the log has.
    pub(super) fn present(&self, range: &impl RangeBounds<u64>) -> Range<u64> {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        let after = |id: Option<fila_log::EntryId>| id.map_or(0, |id| id.index + 1);
        start.max(after(self.group.purged()))..end.min(after(self.last()))
    }

    /// The first few entries of `range`.
    pub(super) async fn read(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let stored = match self.group.cached_entries(range.clone(), READ_BYTES) {
            Some(stored) => stored,
            None => {
                let group = self.group.clone();
                self.storage
                    .executor
                    .spawn(move || group.entries(range, READ_BYTES))
                    .await?
                    .map_err(|error| self.storage.shutdown.fail_if_damage(error.into()))?
            }
        };
        stored
            .into_iter()
            .map(|one| types::load_entry(one.id, one.data, Some(one.location.at)))
            .collect()
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.entries_stream(range).await.try_collect().await
    }

    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let store = &*self;
        let parts = stream::try_unfold(self.present(&range), move |range| async move {
            let entries = store.read(range.clone()).await?;
            let rest = entries.last().map(|last| last.log_id.index + 1..range.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(entries.into_iter().map(Ok)), rest)))
        });
        parts.try_flatten()
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(self.present(&(start..end))).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.group.vote().map(types::load_vote))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, last) = (self.group.purged(), self.last());
        Ok(LogState {
            last_purged_log_id: purged.map(types::log_id),
            last_log_id: last.or(purged).map(types::log_id),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let (done, synced) = oneshot::channel();
        self.group.save_vote(types::store_vote(vote), move |result| drop(done.send(result)));
        synced.await.map_err(io::Error::other)?
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        self.group.append(entries.into_iter().map(types::store_entry), move |result| {
            callback.io_completed(result)
        });
        // A log that has failed takes no entries, and openraft would go on to apply them.
        self.storage.log.failure().map_or(Ok(()), |error| Err(error.into()))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.group.truncate_after(last.map(|id| id.index));
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.group.purge(types::entry_id(last));
        Ok(())
    }
}
