//! Which changes to a column's type lose nothing.

use arrow::datatypes::{DataType, Field};

use super::{list_of, map_of, merged_with};

/// Whether `wide` holds every possible value of another type. These are the changes that Delta's type widening lists.
pub fn holds(wide: &DataType, narrow: &DataType) -> bool {
    use DataType::*;
    match (narrow, wide) {
        (Int8, Int16 | Int32 | Int64 | Float64) | (Int16, Int32 | Int64 | Float64) => true,
        (Int32, Int64 | Float64) | (Float32, Float64) | (Date32, Timestamp(_, None)) => true,
        (Int8 | Int16 | Int32, Decimal128(precision, scale)) => *precision as i8 - scale >= 10,
        (Int64, Decimal128(precision, scale)) => *precision as i8 - scale >= 20,
        (Decimal128(p, s), Decimal128(wider_p, wider_s)) => wider_s >= s && *wider_p as i8 - wider_s >= *p as i8 - s,
        _ => narrow == wide,
    }
}

/// Whether a column may change from one type to the other, provided that the values which it has so far survive.
/// `Null` stands for a part of the column that has had no value.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    merged_with(from, to, |from, to| {
        use DataType::*;
        let is_wider = match (from, to) {
            (Null, _) | (_, Utf8) | (Int64, Float64) | (Date32, Timestamp(..)) => true,
            (Map(from, _), Map(to, _)) => widens(from.data_type(), to.data_type()),
            (from, Decimal128(..)) if from.is_integer() => true,
            _ => holds(to, from),
        };
        is_wider.then(|| to.clone())
    })
    .is_some()
}

/// Returns `stored` with the types that `given` has for its parts, and with the struct fields of both.
pub fn overridden(stored: &DataType, given: &DataType) -> DataType {
    merged_with(stored, given, |_, given| Some(given.clone())).unwrap_or_else(|| given.clone())
}

/// Returns the type with each part that is not nested replaced by the result of `leaf`.
pub fn with_leaves(data_type: &DataType, leaf: &impl Fn(&DataType) -> DataType) -> DataType {
    match data_type {
        DataType::Struct(fields) => DataType::Struct(
            fields.iter().map(|field| Field::new(field.name(), with_leaves(field.data_type(), leaf), true)).collect(),
        ),
        DataType::List(item) => list_of(with_leaves(item.data_type(), leaf)),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            map_of(with_leaves(pair[0].data_type(), leaf), with_leaves(pair[1].data_type(), leaf))
        }
        other => leaf(other),
    }
}

pub fn has_leaf(data_type: &DataType, is_it: &impl Fn(&DataType) -> bool) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| has_leaf(field.data_type(), is_it)),
        DataType::List(item) | DataType::Map(item, _) => has_leaf(item.data_type(), is_it),
        other => is_it(other),
    }
}
