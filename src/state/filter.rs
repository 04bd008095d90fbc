//! A Bloom filter over the keys of one file. Most lookups are for new keys, and the filter answers 199 of 200 of them
//! without a read. All of a key's bits are in one word, so a lookup costs one cache miss.

use bytes::Bytes;

use super::key::{Key, scale};

const KEYS_PER_WORD: usize = 4;

#[derive(Clone)]
pub struct Filter(pub Bytes);

impl Filter {
    /// Appends the filter for the keys that have these low halves.
    pub fn encode(hashes: &[u64], out: &mut Vec<u8>) {
        let mut words = vec![0_u64; hashes.len().div_ceil(KEYS_PER_WORD)];
        let count = words.len();
        hashes.iter().for_each(|&hash| words[scale(hash, count)] |= bits(hash));
        words.iter().for_each(|word| out.extend(word.to_le_bytes()));
    }

    #[inline]
    pub fn may_hold(&self, Key(_, hash): Key) -> bool {
        let (words, _) = self.0.as_chunks();
        u64::from_le_bytes(words[scale(hash, words.len())]) & bits(hash) == bits(hash)
    }
}

/// The low bits of a hash pick seven bits within the word that its high bits have picked.
#[inline]
fn bits(hash: u64) -> u64 {
    (0..7).fold(0, |bits, place| bits | 1 << (hash >> (6 * place) & 63))
}
