//! The gaps that lie at one place in a backlog.

use std::collections::VecDeque;

use felix_fila_wire::felix::delivery::Gap;

/// How many gaps a backlog counts before those of a pattern become one of unknown size.
pub const MAX_GAPS: usize = 1024;

/// Gaps with no event between them, oldest first. Never empty once one is added.
#[derive(Debug, Default)]
pub(crate) struct Gaps {
    list: VecDeque<Gap>,
    /// Whether the list is one unknown gap that stands for every later gap too.
    collapsed: bool,
}

impl Gaps {
    /// Adds `gap`. `total` counts the gaps of the whole backlog.
    pub(crate) fn add(&mut self, gap: Gap, total: &mut usize) {
        if self.collapsed || self.extend(&gap) {
            return;
        }
        // Each place may count one stream's gaps however many there are in all, so a
        // subscription to one stream always learns what it missed.
        let another_stream = match (self.list.back(), &gap) {
            (Some(Gap::Counted { stream: a, .. }), Gap::Counted { stream: b, .. }) => a != b,
            _ => false,
        };
        if (another_stream && *total >= MAX_GAPS) || self.list.len() >= MAX_GAPS {
            *total -= self.list.len() - 1;
            *self = Self { list: [Gap::Unknown].into(), collapsed: true };
        } else {
            *total += 1;
            self.list.push_back(gap);
        }
    }

    /// Makes an earlier gap cover `gap`, if one ends where it starts.
    fn extend(&mut self, gap: &Gap) -> bool {
        let Gap::Counted { stream, first, count } = gap else {
            return self.list.back() == Some(&Gap::Unknown);
        };
        for earlier in self.list.iter_mut().rev() {
            if let Gap::Counted { stream: name, first: start, count: len } = earlier
                && (start.epoch, start.seq + *len) == (first.epoch, first.seq)
                && name == stream
            {
                *len += count;
                return true;
            }
        }
        false
    }

    pub(crate) fn pop(&mut self, total: &mut usize) -> Option<Gap> {
        self.list.pop_front().inspect(|_| *total -= 1)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }
}
