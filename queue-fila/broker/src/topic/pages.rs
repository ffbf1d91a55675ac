//! Reading a topic on its leader: from the log's cache where that will do, and otherwise from disk.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use felix_fila_admission::Room;
use felix_fila_wire::{
    fila::{Code, WireError},
    topic::{Page, Read, Seek},
};
use fila_core::Progress;
use fila_replication::{Deposed, is_lost};
use fila_topic::{Block, Command, Content, Image, Query, Source};
use tokio::{
    sync::Semaphore,
    task::JoinHandle,
    time::{Instant, timeout_at},
};

use super::Topic;
use crate::{
    bugs::{self, Bug},
    format,
};

/// How long a read waits that has no place to wait in, and how long a binding does once it has passed
/// over records, which the topic must keep until it has heard of that.
const BRIEFLY: Duration = Duration::from_millis(50);

struct Log<'a> {
    topic: &'a Topic,
    may_block: bool,
}

/// Why a block was not read.
enum Unread {
    Uncached,
    /// It is damaged here, and being fetched.
    Healing,
    Failed(fila_log::Error),
}

impl Source for Log<'_> {
    type Error = Unread;

    fn look<T>(&self, look: impl FnOnce(&Image) -> T) -> T {
        self.topic.look(look)
    }

    fn content(&self, block: &Block) -> Result<Option<Bytes>, Unread> {
        let (storage, location) = (&self.topic.node.storage, format::location(block.body));
        let content = match self.may_block {
            false => storage.log.cached(location).ok_or(Unread::Uncached)?,
            true => storage.log.read(location).map_err(|error| {
                let is_damage = storage.report_blob(self.topic.group.id, block.key(), &error);
                if is_damage { Unread::Healing } else { Unread::Failed(error) }
            })?,
        };
        Ok(Some(content).filter(|content| !is_lost(content)))
    }
}

impl Topic {
    /// The page that `read` asks for, in `room`. To wait for a record it needs one of the `places`.
    /// Cancel safe.
    pub(crate) async fn read(
        self: &Arc<Self>,
        read: &Read,
        room: &mut Room,
        places: &Semaphore,
    ) -> Result<Page, WireError> {
        let pattern = read.check().map_err(WireError::invalid)?;
        let (max_records, max_bytes) = (read.max_records as usize, read.max_bytes as usize);
        let mut query = Query { from: read.from, pattern, max_records, max_bytes };
        self.wait_led().await?;
        self.note_progress(read)?;
        // A leader that has been deposed unawares has right records, but may not have the last.
        if !matches!(read.from, Seek::Position(_) | Seek::Seq(_)) {
            self.confirm().await?;
        }
        let mut deadline = Instant::now() + Duration::from_millis(read.wait_ms.into());
        let (mut is_led, mut place) = (self.is_led.subscribe(), None);
        while *is_led.borrow_and_update() {
            let mut page = self.page(&query, room).await?;
            page.gap.take_if(|_| read.binding.is_none() && bugs::is_planted(Bug::GapIsNotShown));
            if let (Some(_), Seek::Position(from)) = (read.binding, query.from) {
                self.count_loss(from, &mut page);
            }
            let is_due = !page.runs.is_empty() || page.gap.is_some() || page.next < page.end;
            let has_passed = read.binding.is_some() && read.from != Seek::Position(page.next);
            if is_due || max_records == 0 {
                return Ok(page);
            } else if has_passed || place.get_or_insert_with(|| places.try_acquire()).is_err() {
                deadline = deadline.min(Instant::now() + BRIEFLY);
            }
            drop(room.take());
            if Instant::now() >= deadline || timeout_at(deadline, is_led.changed()).await.is_err() {
                return Ok(page);
            }
            query.from = Seek::Position(page.next);
        }
        Err(self.leaderless())
    }

    /// Reads the blocks from the first of `parts` to the last, for one to take their place.
    pub(super) fn read_for_merge(
        self: &Arc<Self>,
        parts: &[Block],
    ) -> JoinHandle<Option<Command<Content>>> {
        let (topic, count) = (self.clone(), parts.iter().map(|part| part.count).sum());
        let (first, len) = (parts.first().map_or(0, |part| part.first), parts.len());
        self.node.storage.executor.spawn(move || {
            // Compaction may have moved them since they were chosen.
            let (_pin, log) =
                (topic.node.storage.log.pin(), Log { topic: &topic, may_block: true });
            let parts: Vec<Block> =
                topic.look(|it| it.blocks.from(first).take(len).copied().collect());
            parts.first().filter(|oldest| oldest.first == first)?;
            let contents = parts.iter().map(|part| log.content(part).ok().flatten());
            Some(Command::Merge {
                first,
                count,
                body: Content::Merged(contents.collect::<Option<_>>()?),
            })
        })
    }

    /// A binding reads on only once its queue has committed all before. During a backup the topic goes
    /// on holding what it did, since the backup's copy of that queue may need it.
    fn note_progress(&self, read: &Read) -> Result<(), WireError> {
        let Some((id, lost)) = read.binding else { return Ok(()) };
        if !self.config().bindings.iter().any(|(_, binding)| binding.id == id) {
            return Err(WireError::refused(Code::UNAVAILABLE, "the topic has no such binding"));
        }
        if let Seek::Position(next) = read.from
            && self.node.meta.read(|registry| registry.backups().is_empty())
        {
            // A deposed leader of its queue may still read, from where that had come.
            let mut progress = self.progress.lock();
            if progress.get(&id).is_none_or(|known| known.next <= next) {
                progress.insert(id, Progress { next, lost });
            }
        }
        Ok(())
    }

    /// Counts a binding's gap in the topic's records, where a read of one stream or across a hole could
    /// not say how many of its own are missing.
    fn count_loss(&self, from: u64, page: &mut Page) {
        let resumes_at = page.runs.first().map_or(page.next, |run| run.position);
        if let Some(gap) = page.gap.as_mut().filter(|gap| gap.missed.is_none()) {
            let trimmed =
                self.look(|image| image.count_between(from, resumes_at.min(image.first())));
            gap.missed = Some(trimmed).filter(|count| *count > 0);
        }
    }

    pub(super) async fn confirm(&self) -> Result<(), WireError> {
        match self.node.meta.mesh.is_alone() {
            true => Ok(()),
            false => self.group.confirm().await.map(drop).map_err(Deposed::refusal),
        }
    }

    async fn page(self: &Arc<Self>, query: &Query, room: &mut Room) -> Result<Page, WireError> {
        let mut page = self.stored(query, room).await?;
        if page.is_none() {
            self.confirm().await?;
            page = self.stored(query, room).await?;
        }
        let too_far = || {
            let (name, next) = (&self.name, self.look(|image| image.next));
            WireError::invalid(match query.from {
                Seek::Seq(seq) => format!("the stream has no sequence number {seq} yet"),
                _ => format!("from: topic \"{name}\" has no such position yet; its next is {next}"),
            })
        };
        Ok(Page { epoch: self.config().definition.epoch, ..page.ok_or_else(too_far)? })
    }

    async fn stored(
        self: &Arc<Self>,
        query: &Query,
        room: &mut Room,
    ) -> Result<Option<Page>, WireError> {
        let size = |page: &Option<Page>| page.as_ref().map_or(0, Page::size_bound);
        let cached = fila_topic::read(&Log { topic: self, may_block: false }, query).ok();
        if let Some(page) = cached.filter(|page| room.try_reserve(size(page))) {
            return Ok(page);
        }
        room.reserve(query.max_bytes).await;
        let (storage, topic, query) = (&self.node.storage, self.clone(), query.clone());
        let read = storage.executor.spawn(move || {
            let _pin = topic.node.storage.log.pin();
            fila_topic::read(&Log { topic: &topic, may_block: true }, &query)
        });
        match read.await {
            Ok(Ok(page)) => {
                room.resize(size(&page));
                Ok(page)
            }
            Ok(Err(Unread::Healing)) => {
                storage.wait_for_healing().await;
                let why = "records are damaged on this node, and are being fetched from another";
                Err(WireError::refused(Code::UNAVAILABLE, why))
            }
            // A topic that was deleted has lost its files.
            Ok(Err(Unread::Failed(error))) if !self.stop.is_cancelled() => {
                // This node stops, and the reader goes on at the next leader.
                Err(WireError::refused(Code::UNAVAILABLE, storage.shutdown.fail(error).message))
            }
            _ => Err(self.leaderless()),
        }
    }
}
