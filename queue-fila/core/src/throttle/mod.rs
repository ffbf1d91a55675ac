//! Throttles: which buckets a message draws from, and how leaders ask for tokens.

mod grantor;
mod window;

use std::{fmt::Write, sync::Arc};

pub use grantor::{Grantor, Terms, Usage};

use crate::{Fields, Key, Micros, Millis, Selector};

/// How much of a value stands in a bucket's key. A hash stands for the rest.
const VALUE_BYTES: usize = 128;

/// At most `count` deliveries in any `window`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit {
    /// How many.
    pub count: u32,
    /// In how long.
    pub window: Millis,
}

/// One throttle, as a queue's leader knows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    /// Its name.
    pub name: Arc<str>,
    /// The values that key its buckets. With none, there is one bucket.
    pub by: Vec<Selector>,
    /// Messages that lack one of those values go free, instead of sharing a bucket.
    pub skip_missing: bool,
    /// Its limits. The grantor enforces them; a leader only notices that they changed.
    pub limits: Vec<Limit>,
    /// They count costs, not deliveries.
    pub by_cost: bool,
    /// The lowest count among those that an operator has set.
    pub operator_count: Option<u32>,
}

/// One count of deliveries.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket {
    /// Its throttle's name.
    pub throttle: Arc<str>,
    /// Its key, which is empty for the shared bucket. Long windows store it, so its form is fixed.
    pub key: Arc<str>,
}

/// The keyed buckets that a message draws from. Messages of one class wait together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Class(Option<Arc<[Bucket]>>);

impl Class {
    /// The class of a message under `rules`.
    pub(crate) fn of(rules: &[Rule], key: &Key, fields: &dyn Fields) -> Self {
        let keyed = rules.iter().filter(|rule| !rule.by.is_empty());
        keyed.filter_map(|rule| rule.bucket(key, fields)).collect()
    }

    /// Its buckets.
    pub fn buckets(&self) -> &[Bucket] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl FromIterator<Bucket> for Class {
    fn from_iter<I: IntoIterator<Item = Bucket>>(buckets: I) -> Self {
        let buckets: Vec<Bucket> = buckets.into_iter().collect();
        Self((!buckets.is_empty()).then(|| buckets.into()))
    }
}

impl Rule {
    pub(crate) fn shared_bucket(&self) -> Bucket {
        Bucket { throttle: self.name.clone(), key: Arc::default() }
    }

    /// The bucket that a message of `class` draws from, if it does.
    pub(crate) fn bucket_among(&self, class: &Class) -> Option<Bucket> {
        match self.by.is_empty() {
            true => Some(self.shared_bucket()),
            false => class.buckets().iter().find(|bucket| bucket.throttle == self.name).cloned(),
        }
    }

    /// Why a message can never be delivered at `cost`, if an operator's limit is the reason.
    pub(crate) fn refusal(&self, cost: u32) -> Option<String> {
        let (most, name) = (self.operator_count.filter(|most| *most < cost)?, &self.name);
        Some(format!("its cost of {cost} can never fit the {most} of throttle \"{name}\""))
    }

    /// Whether a message's bucket depends on what is kept on disk.
    pub(crate) fn reads_body(&self) -> bool {
        self.by.iter().any(|selector| *selector != Selector::Key)
    }

    fn bucket(&self, key: &Key, fields: &dyn Fields) -> Option<Bucket> {
        let mut text = String::with_capacity(32);
        for selector in &self.by {
            let Some(value) = selector.select(key, fields) else {
                return (!self.skip_missing).then(|| self.shared_bucket());
            };
            let (head, tail) = value.split_at(value.floor_char_boundary(VALUE_BYTES));
            // With the length in front, no two lists of values give the same text.
            _ = write!(text, "{}:{head}", value.len());
            if !tail.is_empty() {
                _ = write!(text, "{:016x}", fnv1a(tail));
            }
        }
        Some(Bucket { throttle: self.name.clone(), key: text.into() })
    }
}

/// A collision only makes two buckets one, which errs on the side of the limit.
fn fnv1a(text: &str) -> u64 {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// A leader's request for the tokens of messages that it has picked.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Draw {
    /// The buckets that every message draws from.
    pub shared: Class,
    /// The messages, in the order they were picked.
    pub wants: Vec<Want>,
    /// The tokens that it will not spend, and wants no others for.
    pub refunds: Vec<Refund>,
    /// What workers have said of buckets.
    pub corrections: Vec<(Bucket, Correction)>,
    /// How long the tokens are to last, if the throttles' terms allow it.
    pub lease: Micros,
    /// They may be tokens that come free this much later, while their leases are being committed.
    pub ahead: Micros,
}

/// What a worker has said of one bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Correction {
    /// A delivery cost this much more than it declared.
    Excess(u32),
    /// One under this grant cost this much less.
    Unused(u32, Stamp),
    /// Grant nothing for this long.
    Hold(Millis),
}

/// Tokens that were granted together, and are given back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refund {
    /// All their buckets, shared ones too.
    pub buckets: Class,
    /// For how many messages.
    pub count: u32,
    /// What each of those costs.
    pub cost: u32,
    /// Their grant.
    pub stamp: Stamp,
}

/// Some messages of one class. Each gets a token from all its buckets or from none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Want {
    /// Their keyed buckets.
    pub class: Class,
    /// How many they are.
    pub count: u32,
    /// The tokens that each takes of a throttle that counts costs.
    pub cost: u32,
    /// The grant whose tokens for them ran out unused, and are given back.
    pub unused: Option<Stamp>,
}

impl Draw {
    /// The buckets of one want, in the order of its rooms.
    pub(crate) fn buckets<'a>(&'a self, want: &'a Want) -> impl Iterator<Item = &'a Bucket> {
        self.shared.buckets().iter().chain(want.class.buckets())
    }

    /// The answer when no grantor can be reached: nothing now, ask again after `wait`.
    pub fn deny(&self, wait: Micros) -> Grant {
        let buckets = self.wants.iter().flat_map(|want| self.buckets(want));
        Grant {
            granted: vec![0; self.wants.len()],
            rooms: buckets.map(|_| Room { count: 1, wait }).collect(),
            retry_after: Some(wait),
            ..Grant::default()
        }
    }
}

/// The grantor's answer to a [`Draw`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grant {
    /// How many messages of each want got their tokens.
    pub granted: Vec<u32>,
    /// How long after the answer each want's tokens come free.
    pub waits: Vec<Micros>,
    /// What was then left in each bucket of each want.
    pub rooms: Vec<Room>,
    /// How long the draw had been at the grantor's node when it was decided.
    pub queued: Micros,
    /// How long after that its tokens run out.
    pub lease: Micros,
    /// What names this grant when its tokens are given back.
    pub stamp: Stamp,
    /// The tokens of long windows, which must be committed before the leader hears of them.
    pub to_commit: Vec<(Bucket, u32)>,
    /// The grantor may not have had the draw, so its corrections are sent again after this long.
    pub retry_after: Option<Micros>,
}

/// A bucket will have tokens for `count` messages after `wait`. This is advice, not a promise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Room {
    /// How many, at least 1.
    pub count: u32,
    /// After how long to ask for them; 0 is now.
    pub wait: Micros,
}

/// When a grant runs out, and which grantor made it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The grantor's term.
    pub term: u64,
    /// The grantor's time.
    pub at: Micros,
    /// Its tokens replaced unused ones, under the commit of those.
    pub renewed: bool,
}
