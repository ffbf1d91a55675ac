//! A queue that its members can leave from the middle.

use std::collections::BTreeMap;

/// A place in a [`Fifo`]. Later places at the back are larger.
pub(super) type Ticket = i64;

#[derive(Debug, Default)]
pub(super) struct Fifo {
    members: BTreeMap<Ticket, usize>,
    issued: Ticket,
}

impl Fifo {
    pub(super) fn push_back(&mut self, member: usize) -> Ticket {
        self.issued += 1;
        self.members.insert(self.issued, member);
        self.issued
    }

    pub(super) fn push_front(&mut self, member: usize) -> Ticket {
        self.issued += 1;
        self.members.insert(-self.issued, member);
        -self.issued
    }

    pub(super) fn front(&self) -> Option<(Ticket, usize)> {
        self.members.first_key_value().map(|(ticket, member)| (*ticket, *member))
    }

    pub(super) fn remove(&mut self, ticket: Ticket) {
        self.members.remove(&ticket);
    }

    /// No member has a larger ticket than this.
    pub(super) fn issued(&self) -> Ticket {
        self.issued
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        self.members.values().copied()
    }
}
