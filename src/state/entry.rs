//! The keys of keyed state, the values that are kept under them, and the encoding of both.

use std::hash::{Hash, Hasher};

use arrow::array::{Array, ArrayRef, AsArray};
use bytes::Buf;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::Cell;

/// The expiry of an entry that no watermark closes.
pub const NEVER: i64 = i64::MAX;

/// A 128-bit hash of a row's key columns. Its seed is the checkpoint's random id, so that nobody can
/// craft input whose keys collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub(super) u64, pub(super) u64);

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.1);
    }
}

impl Key {
    fn of(bytes: &[u8], seed: u64) -> Self {
        let hash = xxh3_128_with_seed(bytes, seed);
        Self((hash >> 64) as u64, hash as u64)
    }

    pub fn of_rows(columns: &[ArrayRef], rows: usize, seed: u64) -> Vec<Self> {
        let columns: Vec<_> = columns.iter().map(|column| (column, column.as_string_opt::<i32>())).collect();
        let mut encoded = Vec::new();
        let key = |row| {
            encoded.clear();
            for (column, text) in &columns {
                match text {
                    Some(text) if text.is_valid(row) => Cell::encode_bytes(text.value(row).as_bytes(), &mut encoded),
                    _ => Cell::of(column, row).encode(&mut encoded),
                }
            }
            Self::of(&encoded, seed)
        };
        (0..rows).map(key).collect()
    }

    pub fn in_window(self, start: i64) -> Self {
        Self::of(&self.to_bytes(), start as u64)
    }

    /// Returns a random key, for a row that must match no other row.
    pub fn unique() -> Self {
        Self(fastrand::u64(..), fastrand::u64(..))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(self.1)).to_be_bytes()
    }

    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(Self(input.try_get_u64().ok()?, input.try_get_u64().ok()?))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The watermark at which the entry closes. This never changes once the entry exists.
    pub expires: i64,
    pub cells: Vec<Cell>,
}

/// A value is `None` for a key that has no cells and never closes. Such keys are the commonest kind of state, and make
/// the largest states, so they get no allocation of their own.
pub type Value = Option<Box<Entry>>;

pub fn expiry(value: &Value) -> i64 {
    value.as_ref().map_or(NEVER, |entry| entry.expires)
}

pub fn heap_size(value: &Value) -> usize {
    value.as_ref().map_or(0, |entry| size_of::<Entry>() + entry.cells.iter().map(Cell::size).sum::<usize>())
}

pub fn encode(value: &Value, out: &mut Vec<u8>) {
    out.push(value.is_some().into());
    if let Some(entry) = value {
        out.extend(entry.expires.to_le_bytes());
        Cell::encode_all(&entry.cells, out);
    }
}

pub fn decode(input: &mut &[u8]) -> Option<Value> {
    if input.try_get_u8().ok()? == 0 {
        return Some(None);
    }
    Some(Some(Box::new(Entry { expires: input.try_get_i64_le().ok()?, cells: Cell::decode_all(input)? })))
}
