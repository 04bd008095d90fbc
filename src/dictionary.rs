//! Numbers the distinct values of a column in the order in which they first appear. A load does this for nearly every
//! value, so the table is kept sparse enough that a search mostly ends at its first slot.

use indexmap::IndexSet;

use crate::cpu::tuned;
use crate::text_slice::{BLOCK_BYTES, Block, PADDING, TextSlice};

const VACANT: u32 = u32::MAX;
const KEYS_PER_STEP: usize = 64;
/// The key of a long text starts with this byte, which UTF-8 never has.
const LONG: u8 = 0xfe;

pub trait Key: Copy + Eq {
    fn hash(&self, seeds: &[u64; 4]) -> u64;
}

impl Key for u64 {
    #[inline(always)]
    fn hash(&self, seeds: &[u64; 4]) -> u64 {
        mix(self ^ seeds[0], seeds[1])
    }
}

impl Key for Block {
    #[inline(always)]
    fn hash(&self, seeds: &[u64; 4]) -> u64 {
        let word = |at: usize| u64::from_ne_bytes(self.as_chunks().0[at]) ^ seeds[at];
        mix(word(0), word(1)) ^ mix(word(2), word(3))
    }
}

#[inline(always)]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

/// A hash table that uses open addressing with linear probing.
pub struct Dictionary<K> {
    keys: Vec<K>,
    /// Each slot holds a position in `keys`. The number of slots is a power of two.
    slots: Vec<u32>,
    /// The seeds are random, so that nobody can craft input whose values collide.
    seeds: [u64; 4],
}

impl<K> Default for Dictionary<K> {
    fn default() -> Self {
        Self { keys: Vec::new(), slots: vec![VACANT], seeds: std::array::from_fn(|_| fastrand::u64(..)) }
    }
}

impl<K: Key> Dictionary<K> {
    pub fn keys(&self) -> &[K] {
        &self.keys
    }

    pub fn allocated_bytes(&self) -> usize {
        self.keys.capacity() * size_of::<K>() + size_of_val(&*self.slots)
    }

    /// Returns the key's number, and adds the key if it is new.
    #[inline(always)]
    pub fn index_of(&mut self, key: &K) -> u32 {
        match self.search(key) {
            Ok(index) => index,
            Err(vacant) => self.insert(*key, vacant),
        }
    }

    /// Returns the key's number, or else the slot that it would take.
    #[inline(always)]
    fn search(&self, key: &K) -> Result<u32, usize> {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let mut slot = (key.hash(&self.seeds).wrapping_mul(GOLDEN_RATIO) >> 32) as usize;
        loop {
            slot &= self.slots.len() - 1;
            let index = self.slots[slot];
            match self.keys.get(index as usize) {
                Some(known) if known == key => return Ok(index),
                Some(_) => slot += 1,
                None => return Err(slot),
            }
        }
    }

    #[inline(never)]
    fn insert(&mut self, key: K, vacant: usize) -> u32 {
        let index = self.keys.len() as u32;
        self.keys.push(key);
        self.slots[vacant] = index;
        // A large table may be fuller, since its cache misses cost more than its collisions.
        let wanted = (8 * self.keys.len()).min(2 * self.keys.len() + 16_384);
        if self.slots.len() < wanted {
            self.slots = vec![VACANT; wanted.next_power_of_two()];
            for (index, key) in (0..).zip(&self.keys) {
                let slot = self.search(key).expect_err("the keys are distinct");
                self.slots[slot] = index;
            }
        }
        index
    }
}

/// A short text is its own key. The key of a long one is its position in `long_texts`.
#[derive(Default)]
pub struct TextDictionary {
    keys: Dictionary<Block>,
    long_texts: IndexSet<Box<[u8]>, foldhash::fast::RandomState>,
    long_bytes: usize,
}

impl TextDictionary {
    pub fn count(&self) -> u32 {
        self.keys.keys().len() as u32
    }

    pub fn allocated_bytes(&self) -> usize {
        self.keys.allocated_bytes() + self.long_bytes + self.long_texts.capacity() * 4 * size_of::<usize>()
    }

    /// Appends the number of each text to `indices`, and adds the texts that are new.
    pub fn push_indices<'t>(
        &mut self,
        mut texts: impl ExactSizeIterator<Item = TextSlice<'t>>,
        indices: &mut Vec<u32>,
    ) {
        let known = indices.len();
        indices.resize(known + texts.len(), 0);
        let mut keys = [Block::default(); KEYS_PER_STEP];
        tuned(
            #[inline(always)]
            || {
                // In two short loops, the processor works on more texts at once than it does in one long loop.
                for indices in indices[known..].chunks_mut(KEYS_PER_STEP) {
                    for key in &mut keys[..indices.len()] {
                        let text = texts.next().unwrap_or_default();
                        match text.padded() {
                            Some(padded) => *key = padded,
                            None => *key = self.key_of_long(text.bytes()),
                        }
                    }
                    for (index, key) in indices.iter_mut().zip(&keys) {
                        *index = self.keys.index_of(key);
                    }
                }
            },
        );
    }

    #[inline(never)]
    fn key_of_long(&mut self, text: &[u8]) -> Block {
        let position = self.long_texts.get_index_of(text).unwrap_or_else(|| {
            self.long_bytes += text.len();
            self.long_texts.insert_full(text.into()).0
        });
        let mut key = [LONG; BLOCK_BYTES];
        key[1..5].copy_from_slice(&(position as u32).to_le_bytes());
        key
    }

    pub fn get(&self, index: u32) -> TextSlice<'_> {
        match &self.keys.keys()[index as usize] {
            &[LONG, a, b, c, d, ..] => TextSlice::whole(&self.long_texts[u32::from_le_bytes([a, b, c, d]) as usize]),
            key => TextSlice { rest: key, length: memchr::memchr(PADDING, key).unwrap_or(BLOCK_BYTES) },
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(30))]

        #[test]
        fn texts_are_numbered_as_they_first_appear(texts in prop::collection::vec("(a{29})?[\0aé]{0,5}", 0..1000)) {
            let array = StringArray::from_iter_values(&texts);
            let (mut ours, mut indices) = (TextDictionary::default(), Vec::new());
            for rows in Vec::from_iter(0..texts.len() as u32).chunks(300) {
                ours.push_indices(rows.iter().copied().map(TextSlice::of_rows(&array)), &mut indices);
            }
            let mut plain = IndexSet::new();
            for (row, text) in texts.iter().enumerate() {
                prop_assert_eq!(indices[row] as usize, plain.insert_full(text).0);
                prop_assert_eq!(ours.get(indices[row]).bytes(), text.as_bytes());
            }
            prop_assert_eq!(ours.count() as usize, plain.len());
        }
    }
}
