//! Infers the type of one CSV column by ruling types out. A type stays possible only if it holds every value without
//! loss.

use arrow::datatypes::DataType;

use super::options::Options;
use super::reading::Evidence;
use crate::schema::timestamp;
use crate::value::number::{self, Notation};
use crate::value::pattern::DatePatterns;
use crate::value::{self, time};

/// A set of types, one bit each.
pub type Types = u8;

const LONG: Types = 1;
const DOUBLE: Types = 2;
/// `LONG` and `DOUBLE`, shifted left by this much, stand for the same types written with a decimal comma.
const COMMA_SHIFT: u8 = 2;
const NUMBERS: Types = 0b1111;
const BOOLEAN: Types = 16;
const DATE: Types = 32;
const TIMESTAMP: Types = 64;
/// Every value fits a date pattern that the user gave. This outranks a number, so `20240425` can be a date.
const PATTERN: Types = 128;

/// What the values of one field have shown so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Findings {
    excluded: Types,
    /// Whether any value is clear evidence of its type. Some are not: `NO` may be Norway, `Inf` a name and `12E3` a
    /// code.
    has_clear_value: bool,
    pub numbers: Evidence,
    pub dates: Evidence,
}

/// What a field's values are examined for: the type of a new column, or how a known column writes numbers or dates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    Type,
    Notation,
    DateOrder,
}

impl Question {
    pub fn about(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Date32 | DataType::Timestamp(..) => Some(Self::DateOrder),
            _ => data_type.is_numeric().then_some(Self::Notation),
        }
    }
}

pub struct Observer<'a> {
    pub question: Question,
    pub options: &'a Options,
    pub patterns: Vec<&'a DatePatterns>,
    pub sep: &'a str,
}

impl Findings {
    pub fn is_text(&self) -> bool {
        self.excluded | PATTERN == Types::MAX
    }

    pub fn may_be_number(&self) -> bool {
        self.excluded & NUMBERS != NUMBERS
    }

    pub fn observe(&mut self, text: &str, observer: &Observer) {
        let is_null = match &observer.options.given.null_values {
            Some(markers) => markers.iter().any(|marker| marker == text),
            None => !text.ends_with(|last: char| last.is_ascii_digit()) && value::is_null_marker(text),
        };
        match observer.question {
            _ if text.is_empty() || is_null => {}
            Question::Notation => self.numbers.weigh_number(text, observer.sep),
            Question::DateOrder => self.dates.weigh_date(text),
            Question::Type => self.narrow(text, observer),
        }
    }

    fn narrow(&mut self, text: &str, observer: &Observer) {
        let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        let mut fits = if is_any(&["true", "false", "yes", "no"]) { BOOLEAN } else { 0 };
        let is_special = observer.options.special_float(text).is_some();
        if is_special {
            fits |= DOUBLE | DOUBLE << COMMA_SHIFT;
        } else if self.may_be_number() && number::is_only_a_number(text) {
            let notation = |point| observer.options.notation.unwrap_or(Notation::with_point(point));
            fits |= number_types(text, notation(true)) | number_types(text, notation(false)) << COMMA_SHIFT;
            self.numbers.weigh_number(text, observer.sep);
        }
        if self.excluded & TIMESTAMP == 0 {
            let by_pattern = observer.patterns.iter().find_map(|patterns| patterns.parse(text));
            fits |= if by_pattern.is_some() { PATTERN } else { 0 };
            let moment = match observer.patterns.is_empty() {
                true => time::iso(text).or_else(|| time::spelled(text, true)).or_else(|| time::spelled(text, false)),
                false => by_pattern.or_else(|| time::unambiguous(text)),
            };
            if let Some(moment) = moment.filter(|moment| moment.is_certain) {
                fits |= if moment.has_time { TIMESTAMP } else { DATE | TIMESTAMP };
                self.dates.weigh_date(text);
            }
        }
        self.excluded |= !fits;
        let is_code = || {
            text.contains(['e', 'E']) && text.bytes().all(|byte| byte.is_ascii_alphanumeric()) && fits & NUMBERS != 0
        };
        self.has_clear_value = self.has_clear_value || !(is_special || is_any(&["no"]) || is_code());
    }

    pub fn merge(&mut self, other: &Self) {
        self.excluded |= other.excluded;
        self.has_clear_value |= other.has_clear_value;
        self.numbers += other.numbers;
        self.dates += other.dates;
    }

    /// Keeps only the types that one file's notation allows, so that findings from files in different notations can be
    /// merged. `point` says whether the file's decimal mark is a point, if that is known.
    pub fn settled(&self, point: Option<bool>) -> Self {
        let with_point = self.excluded & 0b11;
        let with_comma = self.excluded >> COMMA_SHIFT & 0b11;
        let numbers = match point {
            Some(true) => with_point,
            Some(false) => with_comma,
            None => (with_point | with_comma) & LONG | with_point & with_comma & DOUBLE,
        };
        let is_mixed = self.dates.counts.0 > 0 && self.dates.counts.1 > 0 && self.excluded & PATTERN != 0;
        let dates = if is_mixed { DATE | TIMESTAMP } else { 0 };
        Self { excluded: self.excluded & !NUMBERS | numbers | numbers << COMMA_SHIFT | dates, ..*self }
    }

    pub fn data_type(&self) -> DataType {
        let by_preference = [
            (DATE | PATTERN, DataType::Date32),
            (TIMESTAMP | PATTERN, timestamp()),
            (LONG, DataType::Int64),
            (DOUBLE, DataType::Float64),
            (BOOLEAN, DataType::Boolean),
            (DATE, DataType::Date32),
            (TIMESTAMP, timestamp()),
        ];
        let possible = by_preference.into_iter().find(|(types, _)| self.has_clear_value && self.excluded & types == 0);
        possible.map_or(DataType::Utf8, |(_, data_type)| data_type)
    }
}

fn number_types(text: &str, notation: Notation) -> Types {
    let Some(plain) = notation.plain(text) else { return 0 };
    let is_double = number::fits_double(&plain) && plain.parse().is_ok_and(f64::is_finite);
    (if plain.parse::<i64>().is_ok() { LONG } else { 0 }) | if is_double { DOUBLE } else { 0 }
}
