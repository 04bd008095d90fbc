//! Infers the type of one CSV column by ruling types out. A type stays possible only if it holds every value without
//! loss.

use arrow::datatypes::DataType;

use super::options::Options;
use super::reading::Evidence;
use crate::record::InputColumn;
use crate::schema::timestamp;
use crate::value::number::{self, Notation};
use crate::value::pattern::DatePatterns;
use crate::value::time::{self, Moment};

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
    pub has_value: bool,
    /// Whether any value needs a wider type than its column has: first when read with a decimal point, and then with a
    /// decimal comma.
    needs_wider_type: [bool; 2],
    pub numbers: Evidence,
    pub dates: Evidence,
}

/// What a field's values are examined for: the type of a new column, or how a known column writes numbers or dates.
/// `Fractions` and `TimesOfDay` ask the latter, and also whether the column has to widen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    Type,
    Notation,
    DateOrder,
    Fractions,
    TimesOfDay,
}

impl Question {
    /// The question whose answer may change the type of a known column, if that can change.
    pub fn about_drift(input: &InputColumn) -> Option<Self> {
        match input.observed_type() {
            DataType::Null => Some(Self::Type),
            DataType::Int64 if input.may_widen() => Some(Self::Fractions),
            DataType::Date32 if input.may_widen() => Some(Self::TimesOfDay),
            _ => None,
        }
    }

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

impl Observer<'_> {
    /// Parses text that is certain to be a date or a time. Also returns whether one of the user's patterns did so.
    fn moment(&self, text: &str) -> Option<(Moment, bool)> {
        let by_pattern = self.patterns.iter().find_map(|patterns| patterns.parse(text));
        let moment = match self.patterns.is_empty() {
            true => time::iso(text).or_else(|| time::spelled(text, true)).or_else(|| time::spelled(text, false)),
            false => by_pattern.or_else(|| time::unambiguous(text)),
        };
        moment.filter(|moment| moment.is_certain).map(|moment| (moment, by_pattern.is_some()))
    }
}

impl Findings {
    pub fn is_text(&self) -> bool {
        self.excluded | PATTERN == Types::MAX
    }

    pub fn may_be_number(&self) -> bool {
        self.excluded & NUMBERS != NUMBERS
    }

    pub fn observe(&mut self, text: &str, observer: &Observer) {
        match observer.question {
            _ if observer.options.is_null(text) => {}
            Question::Notation => self.numbers.weigh_number(text, observer.sep),
            Question::DateOrder => self.dates.weigh_date(text),
            Question::Type => self.narrow(text, observer),
            Question::Fractions => {
                self.numbers.weigh_number(text, observer.sep);
                if text.parse::<i64>().is_err() && number::is_only_a_number(text) {
                    for (needs, point) in self.needs_wider_type.iter_mut().zip([true, false]) {
                        let notation = observer.options.notation.unwrap_or(Notation::with_point(point));
                        let is_whole = notation.plain(text).and_then(|plain| number::integer(&plain)).is_some();
                        *needs |= number_types(text, notation) == DOUBLE && !is_whole;
                    }
                }
            }
            Question::TimesOfDay => {
                self.dates.weigh_date(text);
                if observer.moment(text).is_some_and(|(moment, _)| moment.date().is_none()) {
                    self.needs_wider_type = [true; 2];
                }
            }
        }
    }

    /// Takes in a value that its file marks as text, whatever it looks like.
    pub fn observe_text(&mut self, text: &str, options: &Options) {
        if !options.is_null(text) {
            (self.excluded, self.has_value) = (Types::MAX, true);
        }
    }

    pub fn needs_wider_type(&self) -> bool {
        self.needs_wider_type.contains(&true)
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
        if self.excluded & TIMESTAMP == 0
            && let Some((moment, is_by_pattern)) = observer.moment(text)
        {
            fits |= if is_by_pattern { PATTERN } else { 0 };
            fits |= if moment.has_time { TIMESTAMP } else { DATE | TIMESTAMP };
            self.dates.weigh_date(text);
        }
        self.excluded |= !fits;
        self.has_value = true;
        let is_code = || {
            text.contains(['e', 'E']) && text.bytes().all(|byte| byte.is_ascii_alphanumeric()) && fits & NUMBERS != 0
        };
        self.has_clear_value = self.has_clear_value || !(is_special || is_any(&["no"]) || is_code());
    }

    pub fn merge(&mut self, other: &Self) {
        self.excluded |= other.excluded;
        self.has_clear_value |= other.has_clear_value;
        self.has_value |= other.has_value;
        self.needs_wider_type = [0, 1].map(|at| self.needs_wider_type[at] || other.needs_wider_type[at]);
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
        let [by_point, by_comma] = self.needs_wider_type;
        let needs_wider_type = [point.map_or(by_point && by_comma, |point| if point { by_point } else { by_comma }); 2];
        Self {
            excluded: self.excluded & !NUMBERS | numbers | numbers << COMMA_SHIFT | dates,
            needs_wider_type,
            ..*self
        }
    }

    /// Returns the type of a column that has had the type `observed` so far, which is `Null` if it has had no value.
    pub fn data_type(&self, observed: &DataType) -> DataType {
        match observed {
            DataType::Null if self.has_value => self.own_type(),
            DataType::Int64 if self.needs_wider_type() => DataType::Float64,
            DataType::Date32 if self.needs_wider_type() => timestamp(),
            _ => observed.clone(),
        }
    }

    fn own_type(&self) -> DataType {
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
