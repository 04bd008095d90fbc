//! The bytes of a state file. Its parts follow each other in this order, and each block, the index and the filter end
//! in a checksum of their own, so that any of them can be read alone:
//!
//! 1. Blocks of entries, sorted by key.
//! 2. Blocks that list the entries which a watermark closes, sorted by that watermark.
//! 3. The index: the number of blocks of entries, and then the first key and the offset of every block.
//! 4. The [`Filter`].
//!
//! A block holds its number of keys, then the keys, and then each value after its length, unless all values are empty.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::{Entry, NEVER};
use super::filter::Filter;
use super::key::Key;
use crate::record::StateFileOutline;
use crate::safeguard::scaled;
use crate::varint;

const BLOCK_BYTES: usize = scaled(4096, 40) as usize;
/// Larger files take more memory while a run is written. Smaller ones cost a lookup more reads, since each has its own
/// filter and index.
const FILE_BYTES: usize = scaled(8 << 20, 200) as usize;
const KEY_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = 8;

#[derive(Default)]
pub struct FileBuilder {
    out: Vec<u8>,
    /// The keys and the values of the open block.
    keys: Vec<u8>,
    values: Vec<u8>,
    index: Vec<(Key, u64)>,
    hashes: Vec<u64>,
    expiries: Vec<(i64, Key)>,
}

impl FileBuilder {
    /// Keys must be added in ascending order.
    #[inline]
    pub fn add(&mut self, key: Key, value: &[u8]) {
        self.hashes.push(key.1);
        let Entry { expires, .. } = Entry::decode(value);
        if expires != NEVER {
            self.expiries.push((expires, key));
        }
        self.add_to_block(key, value);
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.out.len() + size_of_val(&*self.expiries) >= FILE_BYTES
    }

    pub fn finish(mut self) -> (StateFileOutline, Bytes) {
        self.end_block();
        let entry_blocks = self.index.len() as u32;
        let mut expiries = std::mem::take(&mut self.expiries);
        expiries.sort_unstable();
        for &(expires, Key(high, low)) in &expiries {
            self.add_to_block(expiry_key(expires, high), &low.to_be_bytes());
        }
        self.end_block();

        let index_offset = self.out.len();
        self.out.extend(entry_blocks.to_le_bytes());
        for (key, offset) in &self.index {
            self.out.extend(key.to_bytes());
            self.out.extend(offset.to_le_bytes());
        }
        self.seal(index_offset);
        let filter_offset = self.out.len();
        Filter::encode(&self.hashes, &mut self.out);
        self.seal(filter_offset);

        let Key(high, low) = self.index[0].0;
        let all_close = expiries.len() == self.hashes.len();
        let span = expiries.first().zip(expiries.last());
        let outline = StateFileOutline {
            bytes: self.out.len() as u64,
            index_offset: index_offset as u64,
            filter_offset: filter_offset as u64,
            first_key: (high, low),
            expiries: span.map(|(first, last)| (first.0, if all_close { last.0 } else { NEVER })),
        };
        self.out.shrink_to_fit();
        (outline, self.out.into())
    }

    #[inline]
    fn add_to_block(&mut self, key: Key, value: &[u8]) {
        if self.keys.is_empty() {
            self.index.push((key, self.out.len() as u64));
        }
        self.keys.extend(key.to_bytes());
        varint::push_bytes(value, &mut self.values);
        if self.keys.len() + self.values.len() >= BLOCK_BYTES {
            self.end_block();
        }
    }

    fn end_block(&mut self) {
        let (start, count) = (self.out.len(), self.keys.len() / KEY_BYTES);
        if count == 0 {
            return;
        }
        self.out.extend((count as u16).to_le_bytes());
        self.out.append(&mut self.keys);
        if self.values.len() > count {
            self.out.extend_from_slice(&self.values);
        }
        self.values.clear();
        self.seal(start);
    }

    fn seal(&mut self, start: usize) {
        let checksum = checksum(&self.out[start..], self.index[0].0.1, start as u64);
        self.out.extend(checksum);
    }
}

/// The checksum also covers which file the part belongs to, and where in it.
fn checksum(part: &[u8], first_key_low: u64, offset: u64) -> [u8; CHECKSUM_BYTES] {
    xxh3_64_with_seed(part, first_key_low ^ offset).to_le_bytes()
}

/// Returns a part of a file without its checksum, or `None` if that is wrong.
pub fn unseal(file: &StateFileOutline, offset: u64, part: &Bytes) -> Option<Bytes> {
    let (body, stored) = part.split_last_chunk()?;
    (*stored == checksum(body, file.first_key.1, offset)).then(|| part.slice(..body.len()))
}

/// In the blocks of expiries, a key is the watermark and the high half of the entry's key, and the value is the low half.
/// The sign bit is flipped, so that keys sort as the times do.
pub fn expiry_key(expires: i64, high: u64) -> Key {
    Key((expires ^ i64::MIN) as u64, high)
}

pub fn expiring_key(Key(_, high): Key, value: &[u8]) -> Key {
    Key(high, value.iter().fold(0, |low, byte| low << 8 | u64::from(*byte)))
}

#[derive(Clone, Copy)]
pub enum Section {
    Entries,
    Expiries,
}

pub struct Index {
    first_keys: Vec<Key>,
    /// The offset of each block, and after them the end of the last.
    offsets: Vec<u64>,
    entry_blocks: usize,
}

impl Index {
    pub fn decode(bytes: &[u8], file: &StateFileOutline) -> Option<Self> {
        let (count, blocks) = bytes.split_first_chunk()?;
        let block = |bytes: &[u8; KEY_BYTES + 8]| {
            let (key, offset) = bytes.split_first_chunk()?;
            Some((Key::from_bytes(*key), u64::from_le_bytes(offset.try_into().ok()?)))
        };
        let (first_keys, mut offsets): (_, Vec<u64>) = blocks.as_chunks().0.iter().map(block).collect::<Option<_>>()?;
        offsets.push(file.index_offset);
        Some(Self { first_keys, offsets, entry_blocks: u32::from_le_bytes(*count) as usize })
    }

    /// The block of entries that would hold the key.
    pub fn block_for(&self, key: Key) -> usize {
        self.first_keys[..self.entry_blocks].partition_point(|first| *first <= key).saturating_sub(1)
    }

    /// The blocks of a section that may hold any of these keys.
    pub fn blocks(&self, section: Section, keys: &RangeInclusive<Key>) -> Range<usize> {
        let all = match section {
            Section::Entries => 0..self.entry_blocks,
            Section::Expiries => self.entry_blocks..self.first_keys.len(),
        };
        let first_keys = &self.first_keys[all.clone()];
        let start = first_keys.partition_point(|first| first < keys.start()).saturating_sub(1);
        all.start + start..all.start + first_keys.partition_point(|first| first <= keys.end())
    }

    pub fn bytes_of(&self, blocks: Range<usize>) -> Range<u64> {
        self.offsets[blocks.start]..self.offsets[blocks.end]
    }
}

/// A block whose checksum has been checked, and a position among its keys.
#[derive(Default)]
pub struct Block {
    bytes: Bytes,
    /// The bytes of the keys that are still to come, and the offset of the next value.
    keys: Range<usize>,
    next_value: usize,
}

impl Block {
    pub fn new(bytes: Bytes) -> Self {
        let count = bytes.first_chunk().map_or(0, |count| usize::from(u16::from_le_bytes(*count)));
        let keys = size_of::<u16>()..size_of::<u16>() + count * KEY_BYTES;
        Self { bytes, next_value: keys.end, keys }
    }

    /// Moves to the key and returns its value, if the block has it. Keys must be sought in ascending order.
    pub fn seek(&mut self, key: Key) -> Option<&[u8]> {
        let (keys, _) = self.bytes[self.keys.clone()].as_chunks();
        let steps = keys.binary_search_by_key(&key, |stored| Key::from_bytes(*stored)).ok()?;
        if self.next_value == self.bytes.len() {
            return Some(&[]);
        }
        let (_, value) = self.nth(steps)?;
        Some(self.value(value))
    }

    pub fn value(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }
}

impl Iterator for Block {
    /// A key, and the range that `value` takes.
    type Item = (Key, Range<usize>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let key = Key::from_bytes(*self.bytes[self.keys.clone()].first_chunk()?);
        self.keys.start += KEY_BYTES;
        let mut rest = &self.bytes[self.next_value..];
        let length = varint::take_bytes(&mut rest).map_or(0, <[u8]>::len);
        self.next_value = self.bytes.len() - rest.len();
        Some((key, self.next_value - length..self.next_value))
    }
}
