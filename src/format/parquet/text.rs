//! Encodes the values of a column of strings. A string of up to 32 bytes is hashed, compared and copied as four words,
//! with no branch on its length.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, Int32DictionaryArray};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::leaf::Values;
use super::pages::Pages;
use crate::cpu::tuned;

const SHORT: usize = 32;
/// A minimum or maximum that is longer than this is truncated, and rounded outwards so that it is still a bound.
const BOUND_BYTES: usize = 64;
/// When flattened, the `SHORT` bytes from offset `SHORT - n` are a mask that keeps the first `n` bytes.
const MASKS: [[u8; SHORT]; 2] = [[0xff; SHORT], [0; SHORT]];

pub struct Texts {
    dictionary: HashTable<Entry>,
    seeds: [u64; 4],
    hasher: RandomState,
    /// How many pages have ended.
    page: u32,
    page_bounds: Bounds,
    /// The bounds of the pages that have ended.
    bounds: Bounds,
    /// The values of the last dictionary array, and for each its index in our dictionary, once it has one.
    translation: Option<(ArrayData, Vec<Option<u32>>)>,
}

struct Entry {
    /// For a short value, its bytes padded with zeroes. For a long value, its hash and its offset in the dictionary
    /// page.
    words: [u64; 4],
    length: u32,
    index: u32,
    /// The last page whose bounds have taken this value in.
    page: u32,
}

/// The least and the greatest value, once there is one.
#[derive(Default)]
struct Bounds(Option<(Vec<u8>, Vec<u8>)>);

impl Bounds {
    fn widen(&mut self, least: &[u8], greatest: &[u8]) {
        let (min, max) = self.0.get_or_insert_with(|| (least.to_vec(), greatest.to_vec()));
        if least < &min[..] {
            least.clone_into(min);
        }
        if greatest > &max[..] {
            greatest.clone_into(max);
        }
    }
}

impl Default for Texts {
    fn default() -> Self {
        let seeds = std::array::from_fn(|_| fastrand::u64(..));
        Self {
            dictionary: HashTable::new(),
            seeds,
            hasher: RandomState::default(),
            page: 0,
            page_bounds: Bounds::default(),
            bounds: Bounds::default(),
            translation: None,
        }
    }
}

/// The first 32 bytes of the value that starts `rest`, padded with zeroes.
#[inline(always)]
fn head(rest: &[u8], length: usize) -> [u8; SHORT] {
    let kept = length.min(SHORT);
    let mask: &[u8; SHORT] = MASKS.as_flattened()[SHORT - kept..].first_chunk().expect("there are 64 bytes");
    match rest.first_chunk::<SHORT>() {
        Some(bytes) => std::array::from_fn(|at| bytes[at] & mask[at]),
        None => std::array::from_fn(|at| rest[..kept].get(at).copied().unwrap_or(0)),
    }
}

/// Returns a value's first 16 bytes as a number. If two values have different ranks, they sort as their ranks do.
#[inline(always)]
fn rank(head: &[u8; SHORT]) -> u128 {
    u128::from_be_bytes(head.as_chunks().0[0])
}

#[inline(always)]
fn hash(words: &[u64; 4], length: usize, seeds: &[u64; 4]) -> u64 {
    let mix = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        (product >> 64) as u64 ^ product as u64
    };
    match length {
        ..=SHORT => {
            let [a, b, c, d] = std::array::from_fn(|at| words[at] ^ seeds[at]);
            mix(mix(a, b) ^ length as u64, mix(c, d))
        }
        _ => words[0],
    }
}

/// The least and the greatest value seen so far, each with its rank.
struct Extremes<'a>([(u128, &'a [u8]); 2]);

impl<'a> Extremes<'a> {
    fn of(value: &'a [u8]) -> Self {
        Self([(rank(&head(value, value.len())), value); 2])
    }

    #[inline(always)]
    fn see(&mut self, rank: u128, value: &'a [u8]) {
        let [min, max] = &mut self.0;
        if rank <= min.0 && (rank < min.0 || value < min.1) {
            *min = (rank, value);
        }
        if rank >= max.0 && (rank > max.0 || value > max.1) {
            *max = (rank, value);
        }
    }
}

impl Texts {
    #[inline(always)]
    fn encode(&mut self, array: &ArrayRef, rows: &[u32], pages: &mut Pages) {
        let offsets = array.as_string::<i32>().value_offsets();
        let bytes = array.as_string::<i32>().value_data();
        let span = |row: u32| {
            let start = offsets[row as usize] as usize;
            let end = offsets[row as usize + 1] as usize;
            (&bytes[start..], end - start)
        };
        let Some((first, length)) = rows.first().map(|&row| span(row)) else { return };
        let mut extremes = Extremes::of(&first[..length]);
        if pages.is_plain {
            let mut at = pages.plain.len();
            let end = at + rows.iter().map(|&row| 4 + span(row).1).sum::<usize>();
            pages.plain.resize(end + SHORT, 0);
            let page = &mut pages.plain[..];
            for (rest, length) in rows.iter().map(|&row| span(row)) {
                let head = head(rest, length);
                let value = &rest[..length];
                extremes.see(rank(&head), value);
                let room = &mut page[at..at + 4 + SHORT];
                room[..4].copy_from_slice(&(length as u32).to_le_bytes());
                room[4..].copy_from_slice(&head);
                if length > SHORT {
                    page[at + 4..][..length].copy_from_slice(value);
                }
                at += 4 + length;
            }
            pages.plain.truncate(end);
        } else {
            let Self { dictionary, seeds, hasher, page, .. } = self;
            let known = pages.indices.len();
            pages.indices.resize(known + rows.len(), 0);
            for (index, (rest, length)) in pages.indices[known..].iter_mut().zip(rows.iter().map(|&row| span(row))) {
                let head = head(rest, length);
                let value = &rest[..length];
                let words = match length {
                    ..=SHORT => std::array::from_fn(|at| u64::from_ne_bytes(head.as_chunks().0[at])),
                    _ => [hasher.hash_one(value), pages.dictionary.len() as u64 + 4, 0, 0],
                };
                let hashed = hash(&words, length, seeds);
                // Short and long values have separate searches, so that the common, short one is small enough to be
                // inlined.
                let found = match length {
                    ..=SHORT => dictionary.find_mut(hashed, |entry| {
                        let lengths = u64::from(entry.length) ^ length as u64;
                        (0..4).fold(lengths, |differences, at| differences | entry.words[at] ^ words[at]) == 0
                    }),
                    _ => dictionary.find_mut(hashed, |entry| {
                        entry.length as usize == length
                            && pages.dictionary[entry.words[1] as usize..].starts_with(value)
                    }),
                };
                if let Some(entry) = found {
                    *index = entry.index;
                    if entry.page != *page {
                        entry.page = *page;
                        extremes.see(rank(&head), value);
                    }
                    continue;
                }
                extremes.see(rank(&head), value);
                let entry = Entry { words, length: length as u32, index: pages.entries, page: *page };
                dictionary.insert_unique(hashed, entry, |entry| hash(&entry.words, entry.length as usize, seeds));
                pages.dictionary.extend_from_slice(&(length as u32).to_le_bytes());
                pages.dictionary.extend_from_slice(value);
                *index = pages.entries;
                pages.entries += 1;
            }
        }
        let [(_, least), (_, greatest)] = extremes.0;
        self.page_bounds.widen(least, greatest);
    }

    /// Looks each value of the array's dictionary up only once for each page. A value that no row uses is not written.
    fn push_dictionary(&mut self, array: &Int32DictionaryArray, rows: &[u32], pages: &mut Pages) {
        let keys = rows.iter().map(|&row| array.keys().values()[row as usize] as u32);
        if pages.is_plain {
            return self.push(array.values(), &Vec::from_iter(keys), pages);
        }
        let values = array.values().to_data();
        let known = self.translation.take().filter(|(known, _)| known.ptr_eq(&values));
        let mut indices = known.map_or_else(|| vec![None; values.len()], |(_, indices)| indices);
        pages.indices.reserve(rows.len());
        for key in keys {
            match indices[key as usize] {
                Some(index) => pages.indices.push(index),
                None => {
                    self.push(array.values(), &[key], pages);
                    indices[key as usize] = pages.indices.last().copied();
                }
            }
        }
        self.translation = Some((values, indices));
    }
}

impl Values for Texts {
    fn push(&mut self, array: &ArrayRef, rows: &[u32], pages: &mut Pages) {
        if let Some(array) = array.as_dictionary_opt() {
            return self.push_dictionary(array, rows, pages);
        }
        tuned(
            #[inline(always)]
            || self.encode(array, rows, pages),
        );
    }

    fn end_page(&mut self) -> Option<[Vec<u8>; 2]> {
        self.page += 1;
        self.translation = None;
        let (min, max) = self.page_bounds.0.take()?;
        self.bounds.widen(&min, &max);
        Some(shortened(&min, &max))
    }

    fn forget_dictionary(&mut self) {
        self.translation = None;
        self.dictionary = HashTable::new();
    }

    fn held(&self) -> usize {
        self.dictionary.allocation_size()
    }

    fn take_statistics(&mut self, nulls: u64) -> Statistics {
        let Some((min, max)) = self.bounds.0.take() else {
            return Statistics::byte_array(None, None, None, Some(nulls), false);
        };
        let [lower, upper] = shortened(&min, &max);
        let is_exact = (lower == min, upper == max);
        let statistics =
            ValueStatistics::new(Some(ByteArray::from(lower)), Some(upper.into()), None, Some(nulls), false);
        Statistics::ByteArray(statistics.with_min_is_exact(is_exact.0).with_max_is_exact(is_exact.1))
    }
}

fn shortened(min: &[u8], max: &[u8]) -> [Vec<u8>; 2] {
    let min = String::from_utf8_lossy(min);
    [min[..min.floor_char_boundary(BOUND_BYTES)].into(), upper_bound(&String::from_utf8_lossy(max)).into()]
}

fn upper_bound(text: &str) -> String {
    let start = if text.len() > BOUND_BYTES { &text[..text.floor_char_boundary(BOUND_BYTES)] } else { "" };
    let raised = |(at, last): (usize, char)| Some(format!("{}{}", &start[..at], char::from_u32(last as u32 + 1)?));
    start.char_indices().rev().find_map(raised).unwrap_or_else(|| text.to_owned())
}
