//! Spark's rules for types in ANSI mode: which type two values are brought to, and what a function accepts.

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};

use super::node::Node;
use crate::error::Error;
use crate::schema::{list_of, map_of, same_name, timestamp, type_name};

pub const MAX_PRECISION: i32 = 38;
pub const LOCAL_TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// Intervals exist only within an expression. Whole days have a type of their own, because a date plus days is a date.
pub const MONTHS: DataType = DataType::Interval(IntervalUnit::YearMonth);
pub const DAYS: DataType = DataType::Interval(IntervalUnit::DayTime);
pub const MICROS: DataType = DataType::Duration(TimeUnit::Microsecond);

pub fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

pub fn is_datetime(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

/// Whether values of the type can be compared. Maps cannot, at any depth.
pub fn is_ordered(data_type: &DataType) -> bool {
    match data_type {
        DataType::Map(..) => false,
        DataType::List(item) => is_ordered(item.data_type()),
        DataType::Struct(fields) => fields.iter().all(|field| is_ordered(field.data_type())),
        _ => true,
    }
}

pub fn item_type(data_type: &DataType) -> Option<&DataType> {
    if let DataType::List(item) = data_type { Some(item.data_type()) } else { None }
}

pub fn entry_types(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    Some((pair[0].data_type(), pair[1].data_type()))
}

pub fn name_of(data_type: &DataType) -> String {
    if is_interval(data_type) { "interval".to_owned() } else { type_name(data_type) }
}

pub fn overflow(data_type: &DataType) -> Error {
    Error::invalid(format!("a value is out of range for {}", name_of(data_type)))
}

/// The precision and scale of the decimal that holds every value of an integer or decimal type.
pub fn digits_of(data_type: &DataType) -> Option<(i32, i32)> {
    Some(match data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (20, 0),
        DataType::Decimal128(precision, scale) => (i32::from(*precision), i32::from(*scale)),
        _ => return None,
    })
}

pub fn decimal(precision: i32, scale: i32) -> DataType {
    DataType::Decimal128(precision.clamp(1, MAX_PRECISION) as u8, scale as i8)
}

/// The type that an operand has beside `other`. Beside a decimal, an integer literal has only the digits it needs.
pub fn operand_type(operand: &Node, other: &DataType) -> DataType {
    match operand.as_constant() {
        Some(value) if operand.is_written && other.is_decimal() && operand.data_type.is_integer() => {
            let digits = value.int().unsigned_abs().to_string().len() as i32;
            decimal(if operand.data_type == DataType::Int8 { 3 } else { digits }, 0)
        }
        _ => operand.data_type.clone(),
    }
}

/// The type to which values of both types are cast where they meet, as in a comparison or in `coalesce`.
pub fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Utf8, other) | (other, Utf8) => match other {
            _ if other.is_integer() => Int64,
            _ if other.is_numeric() => Float64,
            _ if other.is_nested() || is_interval(other) => return None,
            _ => other.clone(),
        },
        _ if a.is_integer() && b.is_integer() => std::cmp::max_by_key(a, b, |of| of.primitive_width()).clone(),
        _ if a.is_numeric() && b.is_numeric() => match digits_of(a).zip(digits_of(b)) {
            Some(((p1, s1), (p2, s2))) => {
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(MAX_PRECISION - whole);
                decimal(whole + scale, scale)
            }
            None => Float64,
        },
        (Date32, other @ Timestamp(..)) | (other @ Timestamp(..), Date32) => other.clone(),
        (Timestamp(..), Timestamp(..)) => timestamp(),
        (&DAYS, &MICROS) | (&MICROS, &DAYS) => MICROS,
        (List(a), List(b)) => list_of(common_type(a.data_type(), b.data_type())?),
        (Map(..), Map(..)) => {
            let (a, b) = entry_types(a).zip(entry_types(b))?;
            map_of(common_type(a.0, b.0)?, common_type(a.1, b.1)?)
        }
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let fields = a.iter().zip(b).map(|(a, b)| {
                let data_type = common_type(a.data_type(), b.data_type())?;
                same_name(a.name(), b.name()).then(|| Field::new(a.name(), data_type, true))
            });
            Struct(fields.collect::<Option<Fields>>()?)
        }
        _ => return None,
    })
}

pub fn common_type_of<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Option<DataType> {
    types.into_iter().try_fold(DataType::Null, |common, next| common_type(&common, next))
}

/// The type of a function's parameter or result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Bool,
    Int,
    Long,
    Double,
    Text,
    Binary,
    Date,
    Timestamp,
    LocalTimestamp,
    Texts,
}

impl Type {
    pub fn data_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Timestamp => timestamp(),
            Self::LocalTimestamp => LOCAL_TIMESTAMP,
            Self::Texts => list_of(DataType::Utf8),
        }
    }

    /// Whether an argument is cast to this type without being asked. Spark's text functions treat a binary argument in
    /// ways of their own, so `Text` refuses one.
    pub fn accepts(self, given: &DataType) -> bool {
        match self {
            _ if given.is_null() => true,
            Self::Texts => item_type(given).is_some_and(|item| Self::Text.accepts(item)),
            _ if *given == DataType::Utf8 => true,
            Self::Bool | Self::Binary => *given == self.data_type(),
            Self::Int | Self::Long | Self::Double => given.is_numeric(),
            Self::Date | Self::Timestamp | Self::LocalTimestamp => is_datetime(given),
            Self::Text => given.is_numeric() || is_datetime(given) || *given == DataType::Boolean,
        }
    }
}
