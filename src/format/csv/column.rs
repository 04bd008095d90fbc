//! Turns one field of many records into an Arrow array of numbers, times or booleans.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};

use super::options::Options;
use super::reading::{Reading, ValueError};
use crate::record::{InputColumn, Origin};
use crate::value;
use crate::value::number::{self, Notation};
use crate::value::time::{self, Moment};
use crate::value::time_parser::TimeParser;

/// Parses text as the type of one column.
pub struct Parser<'a> {
    data_type: &'a DataType,
    options: &'a Options,
    reading: Reading,
    /// Set for an inferred column, which accepts only values that schema inference would have given its type.
    is_strict: bool,
    times: TimeParser<'a>,
    /// The currency sign that the column's amounts have had so far.
    pub currency: Option<char>,
    /// The currency signs met while `currency` is `None`, in order of appearance.
    pub new_currencies: RefCell<Vec<char>>,
}

pub type ValueErrors = Vec<(usize, ValueError)>;

/// The values of a column, before they are parsed.
struct Values<'e, F> {
    rows: usize,
    /// Gives the text of a row.
    text: F,
    errors: &'e mut ValueErrors,
}

impl<'a> Parser<'a> {
    pub fn new(input: &'a InputColumn, reading: Reading, options: &'a Options) -> Self {
        let data_type = &input.column.data_type;
        let reading = match options.notation {
            Some(notation) if data_type.is_numeric() => Reading::Proved(notation.decimal == '.'),
            _ => reading,
        };
        let is_strict = !input.is_typed_by_user() && input.origin != Origin::Folder;
        Self {
            data_type,
            options,
            reading,
            is_strict,
            times: options.times.parser_for(&input.column.name, data_type),
            currency: None,
            new_currencies: RefCell::default(),
        }
    }

    /// Builds the column's array from the `text` of each row. A value that does not fit becomes null, and is listed with
    /// its row in `value_errors`.
    pub fn typed<'t>(
        &self,
        rows: usize,
        text: impl Fn(usize) -> Cow<'t, str> + Copy,
        value_errors: &mut ValueErrors,
    ) -> ArrayRef {
        let values = Values { rows, text, errors: value_errors };
        match self.data_type {
            DataType::Int8 => self.primitive::<Int8Type>(values, |text| self.integer(text)),
            DataType::Int16 => self.primitive::<Int16Type>(values, |text| self.integer(text)),
            DataType::Int32 => self.primitive::<Int32Type>(values, |text| self.integer(text)),
            DataType::Int64 => self.primitive::<Int64Type>(values, |text| self.integer(text)),
            DataType::Float64 => self.primitive::<Float64Type>(
                values,
                #[inline(always)]
                |text| self.double(text),
            ),
            DataType::Float32 => self.primitive::<Float32Type>(values, |text| match self.double(text)? {
                wide if wide.is_finite() && (wide as f32).is_infinite() => Err(ValueError::Invalid),
                wide => Ok(wide as f32),
            }),
            &DataType::Decimal128(precision, scale) => self.primitive::<Decimal128Type>(values, |text| {
                self.number(text, |plain| number::decimal(plain, precision, scale))
            }),
            DataType::Date32 => {
                self.primitive::<Date32Type>(values, |text| self.moment(text)?.date().ok_or(ValueError::Invalid))
            }
            DataType::Timestamp(..) => self.primitive::<TimestampMicrosecondType>(
                values,
                #[inline(always)]
                |text| self.times.timestamp(text, || self.moment(text)),
            ),
            DataType::Boolean => {
                let parse = |text: &str| value::boolean(text).ok_or(ValueError::Invalid);
                let parsed = (0..rows).map(|row| self.value(row, &text(row), values.errors, parse));
                Arc::new(parsed.collect::<BooleanArray>())
            }
            _ => {
                Arc::new((0..rows).map(|row| Some(text(row)).filter(|text| !text.is_empty())).collect::<StringArray>())
            }
        }
    }

    fn primitive<'t, T: ArrowPrimitiveType>(
        &self,
        Values { rows, text, errors }: Values<impl Fn(usize) -> Cow<'t, str>>,
        parse: impl Fn(&str) -> Result<T::Native, ValueError>,
    ) -> ArrayRef {
        let mut nulls = NullBufferBuilder::new(rows);
        let mut values = vec![T::Native::default(); rows];
        for (row, slot) in values.iter_mut().enumerate() {
            if let Some(value) = self.value(row, &text(row), errors, &parse) {
                *slot = value;
            } else {
                nulls.append_n_non_nulls(row - nulls.len());
                nulls.append_null();
            }
        }
        nulls.append_n_non_nulls(values.len() - nulls.len());
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(self.data_type.clone()))
    }

    #[inline(always)]
    fn value<T>(
        &self,
        row: usize,
        text: &str,
        value_errors: &mut ValueErrors,
        parse: impl Fn(&str) -> Result<T, ValueError>,
    ) -> Option<T> {
        let markers = self.options.given.null_values.as_ref();
        if text.is_empty() || markers.is_some_and(|markers| markers.iter().any(|marker| marker == text)) {
            return None;
        }
        let note = |&value_error: &ValueError| {
            if markers.is_some() || !value::is_null_marker(text) {
                value_errors.push((row, value_error));
            }
        };
        parse(text).inspect_err(note).ok()
    }

    #[inline]
    fn integer<T: TryFrom<i64>>(&self, text: &str) -> Result<T, ValueError> {
        let value = match lexical_core::parse::<i64>(text.as_bytes()) {
            Ok(value) if !self.is_strict || number::is_only_a_number(text) => value,
            _ => self.number(text, number::integer)?,
        };
        value.try_into().map_err(|_| ValueError::Invalid)
    }

    #[inline(always)]
    fn double(&self, text: &str) -> Result<f64, ValueError> {
        if self.reading.choice() == Some(true)
            && let Some(value) = self.plain_double(text)
            && (!self.is_strict || number::is_only_a_number(text))
        {
            return Ok(value);
        }
        self.formatted_double(text)
    }

    #[inline(always)]
    fn plain_double(&self, plain: &str) -> Option<f64> {
        let value = lexical_core::parse::<f64>(plain.as_bytes()).ok()?;
        (value.is_finite() && (!self.is_strict || number::fits_double(plain))).then_some(value)
    }

    #[inline(never)]
    fn formatted_double(&self, text: &str) -> Result<f64, ValueError> {
        self.options.special_float(text).map_or_else(|| self.number(text, |plain| self.plain_double(plain)), Ok)
    }

    fn number<T: PartialEq>(&self, text: &str, convert: impl Fn(&str) -> Option<T>) -> Result<T, ValueError> {
        if self.is_strict && !number::is_only_a_number(text) {
            return Err(ValueError::Invalid);
        }
        let value = self
            .reading
            .apply(|point| convert(&self.options.notation.unwrap_or(Notation::with_point(point)).plain(text)?))?;
        match (number::currency_in(text), self.currency) {
            (Some(sign), Some(usual)) if sign != usual => return Err(ValueError::Currency(usual)),
            (Some(sign), None) if !self.new_currencies.borrow().contains(&sign) => {
                self.new_currencies.borrow_mut().push(sign)
            }
            _ => {}
        }
        Ok(value)
    }

    #[inline]
    fn moment(&self, text: &str) -> Result<Moment, ValueError> {
        if self.times.has_patterns() {
            return self.times.moment(text).ok_or(ValueError::Invalid);
        }
        time::iso(text).map_or_else(|| self.reading.apply(|day_first| time::spelled(text, day_first)), Ok)
    }
}
