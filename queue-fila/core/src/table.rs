//! An ordered map from mostly consecutive numbers, small per item and cheap to copy.

use std::{
    collections::{BTreeMap, VecDeque, btree_map::Entry},
    hash::Hash,
    sync::Arc,
};

use foldhash::HashMap;

/// Items are kept in chunks of 64 neighbouring numbers, with a bitmap in place of their keys.
///
/// A clone shares the chunks, and a chunk is copied when it is next changed. That lets a checkpoint
/// read millions of messages while the queue goes on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table<T> {
    chunks: BTreeMap<u64, Arc<Chunk<T>>>,
    len: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Chunk<T> {
    present: u64,
    items: VecDeque<T>,
}

impl<T> Chunk<T> {
    /// Where `key`'s item is, or would go.
    fn position(&self, key: u64) -> Result<usize, usize> {
        let bit = 1 << (key % 64);
        let position = (self.present & (bit - 1)).count_ones() as usize;
        if self.present & bit == 0 { Err(position) } else { Ok(position) }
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
        Self { chunks: BTreeMap::new(), len: 0 }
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
        let chunk = self.chunks.get(&(key / 64))?;
        chunk.items.get(chunk.position(key).ok()?)
    }

    /// The item at `key`, to change.
    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let chunk = self.chunks.get_mut(&(key / 64))?;
        let position = chunk.position(key).ok()?;
        Arc::make_mut(chunk).items.get_mut(position)
    }

    /// Puts `item` at `key`, in place of any other.
    pub fn insert(&mut self, key: u64, item: T) {
        let empty = || Arc::new(Chunk { present: 0, items: VecDeque::new() });
        let chunk = Arc::make_mut(self.chunks.entry(key / 64).or_insert_with(empty));
        match chunk.position(key) {
            Ok(position) => chunk.items[position] = item,
            Err(position) => {
                let len = chunk.items.len();
                if len == chunk.items.capacity() {
                    chunk.items.reserve_exact((len * 3).clamp(1, 64 - len));
                }
                chunk.items.insert(position, item);
                chunk.present |= 1 << (key % 64);
                self.len += 1;
            }
        }
    }

    /// Takes out the item at `key`.
    pub fn remove(&mut self, key: u64) -> Option<T> {
        let Entry::Occupied(mut entry) = self.chunks.entry(key / 64) else { return None };
        let position = entry.get().position(key).ok()?;
        let chunk = Arc::make_mut(entry.get_mut());
        let item = chunk.items.remove(position);
        chunk.present &= !(1 << (key % 64));
        self.len -= 1;
        if chunk.present == 0 {
            entry.remove();
        } else if chunk.items.len() * 8 <= chunk.items.capacity() {
            chunk.items.shrink_to_fit();
        }
        item
    }

    /// The items from `start` on, in order.
    pub fn from(&self, start: u64) -> impl Iterator<Item = (u64, &T)> {
        let chunks = self.chunks.range(start / 64..);
        chunks
            .flat_map(|(number, chunk)| chunk.iter(*number))
            .skip_while(move |(key, _)| *key < start)
    }

    /// Every item, in order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.from(0)
    }

    /// The item with the lowest key.
    pub fn first(&self) -> Option<(u64, &T)> {
        let (number, chunk) = self.chunks.first_key_value()?;
        chunk.iter(*number).next()
    }

    /// Adds every key of this table to `set`, a chunk at a time.
    pub(crate) fn add_keys_to(&self, set: &mut Table<()>) {
        for (number, chunk) in &self.chunks {
            let had = set.chunks.get(number).map_or(0, |chunk| chunk.present);
            let present = had | chunk.present;
            let items = vec![(); present.count_ones() as usize].into();
            set.chunks.insert(*number, Arc::new(Chunk { present, items }));
            set.len += u64::from((present & !had).count_ones());
        }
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
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (Table::default(), BTreeMap::new());
        let mut frozen = (table.clone(), model.clone());
        for step in 0..20_000u32 {
            let key = rng.u64(..300);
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
                frozen = (table.clone(), model.clone());
            }
        }
    }
}
