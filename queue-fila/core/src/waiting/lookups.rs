//! Finding waiting messages by when they expire, and by the key that replaces them.

use std::collections::BTreeSet;

use crate::{Message, Millis, Seq};

#[derive(Debug, Default)]
pub(super) struct Lookups {
    pub(super) expiries: BTreeSet<(Millis, Seq)>,
    replaceable: BTreeSet<([u8; 16], Seq)>,
}

impl Lookups {
    pub(super) fn insert(&mut self, seq: Seq, message: &Message) {
        self.expiries.extend(message.expires().map(|expires| (expires, seq)));
        self.replaceable.extend(replace_key(message).map(|key| (key, seq)));
    }

    pub(super) fn remove(&mut self, seq: Seq, message: &Message) {
        message.expires().map(|expires| self.expiries.remove(&(expires, seq)));
        replace_key(message).map(|key| self.replaceable.remove(&(key, seq)));
    }

    pub(super) fn replaced_by(&self, key: [u8; 16]) -> Vec<Seq> {
        self.replaceable.range((key, 0)..=(key, Seq::MAX)).map(|(_, seq)| *seq).collect()
    }
}

fn replace_key(message: &Message) -> Option<[u8; 16]> {
    message.job()?.replace_key
}
