//! The hash table that takes a batch's changes. Unlike a general map, it costs one cache miss for each key, and that
//! miss can overlap with the next key's. It also grows one shard at a time, so that growing never stalls the stream or
//! doubles the table's memory.

use super::key::{Key, scale};
use crate::error::Result;
use crate::varint;

const SHARD_BITS: u32 = 6;
/// Marks an empty slot. A real key is no more likely to equal this than to collide with another key.
const VACANT: Key = Key::LEAST;

pub struct Memtable {
    /// A key's top bits choose its shard, so the shards are in the order of their keys.
    shards: Vec<Shard>,
    len: usize,
}

/// A hash table that uses open addressing with linear probing.
#[derive(Default)]
struct Shard {
    slots: Vec<Key>,
    len: usize,
    /// For each slot, where its value starts in `values`. This stays empty as long as every value is.
    starts: Vec<u32>,
    /// Each value follows its length. The first value is the empty one.
    values: Vec<u8>,
}

impl Default for Memtable {
    fn default() -> Self {
        Self { shards: (0..1 << SHARD_BITS).map(|_| Shard::default()).collect(), len: 0 }
    }
}

impl Memtable {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> usize {
        self.shards
            .iter()
            .map(|shard| size_of_val(&*shard.slots) + size_of_val(&*shard.starts) + shard.values.len())
            .sum()
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<&[u8]> {
        let shard = &self.shards[shard_of(key)];
        let slot = (shard.len > 0).then(|| shard.slot_for(key))?;
        (shard.slots[slot] == key).then(|| shard.value(slot))
    }

    /// Returns whether the key is new to the table.
    #[inline]
    pub fn insert(&mut self, key: Key, value: &[u8]) -> bool {
        let number = shard_of(key);
        let shard = &mut self.shards[number];
        if shard.len * 5 >= shard.slots.len() * 4 {
            // Shards start at different sizes, so that they fill up at different times.
            shard.grow((2 * shard.slots.len()).max(16 + number % 16));
        }
        let slot = shard.slot_for(key);
        let is_new = std::mem::replace(&mut shard.slots[slot], key) == VACANT;
        if !value.is_empty() || !shard.starts.is_empty() {
            shard.set_value(slot, value);
        }
        shard.len += usize::from(is_new);
        self.len += usize::from(is_new);
        is_new
    }

    /// Brings the keys' slots into the CPU cache. The loads do not depend on each other, so their misses overlap.
    pub fn prefetch(&self, keys: &[Key]) {
        let touch = |&key: &Key| {
            let shard = &self.shards[shard_of(key)];
            let home = shard.home(key);
            let word = |at: usize| shard.slots.get(at).map_or(0, |slot| slot.0);
            word(home) ^ word(home + 4) ^ shard.starts.get(home).map_or(0, |start| u64::from(*start))
        };
        std::hint::black_box(keys.iter().map(touch).fold(0, |all, word| all ^ word));
    }

    /// Splits the table into at most `count` ranges of keys, in ascending order.
    pub fn into_ranges(self, count: usize) -> Vec<KeyRange> {
        let size = self.shards.len().div_ceil(count);
        let mut shards = self.shards.into_iter().peekable();
        std::iter::from_fn(|| shards.peek().is_some().then(|| KeyRange(shards.by_ref().take(size).collect()))).collect()
    }
}

/// Neighbouring shards that were taken out of a table.
pub struct KeyRange(Vec<Shard>);

impl KeyRange {
    /// Visits the keys in ascending order, and frees each shard once it is done.
    pub fn drain_sorted(self, mut visit: impl FnMut(Key, &[u8]) -> Result<()>) -> Result<()> {
        for shard in self.0.into_iter().filter(|shard| shard.len > 0) {
            shard
                .sorted_slots()
                .into_iter()
                .try_for_each(|slot| visit(shard.slots[slot as usize], shard.value(slot as usize)))?;
        }
        Ok(())
    }
}

fn shard_of(key: Key) -> usize {
    (key.0 >> (u64::BITS - SHARD_BITS)) as usize
}

impl Shard {
    /// Returns the slot at which probing for the key starts. It follows from the key's low half, because keys that
    /// arrive in ascending order would otherwise form one long cluster.
    #[inline]
    fn home(&self, key: Key) -> usize {
        scale(key.1, self.slots.len())
    }

    /// Returns the slot that holds the key, or would hold it. The search ends because a shard is never full.
    #[inline]
    fn slot_for(&self, key: Key) -> usize {
        let mut at = self.home(key);
        while self.slots[at] != key && self.slots[at] != VACANT {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        at
    }

    #[inline]
    fn value(&self, slot: usize) -> &[u8] {
        self.starts
            .get(slot)
            .and_then(|&start| varint::take_bytes(&mut &self.values[start as usize..]))
            .unwrap_or_default()
    }

    fn set_value(&mut self, slot: usize, value: &[u8]) {
        if self.starts.is_empty() {
            (self.starts, self.values) = (vec![0; self.slots.len()], vec![0]);
        }
        let mut rest = &self.values[self.starts[slot] as usize..];
        if varint::take(&mut rest) == Some(value.len() as u64) {
            let start = self.values.len() - rest.len();
            return self.values[start..start + value.len()].copy_from_slice(value);
        }
        self.starts[slot] = self.values.len().try_into().expect("the table is flushed long before a shard has 4 GiB");
        varint::push_bytes(value, &mut self.values);
    }

    #[cold]
    fn grow(&mut self, size: usize) {
        let slots = std::mem::replace(&mut self.slots, vec![VACANT; size]);
        let new_starts = vec![0; if self.starts.is_empty() { 0 } else { size }];
        let starts = std::mem::replace(&mut self.starts, new_starts);
        for (old, key) in slots.into_iter().enumerate().filter(|&(_, key)| key != VACANT) {
            let slot = self.slot_for(key);
            self.slots[slot] = key;
            if let Some(&start) = starts.get(old) {
                self.starts[slot] = start;
            }
        }
    }

    /// Returns the occupied slots in the order of their keys. Keys are spread evenly, so a counting sort by their
    /// leading bits leaves only neighbours to compare.
    fn sorted_slots(&self) -> Vec<u32> {
        let occupied = || (0..).zip(&self.slots).filter(|(_, key)| **key != VACANT);
        let bucket = |key: &Key| scale(key.0 << SHARD_BITS, self.len);
        let mut ends = vec![0_u32; self.len + 1];
        occupied().for_each(|(_, key)| ends[bucket(key) + 1] += 1);
        (1..ends.len()).for_each(|at| ends[at] += ends[at - 1]);
        let mut sorted = vec![0; self.len];
        for (slot, key) in occupied() {
            sorted[ends[bucket(key)] as usize] = slot;
            ends[bucket(key)] += 1;
        }
        let mut start = 0;
        for end in ends.into_iter().map(|end| end as usize) {
            if end > start + 1 {
                sorted[start..end].sort_unstable_by_key(|&slot| self.slots[slot as usize]);
            }
            start = end;
        }
        sorted
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(20))]

        #[test]
        fn it_holds_what_a_plain_map_does(changes in prop::collection::vec((0..8000_i64, 0..3_usize, any::<u8>()), 0..8000)) {
            let mut ours = Memtable::default();
            let mut plain = BTreeMap::new();
            for (number, length, byte) in changes {
                let (key, value) = (VACANT.in_window(number), vec![byte; length * 100]);
                ours.prefetch(&[key]);
                prop_assert_eq!(ours.get(key), plain.get(&key).map(Vec::as_slice));
                prop_assert_eq!(ours.insert(key, &value), plain.insert(key, value).is_none());
            }
            let mut drained = Vec::new();
            for range in ours.into_ranges(3) {
                range.drain_sorted(|key, value| { drained.push((key, value.to_vec())); Ok(()) }).unwrap();
            }
            prop_assert_eq!(drained, Vec::from_iter(plain));
        }
    }
}
