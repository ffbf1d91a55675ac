//! Making a page of a topic's records, while the topic goes on.
//!
//! A page has no gap but at its start. So it ends where it meets one, and the next begins with that.

mod chain;
mod scan;

use bytes::Bytes;
use felix_fila_wire::{
    codec::Reader,
    name::Pattern,
    topic::{Gap, Page, Run, Seek},
};

use crate::{Block, Image};

/// A page ends once this many bytes of blocks have been read for it, even if it is empty.
const READ_BYTES: usize = 16 << 20;

/// Where a read finds a topic.
pub trait Source {
    /// Why a read must stop.
    type Error;

    /// Looks at the topic as it is now. It may have changed by the next look.
    fn look<T>(&self, look: impl FnOnce(&Image) -> T) -> T;

    /// The content of a block's blob, or `None` if it is lost for good.
    fn content(&self, block: &Block) -> Result<Option<Bytes>, Self::Error>;
}

/// What is asked for.
#[derive(Debug, Clone)]
pub struct Query {
    /// Where the page begins.
    pub from: Seek,
    /// Only the streams that this matches. A `from` that counts in a stream needs one's name.
    pub pattern: Option<Pattern>,
    /// The most records.
    pub max_records: usize,
    /// The most bytes, unless the first record has more.
    pub max_bytes: usize,
}

/// A page in the making.
struct Draft<'a, S> {
    source: &'a S,
    page: Page,
    records_left: usize,
    bytes_left: usize,
    bytes_read: usize,
}

/// The page for `query`, with no epoch. It is `None` if that begins past the next record.
pub fn read<S: Source>(source: &S, query: &Query) -> Result<Option<Page>, S::Error> {
    let (first, end) = source.look(|image| (image.first(), image.next));
    let mut draft = Draft {
        source,
        page: Page { end, ..Page::default() },
        records_left: query.max_records,
        bytes_left: query.max_bytes,
        bytes_read: 0,
    };
    draft.page.next = match query.from {
        Seek::Position(position) if position > end => return Ok(None),
        Seek::Position(position) => position.max(1),
        Seek::Earliest | Seek::Seq(_) | Seek::Last(_) => first,
        Seek::Latest => end,
        Seek::Time(time) => draft.position_at(time)?.min(end),
    };
    let is_stored = match query.pattern.as_ref().and_then(Pattern::stream) {
        Some(stream) => draft.follow(stream, query.from)?,
        None => draft.scan(query.pattern.as_ref()).map(|()| true)?,
    };
    Ok(is_stored.then_some(draft.page))
}

impl<S: Source> Draft<'_, S> {
    /// The position of the first record of `time` or later. Notes a gap if such a one is trimmed.
    fn position_at(&mut self, time: u64) -> Result<u64, S::Error> {
        let (block, is_trimmed) = self.source.look(|image| {
            let block = image.blocks.after(|block| block.time < time).next().copied();
            (block, image.trimmed_time >= time.max(1))
        });
        if is_trimmed {
            self.add_gap(None);
        }
        let Some(block) = block else { return Ok(self.page.end) };
        let runs = self.runs(&block, |_| true)?.unwrap_or_default();
        Ok(runs.iter().find(|run| run.time >= time).map_or(block.first, |run| run.position))
    }

    /// The runs of a block whose streams are `wanted`, or `None` if it is lost.
    fn runs(
        &mut self,
        block: &Block,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Option<Vec<Run>>, S::Error> {
        self.bytes_read += block.body.len as usize;
        Ok(self.source.content(block)?.and_then(|content| {
            let mut runs = Vec::new();
            Run::decode_all(&mut Reader::new(&content), wanted, &mut runs).ok()?;
            // A few records must not keep all of their block in memory.
            if runs.iter().map(Run::size_bound).sum::<usize>() < content.len() / 2 {
                runs.iter_mut().for_each(|run| run.records = run.records.copied());
            }
            Some(runs)
        }))
    }

    fn is_full(&self) -> bool {
        self.records_left == 0 || self.bytes_read >= READ_BYTES
    }

    /// Adds as much of `run` as fits, and says whether that was all of it.
    fn add(&mut self, mut run: Run) -> bool {
        let overhead = run.size_bound() - run.records.bytes().len();
        let front = run.split_front(self.records_left, self.bytes_left.saturating_sub(overhead));
        let fits = front.size_bound() <= self.bytes_left || self.page.runs.is_empty();
        if self.records_left == 0 || !fits {
            self.records_left = 0;
            return false;
        }
        let is_whole = run.records.count() == 0;
        self.records_left = if is_whole { self.records_left - front.records.count() } else { 0 };
        self.bytes_left = self.bytes_left.saturating_sub(front.size_bound());
        self.page.next = front.end();
        self.page.runs.push(front);
        is_whole
    }

    /// Notes more that is missing before the first record.
    fn add_gap(&mut self, missed: Option<u64>) {
        let before = self.page.gap.map_or(Some(0), |gap| gap.missed);
        self.page.gap = Some(Gap { missed: before.zip(missed).map(|(a, b)| a + b) });
    }
}
