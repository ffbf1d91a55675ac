//! What a hub keeps so that pattern subscriptions that have ended can be resumed.

use std::collections::VecDeque;
use std::sync::Arc;

use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::name::Pattern;
use hashlink::LinkedHashMap;

use crate::cursor::{Cursor, Offsets};
use crate::limits::FORGOTTEN_STREAMS;

/// What an ended subscription takes in memory, besides its pattern and its cursor's lists.
const ENTRY_BYTES: usize = 256;

/// The cursors of ended pattern subscriptions, and the streams forgotten since they ended.
#[derive(Debug, Default)]
pub(crate) struct Resumable {
    /// By the epoch of the subscription's positions, in the order in which they ended.
    ended: LinkedHashMap<u64, Ended>,
    bytes: usize,
    /// The latest streams forgotten, each with the place of its last event.
    forgotten: VecDeque<(Arc<str>, Position)>,
    forgotten_total: u64,
}

#[derive(Debug)]
struct Ended {
    pattern: Pattern,
    cursor: Box<Cursor>,
    /// How many streams had been forgotten by then. None that it matched was while it lasted.
    forgotten_before: u64,
}

impl Resumable {
    /// Keeps a cursor, and lets go of the oldest until all fit `max_bytes`.
    pub(crate) fn keep(
        &mut self,
        epoch: u64,
        pattern: Pattern,
        cursor: Box<Cursor>,
        max_bytes: usize,
    ) {
        let ended = Ended { pattern, cursor, forgotten_before: self.forgotten_total };
        if ended.bytes() > max_bytes {
            return;
        }
        self.bytes += ended.bytes();
        self.ended.insert(epoch, ended);
        while self.bytes > max_bytes
            && let Some((_, oldest)) = self.ended.pop_front()
        {
            self.bytes -= oldest.bytes();
        }
    }

    /// Notes that the hub has forgotten a stream whose last event was at `last`.
    pub(crate) fn note_forgotten(&mut self, stream: &str, last: Position) {
        if self.ended.is_empty() || last.seq == 0 {
            return;
        }
        if self.forgotten.len() == FORGOTTEN_STREAMS {
            self.forgotten.pop_front();
        }
        self.forgotten.push_back((stream.into(), last));
        self.forgotten_total += 1;
    }

    /// As [`Cursor::offsets_at`], if the subscription that gave `position` is remembered. They
    /// are not exact either if a stream may have been forgotten with events that it missed.
    pub(crate) fn offsets_at(
        &self,
        pattern: &Pattern,
        position: Position,
    ) -> Option<(Offsets, bool)> {
        let ended = self.ended.get(&position.epoch).filter(|ended| ended.pattern == *pattern)?;
        let (offsets, is_exact) = ended.cursor.offsets_at(position.seq);
        let since = (self.forgotten_total - ended.forgotten_before) as usize;
        let is_missed = |(stream, last): &(Arc<str>, Position)| {
            pattern.matches(stream) && offsets.get(&last.epoch).is_none_or(|&next| next <= last.seq)
        };
        let has_lost =
            since > self.forgotten.len() || self.forgotten.iter().rev().take(since).any(is_missed);
        Some((offsets, is_exact && !has_lost))
    }
}

impl Ended {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.pattern.as_str().len() + self.cursor.bytes()
    }
}
