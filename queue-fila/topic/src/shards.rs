//! A map that is small for each entry, and cheap to copy.

use std::{collections::BTreeMap, sync::Arc};

use ring::digest::{Context, SHA256};

/// How many leading bits of an id pick its shard.
const SHARD_BITS: u32 = 12;

/// Stands for a name: 16 bytes of its SHA-256. These are stored, so the hash is part of the format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub [u64; 2]);

impl Id {
    /// That of a stream.
    pub fn of_stream(stream: &str) -> Self {
        Self::hash(&[stream])
    }

    /// That of an idempotency key. No stream's name has a space.
    pub(crate) fn of_key(stream: &str, key: &str) -> Self {
        Self::hash(&[stream, " ", key])
    }

    /// That of a producer. Its number is mixed, since a client need not have drawn it at random.
    pub fn of_producer(producer: u64) -> Self {
        Self([producer.wrapping_mul(0x9e37_79b9_7f4a_7c15), producer])
    }

    fn hash(texts: &[&str]) -> Self {
        let mut context = Context::new(&SHA256);
        texts.iter().for_each(|text| context.update(text.as_bytes()));
        let digest = context.finish();
        let (halves, _) = digest.as_ref().as_chunks();
        Self([halves[0], halves[1]].map(u64::from_le_bytes))
    }

    fn shard(self) -> u16 {
        (self.0[0] >> (64 - SHARD_BITS)) as u16
    }
}

/// Sorted runs of entries. A clone shares them, and each is copied when it is next changed. That lets
/// a checkpoint read a million streams while the topic goes on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shards<V> {
    shards: BTreeMap<u16, Arc<Vec<(Id, V)>>>,
    len: u64,
}

impl<V> Default for Shards<V> {
    fn default() -> Self {
        Self { shards: BTreeMap::new(), len: 0 }
    }
}

impl<V: Clone> Shards<V> {
    /// How many entries it has.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The entry under `id`.
    pub fn get(&self, id: Id) -> Option<&V> {
        let shard = self.shards.get(&id.shard())?;
        shard.binary_search_by_key(&id, |(id, _)| *id).ok().map(|at| &shard[at].1)
    }

    /// The entry under `id`, which is made if need be.
    pub fn entry(&mut self, id: Id) -> &mut V
    where
        V: Default,
    {
        let shard = Arc::make_mut(self.shards.entry(id.shard()).or_default());
        let at = shard.binary_search_by_key(&id, |(id, _)| *id).unwrap_or_else(|at| {
            if shard.len() == shard.capacity() {
                shard.reserve_exact(1 + shard.len() / 8);
            }
            shard.insert(at, (id, V::default()));
            self.len += 1;
            at
        });
        &mut shard[at].1
    }

    /// Every entry, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Id, &V)> {
        self.shards.values().flat_map(|shard| shard.iter().map(|(id, value)| (*id, value)))
    }

    /// Every value, to change. This copies what a clone shares.
    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.shards.values_mut().flat_map(Arc::make_mut).map(|(_, value)| value)
    }

    /// Shows `keep` each entry that `is_stale`, of one shard that `turn` picks, and drops it unless
    /// that says otherwise.
    pub(crate) fn sweep(
        &mut self,
        turn: u64,
        is_stale: impl Fn(&V) -> bool,
        mut keep: impl FnMut(&mut V) -> bool,
    ) {
        // An odd step visits every shard, and spreads the turns over those that exist.
        let wanted = (turn.wrapping_mul(2531) % (1 << SHARD_BITS)) as u16;
        let next = self.shards.range(wanted..).next().or(self.shards.first_key_value());
        let Some((&number, _)) = next.filter(|(_, it)| it.iter().any(|(_, value)| is_stale(value)))
        else {
            return;
        };
        let shard = Arc::make_mut(self.shards.entry(number).or_default());
        self.len -= shard.len() as u64;
        shard.retain_mut(|(_, value)| !is_stale(value) || keep(value));
        self.len += shard.len() as u64;
        match shard.len() {
            0 => drop(self.shards.remove(&number)),
            len => shard.shrink_to(len + len / 4),
        }
    }
}
