//! Messages in the order in which one key's go: by priority, and then by age.

use std::{cmp::Reverse, collections::BTreeSet};

use super::seq_set::SeqSet;
use crate::{Message, Seq};

/// A message's place in that order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(Reverse<i16>, pub(super) Seq);

impl Rank {
    pub(super) fn of(seq: Seq, message: &Message) -> Self {
        Self(Reverse(message.priority()), seq)
    }

    /// That of a message without a priority.
    pub(super) fn usual(seq: Seq) -> Self {
        Self(Reverse(0), seq)
    }
}

/// Those without a priority are kept apart, in far less memory.
#[derive(Debug, Default)]
pub(super) struct Ranked {
    usual: SeqSet,
    others: BTreeSet<Rank>,
}

impl Ranked {
    pub(super) fn insert(&mut self, rank: Rank) {
        match rank {
            Rank(Reverse(0), seq) => self.usual.insert(seq),
            _ => self.others.insert(rank),
        };
    }

    pub(super) fn remove(&mut self, rank: Rank) {
        match rank {
            Rank(Reverse(0), seq) => self.usual.remove(seq),
            _ => self.others.remove(&rank),
        };
    }

    pub(super) fn first(&self) -> Option<Rank> {
        self.usual.first().map(Rank::usual).into_iter().chain(self.others.first().copied()).min()
    }

    pub(super) fn len(&self) -> usize {
        self.usual.len() + self.others.len()
    }

    /// Those without a priority, in order.
    pub(super) fn usual(&self) -> impl Iterator<Item = Seq> {
        self.usual.iter()
    }
}
