//! A Bloom filter over the keys on disk. Most lookups are for new keys, and this filter answers them without a disk
//! read. The store's own filters cannot, because it does not keep those of bulk-loaded data in memory.

use super::Key;

const KEYS_PER_WORD: usize = 4;
const FIRST_WORDS: usize = 1 << 19;

/// The filter grows by adding parts. Each part is twice as large as the one before, and only the last takes new keys.
#[derive(Default)]
pub struct BloomFilter {
    parts: Vec<Vec<u64>>,
    room: usize,
}

impl BloomFilter {
    pub fn add(&mut self, key: Key) {
        if self.room == 0 {
            let words = FIRST_WORDS << self.parts.len();
            self.parts.push(vec![0; words]);
            self.room = words * KEYS_PER_WORD;
        }
        self.room -= 1;
        let part = self.parts.last_mut().expect("there is room in it");
        let word = key.0 as usize & (part.len() - 1);
        part[word] |= bits(key);
    }

    #[inline]
    pub fn may_hold(&self, key: Key) -> bool {
        let bits = bits(key);
        self.parts.iter().any(|part| part[key.0 as usize & (part.len() - 1)] & bits == bits)
    }
}

/// Picks the key's bits within a word. A key is already a hash, so it is not hashed again.
fn bits(key: Key) -> u64 {
    (0..7).fold(0, |bits, place| bits | 1 << (key.1 >> (6 * place) & 63))
}
