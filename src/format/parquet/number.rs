//! Encodes the values of a column of integers, floats, dates or timestamps.

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{ArrowNativeType, ToByteSlice};
use hashbrown::HashMap;
use parquet::file::statistics::Statistics;

use super::{Pages, Values};

pub trait Number: ArrowNativeType + ToByteSlice {
    const EXTREMES: (Self, Self);

    fn bits(self) -> u64;

    fn statistics(bounds: Option<(Self, Self)>, nulls: u64) -> Statistics;
}

macro_rules! number {
    ($type:ty, $least:ident, $greatest:ident, $bits:expr, $statistics:ident) => {
        impl Number for $type {
            const EXTREMES: (Self, Self) = (Self::$least, Self::$greatest);

            #[inline]
            fn bits(self) -> u64 {
                $bits(self) as u64
            }

            fn statistics(bounds: Option<(Self, Self)>, nulls: u64) -> Statistics {
                // Parquet requires a bound of zero to cover both of a float's zeros: -0.0 as a minimum, and +0.0 as a
                // maximum.
                let zero = Self::default();
                let widened =
                    |(min, max)| (if min == zero { -zero } else { min }, if max == zero { zero } else { max });
                let (min, max) = bounds.map(widened).unzip();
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
    dictionary: HashMap<u64, u32, foldhash::fast::RandomState>,
    /// The minimum and the maximum. Until there is a value, the first is greater than the second. NaN is never a bound.
    bounds: (T, T),
}

impl<T: Number> Default for Numbers<T> {
    fn default() -> Self {
        Self { dictionary: HashMap::default(), bounds: (T::EXTREMES.1, T::EXTREMES.0) }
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
            self.bounds = chosen.iter().copied().fold(self.bounds, widen);
            return pages.plain.extend_from_slice(chosen.to_byte_slice());
        }
        pages.indices.extend(chosen.map(|value| {
            *self.dictionary.entry(value.bits()).or_insert_with(|| {
                self.bounds = widen(self.bounds, value);
                pages.dictionary.extend_from_slice(value.to_byte_slice());
                pages.entries += 1;
                pages.entries - 1
            })
        }));
    }

    fn forget_dictionary(&mut self) {
        self.dictionary = HashMap::default();
    }

    fn held(&self) -> usize {
        self.dictionary.allocation_size()
    }

    fn take_statistics(&mut self, nulls: u64) -> Statistics {
        T::statistics(Some(std::mem::take(self).bounds).filter(|(min, max)| min <= max), nulls)
    }
}
