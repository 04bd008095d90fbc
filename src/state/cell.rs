//! A cell is one value in keyed state. Cells have an encoding of their own, because Arrow's row format may change
//! between releases and stored state must stay readable.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};
use bytes::Buf;

use crate::error::Result;
use crate::schema::{holds, merged_with};

/// Cells of the same type sort in the order of their values, with null first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Null,
    /// An integer, boolean, date or timestamp.
    Integer(i64),
    /// The bits of a double, flipped so that they sort in the order of the numbers.
    Float(i64),
    /// The high and low halves of a 128-bit number.
    Decimal(i64, u64),
    Bytes(Box<[u8]>),
    /// A list, struct or map.
    Nested(Box<[Cell]>),
}

const BYTES_TAG: u8 = 4;

fn flip(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

impl Cell {
    /// Whether a value has the same cell under both types. `Null` stands for a part of a column that has had no value.
    pub fn is_same_under(narrow: &DataType, wide: &DataType) -> bool {
        let leaf = |narrow: &DataType, wide: &DataType| {
            let is_same = match (narrow, wide) {
                (DataType::Null, _) => true,
                (DataType::Decimal128(_, scale), DataType::Decimal128(_, wide_scale)) => {
                    scale == wide_scale && holds(wide, narrow)
                }
                _ if narrow.is_integer() && wide.is_integer() || narrow.is_floating() => holds(wide, narrow),
                _ => narrow == wide,
            };
            is_same.then(|| wide.clone())
        };
        merged_with(narrow, wide, leaf).as_ref() == Some(wide)
    }

    /// Folds `-0.0` into `0.0` and all NaNs into one, because SQL treats them as equal.
    pub fn from_float(value: f64) -> Self {
        Self::Float(flip(if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64))
    }

    pub fn from_decimal(value: i128) -> Self {
        Self::Decimal((value >> 64) as i64, value as u64)
    }

    /// A whole number counts too, because an aggregate keeps its state when its argument widens to a double.
    pub fn float(&self) -> Option<f64> {
        if let Self::Float(bits) = *self {
            Some(f64::from_bits(flip(bits) as u64))
        } else {
            self.exact().map(|whole| whole as f64)
        }
    }

    pub fn exact(&self) -> Option<i128> {
        match *self {
            Self::Integer(value) => Some(value.into()),
            Self::Decimal(high, low) => Some(i128::from(high) << 64 | i128::from(low)),
            _ => None,
        }
    }

    fn bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    fn members(&self) -> &[Self] {
        if let Self::Nested(members) = self { members } else { &[] }
    }

    /// Reads one row of an array, which must have a type that Delta can store.
    pub fn of(array: &dyn Array, row: usize) -> Self {
        let all = |items: &dyn Array| Self::Nested((0..items.len()).map(|item| Self::of(items, item)).collect());
        match array.data_type() {
            _ if array.is_null(row) => Self::Null,
            DataType::Boolean => Self::Integer(array.as_boolean().value(row).into()),
            DataType::Int8 => Self::Integer(array.as_primitive::<Int8Type>().value(row).into()),
            DataType::Int16 => Self::Integer(array.as_primitive::<Int16Type>().value(row).into()),
            DataType::Int32 => Self::Integer(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Self::Integer(array.as_primitive::<Int64Type>().value(row)),
            DataType::Date32 => Self::Integer(array.as_primitive::<Date32Type>().value(row).into()),
            DataType::Timestamp(..) => Self::Integer(array.as_primitive::<TimestampMicrosecondType>().value(row)),
            DataType::Float32 => Self::from_float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::from_float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => Self::from_decimal(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Utf8 => Self::Bytes(array.as_string::<i32>().value(row).as_bytes().into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::List(_) => all(&array.as_list::<i32>().value(row)),
            DataType::Map(..) => all(&array.as_map().value(row)),
            DataType::Struct(_) => {
                Self::Nested(array.as_struct().columns().iter().map(|field| Self::of(field, row)).collect())
            }
            other => unreachable!("steps give only storable types, not {other}"),
        }
    }

    pub fn array(cells: &[&Self], data_type: &DataType) -> Result<ArrayRef> {
        fn primitive<T: ArrowPrimitiveType>(
            cells: &[&Cell],
            data_type: &DataType,
            value: impl Fn(&Cell) -> Option<T::Native>,
        ) -> ArrayRef {
            Arc::new(
                cells.iter().map(|cell| value(cell)).collect::<PrimitiveArray<T>>().with_data_type(data_type.clone()),
            )
        }
        fn exact<N: TryFrom<i128>>(cell: &Cell) -> Option<N> {
            cell.exact()?.try_into().ok()
        }
        let nulls = || Some(cells.iter().map(|cell| **cell != Self::Null).collect::<NullBuffer>());
        let offsets = || OffsetBuffer::from_lengths(cells.iter().map(|cell| cell.members().len()));
        let items =
            |item: &DataType| Self::array(&cells.iter().flat_map(|cell| cell.members()).collect::<Vec<_>>(), item);
        let binary = || cells.iter().map(|cell| cell.bytes()).collect::<BinaryArray>();
        Ok(match data_type {
            DataType::Boolean => {
                Arc::new(cells.iter().map(|cell| cell.exact().map(|bit| bit != 0)).collect::<BooleanArray>())
            }
            DataType::Int8 => primitive::<Int8Type>(cells, data_type, exact),
            DataType::Int16 => primitive::<Int16Type>(cells, data_type, exact),
            DataType::Int32 => primitive::<Int32Type>(cells, data_type, exact),
            DataType::Int64 => primitive::<Int64Type>(cells, data_type, exact),
            DataType::Date32 => primitive::<Date32Type>(cells, data_type, exact),
            DataType::Timestamp(..) => primitive::<TimestampMicrosecondType>(cells, data_type, exact),
            DataType::Decimal128(..) => primitive::<Decimal128Type>(cells, data_type, exact),
            DataType::Float32 => primitive::<Float32Type>(cells, data_type, |cell| Some(cell.float()? as f32)),
            DataType::Float64 => primitive::<Float64Type>(cells, data_type, Self::float),
            DataType::Utf8 => Arc::new(StringArray::try_from_binary(binary())?),
            DataType::Binary => Arc::new(binary()),
            DataType::List(item) => {
                Arc::new(ListArray::try_new(item.clone(), offsets(), items(item.data_type())?, nulls())?)
            }
            DataType::Map(entry, sorted) => {
                let entries = items(entry.data_type())?.as_struct().clone();
                Arc::new(MapArray::try_new(entry.clone(), offsets(), entries, nulls(), *sorted)?)
            }
            DataType::Struct(fields) => {
                let columns = fields.iter().enumerate().map(|(at, field)| {
                    let members: Vec<_> =
                        cells.iter().map(|cell| cell.members().get(at).unwrap_or(&Self::Null)).collect();
                    Self::array(&members, field.data_type())
                });
                Arc::new(StructArray::try_new(fields.clone(), columns.collect::<Result<_>>()?, nulls())?)
            }
            other => unreachable!("steps give only storable types, not {other}"),
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut tagged = |tag: u8, bytes: &[u8]| {
            out.push(tag);
            out.extend_from_slice(bytes);
        };
        match self {
            Self::Null => out.push(0),
            Self::Integer(value) => tagged(1, &value.to_le_bytes()),
            Self::Float(bits) => tagged(2, &bits.to_le_bytes()),
            Self::Decimal(..) => tagged(3, &self.exact().unwrap_or(0).to_le_bytes()),
            Self::Bytes(bytes) => Self::encode_bytes(bytes, out),
            Self::Nested(members) => {
                out.push(5);
                Self::encode_all(members, out);
            }
        }
    }

    #[inline]
    fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
        out.push(BYTES_TAG);
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend_from_slice(bytes);
    }

    pub fn encode_all(cells: &[Self], out: &mut Vec<u8>) {
        out.extend((cells.len() as u32).to_le_bytes());
        cells.iter().for_each(|cell| cell.encode(out));
    }

    pub fn decode_all(input: &mut &[u8]) -> Option<Vec<Self>> {
        (0..input.try_get_u32_le().ok()?).map(|_| Self::decode(input)).collect()
    }

    /// Decodes cells that follow each other up to the end of the bytes, as `RowEncoder` writes them.
    pub fn decode_row(mut input: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::decode(&mut input))
    }

    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(match input.try_get_u8().ok()? {
            0 => Self::Null,
            1 => Self::Integer(input.try_get_i64_le().ok()?),
            2 => Self::Float(input.try_get_i64_le().ok()?),
            3 => Self::from_decimal(input.try_get_i128_le().ok()?),
            BYTES_TAG => {
                let length = input.try_get_u32_le().ok()? as usize;
                Self::Bytes(input.split_off(..length)?.into())
            }
            5 => Self::Nested(Self::decode_all(input)?.into()),
            _ => return None,
        })
    }
}

/// Encodes the rows of some columns as cells, without copying their text first.
pub struct RowEncoder<'a>(Vec<(&'a ArrayRef, Option<&'a StringArray>)>);

impl<'a> RowEncoder<'a> {
    pub fn new(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Self {
        Self(columns.into_iter().map(|column| (column, column.as_string_opt())).collect())
    }

    #[inline]
    pub fn encode(&self, row: usize, out: &mut Vec<u8>) {
        for (column, text) in &self.0 {
            match text {
                Some(text) if text.is_valid(row) => Cell::encode_bytes(text.value(row).as_bytes(), out),
                _ => Cell::of(column, row).encode(out),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_encoding_does_not_change() {
        let nested = Cell::Nested([Cell::Bytes(b"ab"[..].into()), Cell::Null].into());
        let cells = [Cell::Integer(-2), Cell::from_float(1.0), Cell::from_decimal(7), nested];
        let stored = b"\x04\0\0\0\x01\xfe\xff\xff\xff\xff\xff\xff\xff\x02\0\0\0\0\0\0\xf0\x3f\
                       \x03\x07\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x05\x02\0\0\0\x04\x02\0\0\0ab\0";
        let mut encoded = Vec::new();
        Cell::encode_all(&cells, &mut encoded);
        assert_eq!(encoded, stored);
        assert_eq!(Cell::decode_all(&mut &stored[..]).unwrap(), cells);
    }

    #[test]
    fn cells_sort_as_their_values_do() {
        assert!([f64::NEG_INFINITY, -2.5, -1.0, 0.0, 1e-9, 3.0, f64::NAN].map(Cell::from_float).is_sorted());
        assert!([i128::MIN, -1, 0, 1 << 63, 1 << 64].map(Cell::from_decimal).is_sorted());
        assert_eq!(Cell::from_float(-0.0), Cell::from_float(0.0));
    }
}
