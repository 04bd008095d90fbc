//! Encodes the values of a column of strings.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, Int32DictionaryArray, StringArray};
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::leaf::Values;
use super::pages::Pages;
use crate::cpu::tuned;
use crate::dictionary::TextDictionary;
use crate::text_slice::{BLOCK_BYTES, TextSlice};

/// A minimum or maximum that is longer than this is truncated, and rounded outwards so that it is still a bound.
const BOUND_BYTES: usize = 64;

#[derive(Default)]
pub struct Texts {
    dictionary: TextDictionary,
    /// The bounds of the open page's plain values.
    page_bounds: Bounds,
    /// The bounds of the pages that have ended.
    bounds: Bounds,
    /// The values of the last dictionary array, and for each its index in our dictionary, once it has one.
    translation: Option<(ArrayData, Vec<Option<u32>>)>,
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

/// Returns a value's first 16 bytes as a number. If two values have different ranks, they sort as their ranks do.
#[inline(always)]
fn rank(value: TextSlice) -> u128 {
    let Some(&first) = value.rest.first_chunk() else { return rank_near_the_end(value.bytes()) };
    u128::from_be_bytes(first) & !u128::MAX.unbounded_shr(8 * value.length.min(16) as u32)
}

#[cold]
fn rank_near_the_end(value: &[u8]) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|at| value.get(at).copied().unwrap_or(0)))
}

/// The least and the greatest value seen so far, each with its rank.
struct Extremes<'a>([(u128, &'a [u8]); 2]);

impl<'a> Extremes<'a> {
    fn of(value: TextSlice<'a>) -> Self {
        Self([(rank(value), value.bytes()); 2])
    }

    #[inline(always)]
    fn see(&mut self, value: TextSlice<'a>) {
        let rank = rank(value);
        let [min, max] = &mut self.0;
        if rank <= min.0 && (rank < min.0 || value.bytes() < min.1) {
            *min = (rank, value.bytes());
        }
        if rank >= max.0 && (rank > max.0 || value.bytes() > max.1) {
            *max = (rank, value.bytes());
        }
    }

    fn widen(self, bounds: &mut Bounds) {
        let [(_, least), (_, greatest)] = self.0;
        bounds.widen(least, greatest);
    }
}

impl Texts {
    #[inline(always)]
    fn push_plain(&mut self, array: &StringArray, rows: &[u32], page: &mut Vec<u8>) {
        let value = TextSlice::of_rows(array);
        let Some((&first, &last)) = rows.first().zip(rows.last()) else { return };
        // Sorted values have their extremes at the ends, and would otherwise change one at every row.
        let mut extremes = Extremes::of(value(first));
        extremes.see(value(last));
        let mut at = page.len();
        page.resize(at + rows.iter().map(|&row| 4 + value(row).length).sum::<usize>() + BLOCK_BYTES, 0);
        for &row in rows {
            let value = value(row);
            extremes.see(value);
            page[at..at + 4].copy_from_slice(&(value.length as u32).to_le_bytes());
            value.write_at(at + 4, page);
            at += 4 + value.length;
        }
        page.truncate(at);
        extremes.widen(&mut self.page_bounds);
    }

    fn push_indices(&mut self, array: &StringArray, rows: &[u32], pages: &mut Pages) {
        self.dictionary.push_indices(rows.iter().copied().map(TextSlice::of_rows(array)), &mut pages.indices);
        for new in pages.entries..self.dictionary.count() {
            let value = self.dictionary.get(new);
            pages.dictionary.extend_from_slice(&(value.length as u32).to_le_bytes());
            value.append_to(&mut pages.dictionary);
        }
        pages.entries = self.dictionary.count();
    }

    /// Looks each value of the array's dictionary up only once. A value that no row uses is not written.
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

    fn widen_page_bounds_to(&mut self, indices: &[u32]) {
        let Some(&first) = indices.first() else { return };
        let mut is_used = vec![false; self.dictionary.count() as usize];
        indices.iter().for_each(|&index| is_used[index as usize] = true);
        let mut extremes = Extremes::of(self.dictionary.get(first));
        for (index, _) in (0..).zip(is_used).filter(|&(_, is_used)| is_used) {
            extremes.see(self.dictionary.get(index));
        }
        extremes.widen(&mut self.page_bounds);
    }
}

impl Values for Texts {
    fn push(&mut self, array: &ArrayRef, rows: &[u32], pages: &mut Pages) {
        match array.as_dictionary_opt() {
            Some(array) => self.push_dictionary(array, rows, pages),
            None if pages.is_plain => tuned(
                #[inline(always)]
                || self.push_plain(array.as_string(), rows, &mut pages.plain),
            ),
            None => self.push_indices(array.as_string(), rows, pages),
        }
    }

    fn end_page(&mut self, indices: &[u32]) -> Option<[Vec<u8>; 2]> {
        self.widen_page_bounds_to(indices);
        let (min, max) = self.page_bounds.0.take()?;
        self.bounds.widen(&min, &max);
        Some(shortened(&min, &max))
    }

    fn forget_dictionary(&mut self) {
        self.translation = None;
        self.dictionary = TextDictionary::default();
    }

    fn held(&self) -> usize {
        self.dictionary.allocated_bytes()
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
