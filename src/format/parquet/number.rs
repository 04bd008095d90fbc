//! Encodes the values of a column of integers, floats, dates or timestamps.

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowNativeType, ToByteSlice};
use parquet::file::statistics::Statistics;

use super::leaf::Values;
use super::pages::Pages;
use crate::dictionary::Dictionary;

pub trait Number: ArrowNativeType + ToByteSlice {
    const NO_BOUNDS: (Self, Self);

    fn bits(self) -> u64;

    /// Parquet requires a bound of zero to cover both of a float's zeros: -0.0 as a minimum, and +0.0 as a maximum.
    fn with_both_zeros(bounds: (Self, Self)) -> (Self, Self);

    fn statistics(bounds: Option<(Self, Self)>, nulls: u64) -> Statistics;
}

macro_rules! number {
    ($type:ty, $least:ident, $greatest:ident, $bits:expr, $statistics:ident) => {
        impl Number for $type {
            const NO_BOUNDS: (Self, Self) = (Self::$greatest, Self::$least);

            #[inline]
            fn bits(self) -> u64 {
                $bits(self) as u64
            }

            fn with_both_zeros((min, max): (Self, Self)) -> (Self, Self) {
                let zero = Self::default();
                (if min == zero { -zero } else { min }, if max == zero { zero } else { max })
            }

            fn statistics(bounds: Option<(Self, Self)>, nulls: u64) -> Statistics {
                let (min, max) = bounds.map(Self::with_both_zeros).unzip();
                Statistics::$statistics(min, max, None, Some(nulls), false)
            }
        }
    };
}

number!(i32, MIN, MAX, i32::cast_unsigned, int32);
number!(i64, MIN, MAX, i64::cast_unsigned, int64);
number!(f32, NEG_INFINITY, INFINITY, f32::to_bits, float);
number!(f64, NEG_INFINITY, INFINITY, f64::to_bits, double);

pub struct Numbers<T> {
    dictionary: Dictionary<u64>,
    /// The minimum and the maximum of the open page. Until there is a value, the first is greater than the second. NaN
    /// is never a bound.
    page_bounds: (T, T),
    /// The same for the pages that have ended.
    bounds: (T, T),
}

impl<T: Number> Default for Numbers<T> {
    fn default() -> Self {
        Self { dictionary: Dictionary::default(), page_bounds: T::NO_BOUNDS, bounds: T::NO_BOUNDS }
    }
}

#[inline]
fn widen<T: Number>((min, max): (T, T), value: T) -> (T, T) {
    (if value < min { value } else { min }, if value > max { value } else { max })
}

impl<T: Number> Values for Numbers<T> {
    fn push(&mut self, array: &ArrayRef, rows: &[u32], pages: &mut Pages) {
        let data = array.to_data();
        let values = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
        let chosen = rows.iter().map(|&row| values[row as usize]);
        if pages.is_plain {
            let chosen: Vec<T> = chosen.collect();
            self.page_bounds = chosen.iter().copied().fold(self.page_bounds, widen);
            return pages.plain.extend_from_slice(chosen.to_byte_slice());
        }
        let mut bounds = self.page_bounds;
        let known = pages.indices.len();
        pages.indices.resize(known + rows.len(), 0);
        for (index, value) in pages.indices[known..].iter_mut().zip(chosen) {
            bounds = widen(bounds, value);
            *index = self.dictionary.index_of(&value.bits());
        }
        self.page_bounds = bounds;
        for bits in &self.dictionary.keys()[pages.entries as usize..] {
            pages.dictionary.extend_from_slice(&bits.to_le_bytes()[..size_of::<T>()]);
            pages.entries += 1;
        }
    }

    fn end_page(&mut self, _: &[u32]) -> Option<[Vec<u8>; 2]> {
        let bounds = Some(std::mem::replace(&mut self.page_bounds, T::NO_BOUNDS)).filter(|(min, max)| min <= max)?;
        self.bounds = widen(widen(self.bounds, bounds.0), bounds.1);
        let (min, max) = T::with_both_zeros(bounds);
        Some([min, max].map(|bound| bound.to_byte_slice().to_vec()))
    }

    fn forget_dictionary(&mut self) {
        self.dictionary = Dictionary::default();
    }

    fn held(&self) -> usize {
        self.dictionary.allocated_bytes()
    }

    fn take_statistics(&mut self, nulls: u64) -> Statistics {
        T::statistics(Some(std::mem::take(self).bounds).filter(|(min, max)| min <= max), nulls)
    }
}
