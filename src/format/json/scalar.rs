//! Collects the values of a column that is not nested. A value fits the column if it can be stored without loss.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int64Array, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::parser::Text;
use crate::definition::EpochUnit;
use crate::error::Result;
use crate::format::spelling::Times;
use crate::value::time_parser::TimeParser;
use crate::value::{self, number};

/// The years 1 to 9999, in microseconds. A count of milliseconds that is mistaken for seconds falls outside this range.
const TIMESTAMPS: RangeInclusive<i128> = -62_135_596_800_000_000..=253_402_300_799_999_999;

pub struct Scalars<'a> {
    data_type: &'a DataType,
    times: TimeParser<'a>,
    epoch_unit: EpochUnit,
    /// An inferred numeric column accepts a string only if nothing is lost. For example, `"02134"` would lose its zero.
    is_inferred: bool,
    store: Store,
}

enum Store {
    Bytes {
        offsets: Vec<i32>,
        bytes: Vec<u8>,
    },
    /// Booleans, dates and timestamps are also stored as integers.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i128>),
}

impl<'a> Scalars<'a> {
    pub fn new(data_type: &'a DataType, path: &str, times: &'a Times, is_inferred: bool) -> Self {
        let store = match data_type {
            DataType::Utf8 | DataType::Binary => Store::Bytes { offsets: vec![0], bytes: Vec::new() },
            DataType::Float32 | DataType::Float64 => Store::Floats(Vec::new()),
            DataType::Decimal128(..) => Store::Decimals(Vec::new()),
            _ => Store::Integers(Vec::new()),
        };
        Self { data_type, times: times.parser_for(path, data_type), epoch_unit: times.epoch_unit, is_inferred, store }
    }

    pub fn reserve_times(&mut self, factor: usize) {
        match &mut self.store {
            Store::Bytes { offsets, bytes } => {
                offsets.reserve(offsets.len() * factor);
                bytes.reserve(bytes.len() * factor);
            }
            Store::Integers(values) => values.reserve(values.len() * factor),
            Store::Floats(values) => values.reserve(values.len() * factor),
            Store::Decimals(values) => values.reserve(values.len() * factor),
        }
    }

    pub fn push_null(&mut self) {
        match &mut self.store {
            Store::Bytes { offsets, bytes } => offsets.push(bytes.len() as i32),
            Store::Integers(values) => values.push(0),
            Store::Floats(values) => values.push(0.0),
            Store::Decimals(values) => values.push(0),
        }
    }

    /// Appends the contents of a string. Returns `None` if the value does not fit.
    #[inline(always)]
    pub fn push_text(&mut self, text: Text) -> Option<()> {
        match (self.data_type, &mut self.store) {
            (DataType::Utf8, Store::Bytes { offsets, bytes }) => {
                text.as_slice().append_to(bytes);
                offsets.push(bytes.len() as i32);
                Some(())
            }
            (DataType::Timestamp(..), _) => self.push_timestamp(text.as_str()),
            _ => self.push_parsed(text.as_str()),
        }
    }

    #[inline(always)]
    fn push_timestamp(&mut self, text: &str) -> Option<()> {
        self.push_integer(self.times.timestamp(text, || self.times.moment(text).ok_or(())).ok()?)
    }

    fn push_parsed(&mut self, text: &str) -> Option<()> {
        match self.data_type {
            DataType::Binary => self.push_bytes(&BASE64_STANDARD.decode(text).ok()?),
            DataType::Boolean => self.push_integer(value::boolean(text)?.into()),
            DataType::Date32 => self.push_integer(self.times.moment(text)?.date()?.into()),
            DataType::Timestamp(..) => self.push_timestamp(text),
            _ if number::is_plain(text) && self.is_inferred && !number::is_only_a_number(text) => None,
            _ if number::is_plain(text) => self.push_literal(text),
            // A float column also accepts NaN and the infinities, which JSON can only write as strings.
            _ if let Store::Floats(values) = &mut self.store => text.parse().ok().map(|value| values.push(value)),
            _ => None,
        }
    }

    /// Appends a number, a boolean, an object or an array from its JSON text. Returns `None` if the value does not fit.
    pub fn push_literal(&mut self, json: &str) -> Option<()> {
        let is_number = matches!(json.as_bytes(), [b'0'..=b'9' | b'+' | b'-' | b'.', ..]);
        match (self.data_type, &mut self.store) {
            (DataType::Utf8, _) => self.push_bytes(json.as_bytes()),
            (DataType::Boolean, _) => self.push_parsed(json),
            _ if !is_number => None,
            (DataType::Date32 | DataType::Timestamp(..), _) if self.times.by_pattern(json).is_some() => {
                self.push_parsed(json)
            }
            (DataType::Timestamp(..), _) => self.push_epoch(json),
            (&DataType::Decimal128(precision, scale), Store::Decimals(values)) => {
                number::decimal(json, precision, scale).map(|value| values.push(value))
            }
            (data_type, Store::Floats(values)) => {
                let fits = |value: &f64| {
                    if matches!(data_type, DataType::Float32) { (*value as f32).is_finite() } else { value.is_finite() }
                };
                let is_exact = |&value: &f64| {
                    value.abs() < number::EXACT_FLOATS
                        || !json.parse::<i64>().is_ok_and(|whole| i128::from(whole) != value as i128)
                };
                lexical_core::parse(json.as_bytes()).ok().filter(fits).filter(is_exact).map(|value| values.push(value))
            }
            (DataType::Int8, _) => self.push_integer(i8::try_from(number::integer(json)?).ok()?.into()),
            (DataType::Int16, _) => self.push_integer(i16::try_from(number::integer(json)?).ok()?.into()),
            (DataType::Int32, _) => self.push_integer(i32::try_from(number::integer(json)?).ok()?.into()),
            (DataType::Int64, _) => self.push_integer(number::integer(json)?),
            _ => None,
        }
    }

    #[inline]
    fn push_bytes(&mut self, value: &[u8]) -> Option<()> {
        let Store::Bytes { offsets, bytes } = &mut self.store else { return None };
        bytes.extend_from_slice(value);
        offsets.push(bytes.len() as i32);
        Some(())
    }

    fn push_epoch(&mut self, count: &str) -> Option<()> {
        let micros = number::decimal(count, 38, self.epoch_unit.micros_exponent());
        self.push_integer(micros.filter(|micros| TIMESTAMPS.contains(micros))? as i64)
    }

    #[inline]
    fn push_integer(&mut self, value: i64) -> Option<()> {
        let Store::Integers(values) = &mut self.store else { return None };
        values.push(value);
        Some(())
    }

    pub fn truncate(&mut self, rows: usize) {
        match &mut self.store {
            Store::Bytes { offsets, bytes } => {
                offsets.truncate(rows + 1);
                bytes.truncate(offsets[rows] as usize);
            }
            Store::Integers(values) => values.truncate(rows),
            Store::Floats(values) => values.truncate(rows),
            Store::Decimals(values) => values.truncate(rows),
        }
    }

    pub fn finish(self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let data_type = self.data_type.clone();
        Ok(match self.store {
            Store::Bytes { offsets, bytes } => {
                let values = BinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)?;
                if data_type == DataType::Utf8 {
                    Arc::new(StringArray::try_from_binary(values)?)
                } else {
                    Arc::new(values)
                }
            }
            Store::Integers(values) if matches!(data_type, DataType::Timestamp(..)) => {
                let micros = Int64Array::new(values.into(), nulls).reinterpret_cast::<TimestampMicrosecondType>();
                Arc::new(micros.with_data_type(data_type))
            }
            Store::Integers(values) => cast(&Int64Array::new(values.into(), nulls), &data_type)?,
            Store::Floats(values) => cast(&Float64Array::new(values.into(), nulls), &data_type)?,
            Store::Decimals(values) => Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(data_type)),
        })
    }
}
