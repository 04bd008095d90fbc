//! A hash set for the keys that have no cells and never close. Unlike a general map, it costs one cache miss for each
//! key, and that miss can overlap with the next key's. It also grows one shard at a time, so that growing never stalls
//! the stream or doubles the set's memory.

use super::Key;

const SHARD_BITS: u32 = 6;
/// Marks an empty slot. A real key is no more likely to equal this than to collide with another key.
const VACANT: Key = Key(0, 0);

pub struct KeySet {
    /// A key's top bits choose its shard, so the shards are in the order of their keys.
    shards: Vec<Shard>,
    len: usize,
}

/// A hash table that uses open addressing with linear probing.
struct Shard {
    slots: Vec<Key>,
    len: usize,
    /// Each shard scatters keys by its own random multiplier. Keys often arrive in the slot order of another set, and
    /// would form long clusters if both sets placed them alike.
    multiplier: u64,
}

impl KeySet {
    pub fn new() -> Self {
        let shard = |_| Shard { slots: Vec::new(), len: 0, multiplier: fastrand::u64(..) | 1 };
        Self { shards: (0..1 << SHARD_BITS).map(shard).collect(), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.shards.iter().map(|shard| size_of_val(&shard.slots[..])).sum()
    }

    #[inline]
    pub fn contains(&self, key: Key) -> bool {
        let shard = &self.shards[shard_of(key)];
        shard.len > 0 && shard.slots[shard.place(key)] == key
    }

    #[inline]
    pub fn insert(&mut self, key: Key) {
        let number = shard_of(key);
        let shard = &mut self.shards[number];
        if shard.len * 5 >= shard.slots.len() * 4 {
            // Shards start at different sizes, so that they fill up at different times.
            shard.grow((2 * shard.slots.len()).max(16 + number % 16));
        }
        let place = shard.place(key);
        let is_new = usize::from(std::mem::replace(&mut shard.slots[place], key) == VACANT);
        shard.len += is_new;
        self.len += is_new;
    }

    /// Brings the keys' slots into the CPU cache. The loads do not depend on each other, so their misses overlap.
    pub fn prefetch(&self, keys: &[Key]) {
        if self.len == 0 {
            return;
        }
        let touch = |&key: &Key| {
            let shard = &self.shards[shard_of(key)];
            let word = |at: usize| shard.slots.get(at).map_or(0, |slot| slot.0);
            word(shard.home(key)) ^ word(shard.home(key) + 4)
        };
        std::hint::black_box(keys.iter().map(touch).fold(0, |all, word| all ^ word));
    }

    pub fn iter(&self) -> impl Iterator<Item = Key> {
        self.shards.iter().flat_map(|shard| shard.slots.iter().copied().filter(|&key| key != VACANT))
    }

    pub fn into_sorted(self) -> impl Iterator<Item = Key> {
        self.shards.into_iter().flat_map(|Shard { mut slots, .. }| {
            slots.retain(|&key| key != VACANT);
            slots.sort_unstable();
            slots
        })
    }
}

fn shard_of(key: Key) -> usize {
    (key.0 >> (u64::BITS - SHARD_BITS)) as usize
}

impl Shard {
    /// Returns the slot at which probing for the key starts. These slots keep their order when the shard grows, so
    /// growing moves through memory in a single pass.
    #[inline]
    fn home(&self, key: Key) -> usize {
        ((u128::from(key.1.wrapping_mul(self.multiplier)) * self.slots.len() as u128) >> 64) as usize
    }

    /// Returns the slot that holds the key, or would hold it. The search ends because a shard is never full.
    #[inline]
    fn place(&self, key: Key) -> usize {
        let mut at = self.home(key);
        while self.slots[at] != key && self.slots[at] != VACANT {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        at
    }

    #[cold]
    fn grow(&mut self, size: usize) {
        for key in std::mem::replace(&mut self.slots, vec![VACANT; size]).into_iter().filter(|&key| key != VACANT) {
            let place = self.place(key);
            self.slots[place] = key;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(20))]

        #[test]
        fn it_holds_what_a_plain_set_does(numbers in prop::collection::vec(0..8000_i64, 0..8000)) {
            let mut ours = KeySet::new();
            let mut plain = BTreeSet::new();
            for key in numbers.into_iter().map(|number| VACANT.in_window(number)) {
                ours.prefetch(&[key]);
                prop_assert_eq!(ours.contains(key), !plain.insert(key));
                ours.insert(key);
            }
            prop_assert_eq!(ours.len(), plain.len());
            prop_assert_eq!(&ours.iter().collect::<BTreeSet<_>>(), &plain);
            prop_assert!(ours.into_sorted().eq(plain));
        }
    }
}
