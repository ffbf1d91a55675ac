//! Members in the order of their virtual times, as in start-time fair queueing.

use std::collections::BTreeMap;

/// A virtual time. A delivery moves its key's on by [`UNIT`] divided by the key's weight, so serving
/// the lowest first shares deliveries by weight.
pub(super) type Tag = u128;

/// One message for each unit of weight. Every weight up to 40 divides it.
pub(super) const UNIT: u64 = 5_342_931_457_063_200;

/// Orders the members that have the same tag.
pub(super) type Ticket = i64;

#[derive(Debug, Default)]
pub(super) struct FairQueue {
    members: BTreeMap<(Tag, Ticket), usize>,
    issued: Ticket,
}

impl FairQueue {
    /// Adds a member behind those with the same tag.
    pub(super) fn push_back(&mut self, tag: Tag, member: usize) -> Ticket {
        self.issued += 1;
        self.members.insert((tag, self.issued), member);
        self.issued
    }

    /// Adds a member ahead of those with the same tag.
    pub(super) fn push_front(&mut self, tag: Tag, member: usize) -> Ticket {
        self.issued += 1;
        self.members.insert((tag, -self.issued), member);
        -self.issued
    }

    pub(super) fn front(&self) -> Option<(Tag, usize)> {
        self.members.first_key_value().map(|((tag, _), member)| (*tag, *member))
    }

    pub(super) fn remove(&mut self, tag: Tag, ticket: Ticket) {
        match self.members.first_entry() {
            // The usual case, which needs no search.
            Some(first) if first.key().1 == ticket => first.remove(),
            _ => self.members.remove(&(tag, ticket)).unwrap_or_default(),
        };
    }

    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        self.members.values().copied()
    }
}
