//! The fairness keys that have messages due, each under a small number.

use std::{
    collections::BTreeSet,
    hash::BuildHasher,
    ops::{Index, IndexMut},
};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::{
    ranked::Rank,
    turns::{Newcomer, Standing},
};
use crate::{Key, Seq};

/// Indexing gives a lane in full, and panics for one that is [`Lone`].
#[derive(Debug, Default)]
pub(super) struct Lanes {
    slots: Slab<(Key, Form)>,
    by_key: HashTable<u32>,
    hasher: RandomState,
}

#[derive(Debug)]
pub(super) enum Form {
    Lone(Lone),
    Full(Box<Lane>),
}

/// A lane with one plain message, to which nothing has happened since it arrived. Where most
/// messages have a key of their own, nearly all lanes are like this.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lone {
    pub(super) seq: Seq,
    pub(super) standing: Newcomer,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) waiting: u64,
    /// Its run that draws from no keyed bucket.
    pub(super) plain_run: Option<usize>,
    pub(super) open: OpenRuns,
    pub(super) standing: Standing,
}

/// A lane's runs that are not parked, by their first message. Most lanes have only one.
#[derive(Debug, Default)]
pub(super) struct OpenRuns {
    first: Option<(Rank, usize)>,
    rest: BTreeSet<(Rank, usize)>,
}

impl Lanes {
    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(super) fn find(&self, key: &Key) -> Option<usize> {
        let is_its = |id: &u32| self.slots[*id as usize].0 == *key;
        self.by_key.find(self.hasher.hash_one(key), is_its).map(|id| *id as usize)
    }

    /// The number that the next lane will get.
    pub(super) fn next_id(&self) -> usize {
        self.slots.vacant_key()
    }

    /// Adds the lane of a key that has none.
    pub(super) fn insert(&mut self, key: Key, form: Form) {
        let (hash, id) = (self.hasher.hash_one(&key), self.slots.insert((key, form)));
        let rehash = |id: &u32| self.hasher.hash_one(&self.slots[*id as usize].0);
        self.by_key.insert_unique(hash, id as u32, rehash);
    }

    pub(super) fn remove(&mut self, id: usize) -> (Key, Form) {
        let (key, form) = self.slots.remove(id);
        let entry = self.by_key.find_entry(self.hasher.hash_one(&key), |it| *it as usize == id);
        entry.expect("every lane is listed").remove();
        if self.slots.is_empty() && self.slots.capacity() > 4096 {
            (self.slots, self.by_key) = Default::default();
        }
        (key, form)
    }

    pub(super) fn get(&self, id: usize) -> &(Key, Form) {
        &self.slots[id]
    }

    pub(super) fn form_mut(&mut self, id: usize) -> &mut Form {
        &mut self.slots[id].1
    }

    /// Lets go of its own copy of a key's name, for this one.
    pub(super) fn share_key(&mut self, key: &Key) {
        if let Some(id) = self.find(key) {
            self.slots[id].0 = key.clone();
        }
    }
}

impl Index<usize> for Lanes {
    type Output = Lane;

    fn index(&self, id: usize) -> &Lane {
        match &self.slots[id].1 {
            Form::Full(lane) => lane,
            Form::Lone(_) => unreachable!("a lane is expanded before it is used"),
        }
    }
}

impl IndexMut<usize> for Lanes {
    fn index_mut(&mut self, id: usize) -> &mut Lane {
        match self.form_mut(id) {
            Form::Full(lane) => lane,
            Form::Lone(_) => unreachable!("a lane is expanded before it is used"),
        }
    }
}

impl Form {
    /// A full lane, with no messages yet.
    pub(super) fn empty(standing: Standing) -> Self {
        let open = OpenRuns::default();
        Self::Full(Box::new(Lane { waiting: 0, plain_run: None, open, standing }))
    }
}

impl OpenRuns {
    pub(super) fn first(&self) -> Option<(Rank, usize)> {
        self.first
    }

    pub(super) fn insert(&mut self, head: Rank, run: usize) {
        let new = (head, run);
        match self.first {
            Some(first) if first != new => {
                self.first = Some(first.min(new));
                self.rest.insert(first.max(new));
            }
            _ => self.first = Some(new),
        }
    }

    /// Takes a run out, and says whether it was here under `head`.
    pub(super) fn remove(&mut self, head: Rank, run: usize) -> bool {
        if self.first != Some((head, run)) {
            return self.rest.remove(&(head, run));
        }
        self.first = self.rest.pop_first();
        true
    }
}
