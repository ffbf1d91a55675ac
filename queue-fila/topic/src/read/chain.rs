//! Reading one stream, by the link from each of its runs to the record before.

use std::collections::VecDeque;

use felix_fila_wire::topic::{Run, Seek};

use super::{Draft, Source};
use crate::{Id, Image, Mark};

/// The record to walk back from for those that reach `wanted` in both numbers: the next one with a
/// mark, or else the stream's `last`.
fn next_mark(image: &Image, id: Id, wanted: Mark, last: Mark) -> Mark {
    let first = wanted.position.max(image.first());
    let marked = image.marks.get(id).and_then(|marks| {
        marks.get(marks.partition_point(|mark| mark.seq < wanted.seq || mark.position < first))
    });
    marked.copied().filter(|mark| mark.seq < last.seq).unwrap_or(last)
}

impl<S: Source> Draft<'_, S> {
    /// Adds the records of `stream`, from the page's `next` or the sequence number that `from` says.
    /// False means that the stream has not come that far.
    pub(super) fn follow(&mut self, stream: &str, from: Seek) -> Result<bool, S::Error> {
        let id = Id::of_stream(stream);
        let (head, floor, first, end) = self
            .source
            .look(|image| (image.streams.get(id).copied(), image.floor, image.first(), image.next));
        let last = head.map_or(Mark { seq: floor, position: 0 }, |head| head.last);
        // 0 stands for any.
        let mut wanted = match from {
            Seek::Seq(seq) if seq > last.seq + 1 => return Ok(false),
            Seek::Seq(seq) => Mark { seq: seq.max(1), position: 0 },
            Seek::Last(count) => Mark { seq: last.seq.saturating_sub(count) + 1, position: 0 },
            _ => Mark { seq: 0, position: self.page.next },
        };
        // Once a stream has been forgotten, a jump in the numbers does not tell how many are missing.
        let count = |from: u64, to: u64| (floor == 0 && from > 0).then(|| to - from);
        let may_be_forgotten = floor > 0 && wanted.seq == 0 && wanted.position < first;
        self.page.end = end;
        while last.seq >= wanted.seq && last.position >= wanted.position.max(1) {
            if self.is_full() {
                return Ok(true);
            }
            let top = self.source.look(|image| next_mark(image, id, wanted, last));
            for run in self.walk(stream, top.position, wanted)? {
                let is_broken = match wanted.seq {
                    0 if run.previous == 0 => may_be_forgotten,
                    0 => run.previous >= wanted.position,
                    seq => run.seq > seq,
                };
                if !self.bridge(is_broken.then(|| count(wanted.seq, run.seq)), wanted, run.position)
                {
                    return Ok(true);
                }
                wanted = Mark { seq: run.end_seq(), position: run.end() };
                let is_whole = self.add(run);
                self.page.next_seq = self.page.runs.last().map(Run::end_seq);
                if !is_whole {
                    return Ok(true);
                }
            }
            if wanted.seq <= top.seq {
                if !self.bridge(Some(count(wanted.seq, top.seq + 1)), wanted, top.position + 1) {
                    return Ok(true);
                }
                wanted = Mark { seq: top.seq + 1, position: top.position + 1 };
                (self.page.next, self.page.next_seq) = (wanted.position, Some(wanted.seq));
            }
        }
        let is_gone = head.is_none() && (may_be_forgotten || (1..=floor).contains(&wanted.seq));
        if self.bridge(is_gone.then_some(None), wanted, end) {
            (self.page.next, self.page.next_seq) = (end, Some(last.seq + 1));
        }
        Ok(true)
    }

    /// Says whether the page may go on at `to`, given the records that are `missing` since `from`
    /// and any hole. Before its first record it may, after a gap.
    fn bridge(&mut self, missing: Option<Option<u64>>, from: Mark, to: u64) -> bool {
        let has_hole = from.position > 0 && self.source.look(|it| it.has_hole(from.position, to));
        let Some(missed) = has_hole.then_some(None).or(missing) else { return true };
        if self.page.runs.is_empty() {
            self.add_gap(missed);
        }
        self.page.runs.is_empty()
    }

    /// The stream's runs that reach `wanted`, up to the block that has `top`. Where a link leads to a
    /// block that is lost, it tries those before that one by one.
    fn walk(&mut self, stream: &str, top: u64, wanted: Mark) -> Result<VecDeque<Run>, S::Error> {
        let (mut found, mut at, mut below) = (VecDeque::new(), top, self.page.end);
        while at >= wanted.position.max(1)
            && let Some(block) = self.source.look(|image| image.blocks.at_or_before(at).copied())
        {
            let mut runs = self.runs(&block, |name| name == stream)?.unwrap_or_default();
            runs.retain(|run| run.position < below);
            (at, below) = match runs.first() {
                Some(oldest) if oldest.seq <= wanted.seq => (0, 0),
                Some(oldest) => (oldest.previous.min(block.first - 1), oldest.position),
                None => (block.first - 1, below),
            };
            let reaches = |run: &Run| run.end_seq() > wanted.seq && run.end() > wanted.position;
            for mut run in runs.into_iter().rev().filter(reaches) {
                let (seqs, positions) = (
                    wanted.seq.saturating_sub(run.seq),
                    wanted.position.saturating_sub(run.position),
                );
                run.skip(seqs.max(positions));
                found.push_front(run);
            }
        }
        Ok(found)
    }
}
