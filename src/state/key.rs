//! The keys of keyed state.

use std::hash::{Hash, Hasher};

use arrow::array::ArrayRef;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::RowEncoder;

/// A 128-bit hash of a row's key columns. In stored state its seed is the checkpoint's random id, so that nobody can
/// craft input whose keys collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub(super) u64, pub(super) u64);

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.1);
    }
}

impl Key {
    pub(super) const LEAST: Self = Self(0, 0);
    pub(super) const GREATEST: Self = Self(u64::MAX, u64::MAX);

    #[inline]
    fn of(bytes: &[u8], seed: u64) -> Self {
        let hash = xxh3_128_with_seed(bytes, seed);
        Self((hash >> 64) as u64, hash as u64)
    }

    pub fn of_rows(columns: &[ArrayRef], rows: usize, seed: u64) -> Vec<Self> {
        let encoder = RowEncoder::new(columns);
        let mut encoded = Vec::new();
        let key_of = |row| {
            encoded.clear();
            encoder.encode(row, &mut encoded);
            Self::of(&encoded, seed)
        };
        (0..rows).map(key_of).collect()
    }

    pub fn in_window(self, start: i64) -> Self {
        Self::of(&self.to_bytes(), start as u64)
    }

    /// Returns a random key, for a row that must match no other row.
    pub fn unique() -> Self {
        Self(fastrand::u64(..), fastrand::u64(..))
    }

    /// Says which of `count` shares the key falls in. Existing checkpoints depend on this, so it must never change.
    pub fn share(self, count: u32) -> u32 {
        (self.0 % u64::from(count)) as u32
    }

    /// The bytes sort as the keys do.
    #[inline]
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(self.1)).to_be_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let number = u128::from_be_bytes(bytes);
        Self((number >> 64) as u64, number as u64)
    }
}

/// Maps a hash evenly onto `0..length`.
#[inline]
pub(super) fn scale(hash: u64, length: usize) -> usize {
    ((u128::from(hash) * length as u128) >> 64) as usize
}
