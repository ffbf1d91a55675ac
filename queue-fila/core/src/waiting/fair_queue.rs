//! Members in the order of their virtual times, as in start-time fair queueing.

use std::collections::{BTreeMap, btree_map::Entry};

use slab::Slab;

/// A virtual time. A delivery moves its key's on by [`UNIT`] divided by the key's weight, so serving
/// the lowest first shares deliveries by weight.
pub(super) type Tag = u128;

/// One message for each unit of weight. Every weight up to 40 divides it.
pub(super) const UNIT: u64 = 5_342_931_457_063_200;

/// Names a member's place, until it is removed.
pub(super) type Ticket = u32;

/// Many members have the same tag, so those of one tag form a circular list.
#[derive(Debug, Default)]
pub(super) struct FairQueue {
    /// The first place of each tag.
    heads: BTreeMap<Tag, Ticket>,
    places: Slab<Place>,
}

#[derive(Debug, Clone, Copy)]
struct Place {
    member: u32,
    previous: Ticket,
    next: Ticket,
}

impl FairQueue {
    /// Adds a member behind those with the same tag.
    pub(super) fn push_back(&mut self, tag: Tag, member: usize) -> Ticket {
        let (ticket, member) = (self.places.vacant_key() as Ticket, member as u32);
        self.places.insert(Place { member, previous: ticket, next: ticket });
        let head = *self.heads.entry(tag).or_insert(ticket);
        self.link(self.places[head as usize].previous, ticket);
        self.link(ticket, head);
        ticket
    }

    /// Adds a member ahead of those with the same tag.
    pub(super) fn push_front(&mut self, tag: Tag, member: usize) -> Ticket {
        let ticket = self.push_back(tag, member);
        self.heads.insert(tag, ticket);
        ticket
    }

    pub(super) fn front(&self) -> Option<(Tag, usize)> {
        let (tag, head) = self.heads.first_key_value()?;
        Some((*tag, self.places[*head as usize].member as usize))
    }

    /// Takes out the member that was added with `tag`, and got `ticket`.
    pub(super) fn remove(&mut self, tag: Tag, ticket: Ticket) {
        let Place { previous, next, .. } = self.places.remove(ticket as usize);
        let mut head = match self.heads.first_entry() {
            // The usual case, which needs no search.
            Some(first) if *first.key() == tag => first,
            _ => match self.heads.entry(tag) {
                Entry::Occupied(head) => head,
                Entry::Vacant(_) => unreachable!("a member keeps its tag while it has a place"),
            },
        };
        if next == ticket {
            head.remove();
        } else {
            if *head.get() == ticket {
                head.insert(next);
            }
            self.link(previous, next);
        }
        if self.places.is_empty() && self.places.capacity() > 4096 {
            self.places = Slab::new();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// Its members, in no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        self.places.iter().map(|(_, place)| place.member as usize)
    }

    fn link(&mut self, previous: Ticket, next: Ticket) {
        self.places[previous as usize].next = next;
        self.places[next as usize].previous = previous;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_go_by_tag_and_then_by_the_end_that_they_joined() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut queue, mut model) = (FairQueue::default(), Vec::<(Tag, usize, Ticket)>::new());
        for member in 0..20_000 {
            let tag = rng.u128(..8);
            if rng.u32(..100) < [60, 35][member / 500 % 2] {
                let (at, ticket) = match rng.bool() {
                    true => (model.partition_point(|it| it.0 <= tag), queue.push_back(tag, member)),
                    false => {
                        (model.partition_point(|it| it.0 < tag), queue.push_front(tag, member))
                    }
                };
                model.insert(at, (tag, member, ticket));
            } else if !model.is_empty() {
                let (tag, _, ticket) = model.remove(rng.usize(..model.len()) * rng.usize(..2));
                queue.remove(tag, ticket);
            }
            assert_eq!(queue.front(), model.first().map(|it| (it.0, it.1)));
            assert_eq!((queue.is_empty(), queue.iter().count()), (model.is_empty(), model.len()));
        }
    }
}
