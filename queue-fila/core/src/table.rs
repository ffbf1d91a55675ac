//! An ordered map from mostly consecutive numbers, small per item and cheap to copy.

use std::{
    collections::{BTreeMap, VecDeque, btree_map::Entry},
    hash::Hash,
    sync::Arc,
};

use foldhash::HashMap;

/// How many neighbouring numbers share a block.
const BLOCK: u64 = 64 * 64;

/// Items are kept in chunks of 64 neighbouring numbers, with a bitmap in place of their keys, and
/// chunks in blocks of 64 in the same way. That keeps the tree small enough for the processor's
/// cache, which matters when one key's messages lie far apart.
///
/// A clone shares the chunks, and a chunk is copied when it is next changed. That lets a checkpoint
/// read millions of messages while the queue goes on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table<T> {
    blocks: BTreeMap<u64, Chunk<Arc<Chunk<T>>>>,
    len: u64,
}

/// Up to 64 items, by the last six bits of their keys.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Chunk<T> {
    present: u64,
    items: VecDeque<T>,
}

impl<T> Default for Chunk<T> {
    fn default() -> Self {
        Self { present: 0, items: VecDeque::new() }
    }
}

impl<T> Chunk<T> {
    /// Where `key`'s item is, or would go.
    fn position(&self, key: u64) -> Result<usize, usize> {
        let bit = 1 << (key % 64);
        let position = (self.present & (bit - 1)).count_ones() as usize;
        if self.present & bit == 0 { Err(position) } else { Ok(position) }
    }

    fn get(&self, key: u64) -> Option<&T> {
        self.items.get(self.position(key).ok()?)
    }

    fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let position = self.position(key).ok()?;
        self.items.get_mut(position)
    }

    fn get_or_insert_with(&mut self, key: u64, new: impl FnOnce() -> T) -> &mut T {
        let position = self.position(key).unwrap_or_else(|position| {
            let len = self.items.len();
            if len == self.items.capacity() {
                self.items.reserve_exact((len * 3).clamp(1, 64 - len));
            }
            self.items.insert(position, new());
            self.present |= 1 << (key % 64);
            position
        });
        &mut self.items[position]
    }

    fn remove(&mut self, key: u64) -> Option<T> {
        let position = self.position(key).ok()?;
        let item = self.items.remove(position);
        self.present &= !(1 << (key % 64));
        if self.present != 0 && self.items.len() * 8 <= self.items.capacity() {
            self.items.shrink_to_fit();
        }
        item
    }

    fn iter(&self, number: u64) -> impl Iterator<Item = (u64, &T)> {
        let mut left = self.present;
        self.items.iter().map(move |item| {
            let key = number * 64 + u64::from(left.trailing_zeros());
            left &= left - 1;
            (key, item)
        })
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { blocks: BTreeMap::new(), len: 0 }
    }
}

impl<T: Clone> Table<T> {
    /// How many items it has.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The item at `key`.
    pub fn get(&self, key: u64) -> Option<&T> {
        self.blocks.get(&(key / BLOCK))?.get(key / 64)?.get(key)
    }

    /// The item at `key`, to change.
    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let chunk = self.blocks.get_mut(&(key / BLOCK))?.get_mut(key / 64)?;
        chunk.position(key).ok()?;
        Arc::make_mut(chunk).get_mut(key)
    }

    /// Puts `item` at `key`, in place of any other.
    pub fn insert(&mut self, key: u64, item: T) {
        let chunk = self.chunk_mut(key / 64);
        if let Some(old) = chunk.get_mut(key) {
            *old = item;
        } else {
            chunk.get_or_insert_with(key, || item);
            self.len += 1;
        }
    }

    /// Takes out the item at `key`.
    pub fn remove(&mut self, key: u64) -> Option<T> {
        let Entry::Occupied(mut block) = self.blocks.entry(key / BLOCK) else { return None };
        let chunk = block.get_mut().get_mut(key / 64)?;
        chunk.position(key).ok()?;
        let item = Arc::make_mut(chunk).remove(key);
        self.len -= 1;
        if chunk.present == 0 {
            block.get_mut().remove(key / 64);
            if block.get().present == 0 {
                block.remove();
            }
        }
        item
    }

    /// The items from `start` on, in order.
    pub fn from(&self, start: u64) -> impl Iterator<Item = (u64, &T)> {
        self.chunks(start / 64)
            .flat_map(|(number, chunk)| chunk.iter(number))
            .skip_while(move |(key, _)| *key < start)
    }

    /// Every item, in order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.from(0)
    }

    /// The item with the lowest key.
    pub fn first(&self) -> Option<(u64, &T)> {
        let (number, block) = self.blocks.first_key_value()?;
        let (number, chunk) = block.iter(*number).next()?;
        chunk.iter(number).next()
    }

    /// Adds every key of this table to `set`, a chunk at a time.
    pub(crate) fn add_keys_to(&self, set: &mut Table<()>) {
        for (number, chunk) in self.chunks(0) {
            let keys = set.chunk_mut(number);
            let new = (chunk.present & !keys.present).count_ones();
            keys.present |= chunk.present;
            keys.items = vec![(); keys.present.count_ones() as usize].into();
            set.len += u64::from(new);
        }
    }

    /// The chunks from number `start` on.
    fn chunks(&self, start: u64) -> impl Iterator<Item = (u64, &Arc<Chunk<T>>)> {
        let blocks = self.blocks.range(start / 64..);
        blocks
            .flat_map(|(number, block)| block.iter(*number))
            .skip_while(move |(number, _)| *number < start)
    }

    /// The chunk with this number, which the caller must not leave empty.
    fn chunk_mut(&mut self, number: u64) -> &mut Chunk<T> {
        let block = self.blocks.entry(number / 64).or_default();
        Arc::make_mut(block.get_or_insert_with(number, Arc::default))
    }
}

/// Gives back the memory of a hash map that was once far larger than it is.
pub(crate) fn trim<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 4096 && map.len() < map.capacity() / 8 {
        map.shrink_to(map.len() * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_like_a_btree_and_clones_stay_as_they_were() {
        for spacing in [1, 29, 1500] {
            compare_with_a_btree(spacing);
        }
    }

    fn compare_with_a_btree(spacing: u64) {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (Table::default(), BTreeMap::new());
        let mut frozen = (table.clone(), model.clone());
        for step in 0..20_000u32 {
            let key = rng.u64(..300) * spacing;
            if rng.u32(..100) < [90, 10][(step / 2000 % 2) as usize] {
                table.insert(key, step);
                model.insert(key, step);
            } else {
                assert_eq!(table.remove(key), model.remove(&key));
            }
            assert_eq!(table.get(key / 2), model.get(&(key / 2)));
            if step % 100 == 0 {
                assert_eq!(table.len(), model.len() as u64);
                assert!(table.from(key).eq(model.range(key..).map(|(k, v)| (*k, v))));
                assert!(frozen.0.iter().eq(frozen.1.iter().map(|(k, v)| (*k, v))));
                assert_eq!(table.first(), model.first_key_value().map(|(k, v)| (*k, v)));
                let mut keys = Table::default();
                [&table, &frozen.0].iter().for_each(|table| table.add_keys_to(&mut keys));
                let both: std::collections::BTreeSet<_> =
                    model.keys().chain(frozen.1.keys()).copied().collect();
                assert_eq!(keys.len(), both.len() as u64);
                assert!(keys.iter().map(|(key, ())| key).eq(both));
                frozen = (table.clone(), model.clone());
            }
        }
    }
}
