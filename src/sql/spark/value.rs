//! One value of a Spark expression, and its conversion from and to Arrow's arrays.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, NullArray,
    PrimitiveArray, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, DurationMicrosecondType, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type, IntervalDayTime, IntervalDayTimeType, IntervalUnit, IntervalYearMonthType,
    TimestampMicrosecondType,
};

use super::types::{name_of, overflow};
use crate::error::Result;

/// A value does not know its type. Planning has checked the types, so an accessor never meets another variant than
/// its own or `Null`, for which it gives zero or nothing.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    /// An integer, a date in days, a timestamp in microseconds, or an interval in the unit of its type.
    Int(i64),
    Float(f64),
    /// The digits of a decimal, whose scale is in its type.
    Decimal(i128),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// The items of an array, the fields of a struct, or the entries of a map, each of which is a list of two.
    List(Vec<Value<'a>>),
}

impl<'a> Value<'a> {
    pub fn of(array: &'a dyn Array, row: usize) -> Self {
        fn int<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array, row: usize) -> Value<'static> {
            Value::Int(array.as_primitive::<T>().value(row).into())
        }
        let items = |items: &'a dyn Array, offsets: &[i32]| {
            Self::List((offsets[row]..offsets[row + 1]).map(|item| Self::of(items, item as usize)).collect())
        };
        match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            DataType::Utf8 => array.as_string::<i32>().value(row).into(),
            DataType::Boolean => array.as_boolean().value(row).into(),
            DataType::Int8 => int::<Int8Type>(array, row),
            DataType::Int16 => int::<Int16Type>(array, row),
            DataType::Int32 => int::<Int32Type>(array, row),
            DataType::Int64 => int::<Int64Type>(array, row),
            DataType::Date32 => int::<Date32Type>(array, row),
            DataType::Timestamp(..) => int::<TimestampMicrosecondType>(array, row),
            DataType::Duration(_) => int::<DurationMicrosecondType>(array, row),
            DataType::Interval(IntervalUnit::YearMonth) => int::<IntervalYearMonthType>(array, row),
            DataType::Interval(_) => array.as_primitive::<IntervalDayTimeType>().value(row).days.into(),
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::List(_) => items(array.as_list::<i32>().values(), array.as_list::<i32>().value_offsets()),
            DataType::Map(..) => items(array.as_map().entries(), array.as_map().value_offsets()),
            DataType::Struct(_) => array.as_struct().columns().iter().map(|field| Self::of(field, row)).collect(),
            _ => Self::Null,
        }
    }

    /// Fails if an integer does not fit the type.
    pub fn array(values: &[&Self], data_type: &DataType) -> Result<ArrayRef> {
        fn primitive<T: ArrowPrimitiveType>(
            values: &[&Value],
            data_type: &DataType,
            native: impl Fn(&Value) -> Option<T::Native>,
        ) -> Result<ArrayRef> {
            let checked =
                |value: &&Value| value.present().map(|value| native(value).ok_or_else(|| overflow(data_type)));
            let array: PrimitiveArray<T> =
                values.iter().map(|value| checked(value).transpose()).collect::<Result<_>>()?;
            Ok(Arc::new(array.with_data_type(data_type.clone())))
        }
        fn int<N: TryFrom<i64>>(value: &Value) -> Option<N> {
            value.int().try_into().ok()
        }
        let present = || values.iter().map(|value| value.present());
        let nulls = || Some(present().map(|value| value.is_some()).collect::<NullBuffer>());
        let offsets = || OffsetBuffer::from_lengths(values.iter().map(|value| value.items().len()));
        let items = |of: &DataType| Self::array(&Vec::from_iter(values.iter().flat_map(|value| value.items())), of);
        Ok(match data_type {
            DataType::Null => Arc::new(NullArray::new(values.len())),
            DataType::Boolean => Arc::new(BooleanArray::from_iter(present().map(|value| value.map(Self::is_true)))),
            DataType::Utf8 => Arc::new(StringArray::from_iter(present().map(|value| value.map(Self::text)))),
            DataType::Binary => Arc::new(BinaryArray::from_iter(present().map(|value| value.map(Self::bytes)))),
            DataType::Int8 => primitive::<Int8Type>(values, data_type, int)?,
            DataType::Int16 => primitive::<Int16Type>(values, data_type, int)?,
            DataType::Int32 => primitive::<Int32Type>(values, data_type, int)?,
            DataType::Int64 => primitive::<Int64Type>(values, data_type, int)?,
            DataType::Date32 => primitive::<Date32Type>(values, data_type, int)?,
            DataType::Timestamp(..) => primitive::<TimestampMicrosecondType>(values, data_type, int)?,
            DataType::Duration(_) => primitive::<DurationMicrosecondType>(values, data_type, int)?,
            DataType::Interval(IntervalUnit::YearMonth) => primitive::<IntervalYearMonthType>(values, data_type, int)?,
            DataType::Interval(_) => {
                primitive::<IntervalDayTimeType>(values, data_type, |days| Some(IntervalDayTime::new(int(days)?, 0)))?
            }
            DataType::Float32 => primitive::<Float32Type>(values, data_type, |value| Some(value.float() as f32))?,
            DataType::Float64 => primitive::<Float64Type>(values, data_type, |value| Some(value.float()))?,
            DataType::Decimal128(..) => primitive::<Decimal128Type>(values, data_type, |value| Some(value.digits()))?,
            DataType::List(item) => {
                Arc::new(ListArray::try_new(Arc::clone(item), offsets(), items(item.data_type())?, nulls())?)
            }
            DataType::Map(entry, _) => {
                let entries = items(entry.data_type())?.as_struct().clone();
                Arc::new(MapArray::try_new(Arc::clone(entry), offsets(), entries, nulls(), false)?)
            }
            DataType::Struct(fields) => {
                let member = |at: usize| Vec::from_iter(values.iter().map(|value| value.item(at)));
                let members = fields.iter().enumerate().map(|(at, field)| Self::array(&member(at), field.data_type()));
                let members = members.collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls(), values.len())?)
            }
            other => return super::fail(format!("the type {} is not supported", name_of(other))),
        })
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Decimal(digits) => Value::Decimal(digits),
            Self::Text(text) => text.into_owned().into(),
            Self::Bytes(bytes) => bytes.into_owned().into(),
            Self::List(items) => items.into_iter().map(Self::into_owned).collect(),
        }
    }

    /// Spark turns -0.0 into 0.0 where a value serves as a key.
    pub fn with_positive_zero(self) -> Self {
        if let Self::Float(value) = self { Self::Float(value + 0.0) } else { self }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn present(&self) -> Option<&Self> {
        (!self.is_null()).then_some(self)
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true))
    }

    pub fn int(&self) -> i64 {
        if let Self::Int(value) = self { *value } else { 0 }
    }

    pub fn float(&self) -> f64 {
        if let Self::Float(value) = self { *value } else { 0.0 }
    }

    /// The digits of a decimal or an integer.
    pub fn digits(&self) -> i128 {
        if let Self::Decimal(digits) = self { *digits } else { self.int().into() }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// The bytes of a binary value or of a text.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { self.text().as_bytes() }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn item(&self, at: usize) -> &Self {
        self.items().get(at).unwrap_or(&Value::Null)
    }

    /// Roughly how many bytes the value takes in an array.
    pub fn size(&self) -> usize {
        8 + self.bytes().len() + self.items().iter().map(Self::size).sum::<usize>()
    }
}

/// Values of one type sort as in Spark: null comes first, NaN is above every number, and the two zeros are equal.
impl Ord for Value<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Null, _) | (_, Self::Null) => other.is_null().cmp(&self.is_null()),
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())),
            (Self::List(a), Self::List(b)) => a.cmp(b),
            (Self::Text(_) | Self::Bytes(_), _) => self.bytes().cmp(other.bytes()),
            _ => self.digits().cmp(&other.digits()),
        }
    }
}

impl PartialOrd for Value<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value<'_> {}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f64 => Float);
value_from!(&'a str => Text, String => Text, &'a [u8] => Bytes, Vec<u8> => Bytes);

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Self::Int(count as i64)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<'a, T: Into<Value<'a>>> FromIterator<T> for Value<'a> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
