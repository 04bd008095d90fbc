//! What a Kafka message has beside its value, and the columns that hold it.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, StringArray, StructArray, TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields};

use crate::schema::{list_of, timestamp};

#[derive(Clone, Default)]
pub struct Envelope {
    pub key: Option<Vec<u8>>,
    /// In milliseconds since the epoch.
    pub timestamp: Option<i64>,
    pub is_append_time: bool,
    pub is_tombstone: bool,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

fn header_fields() -> Fields {
    vec![Field::new("key", DataType::Utf8, true), Field::new("value", DataType::Binary, true)].into()
}

impl Envelope {
    /// The type of the timestamp, numbered as Kafka and Spark number them.
    pub fn timestamp_type(&self) -> i32 {
        self.timestamp.map_or(-1, |_| self.is_append_time.into())
    }

    pub fn timestamps<'a>(envelopes: impl Iterator<Item = &'a Self>) -> ArrayRef {
        let times: TimestampMicrosecondArray =
            envelopes.map(|envelope| envelope.timestamp?.checked_mul(1000)).collect();
        Arc::new(times.with_data_type(timestamp()))
    }

    pub fn headers_type() -> DataType {
        list_of(DataType::Struct(header_fields()))
    }

    /// A message without headers gives null, as in Spark.
    pub fn headers_of<'a>(envelopes: impl Iterator<Item = &'a Self> + Clone) -> ArrayRef {
        let DataType::List(item) = Self::headers_type() else { unreachable!("the type is a list") };
        let all = || envelopes.clone().flat_map(|envelope| &envelope.headers);
        let keys: ArrayRef = Arc::new(all().map(|(key, _)| Some(key)).collect::<StringArray>());
        let values: ArrayRef = Arc::new(all().map(|(_, value)| value.as_ref()).collect::<BinaryArray>());
        let counts = || envelopes.clone().map(|envelope| envelope.headers.len());
        let pairs = Arc::new(StructArray::new(header_fields(), vec![keys, values], None));
        Arc::new(ListArray::new(
            item,
            OffsetBuffer::from_lengths(counts()),
            pairs,
            Some(counts().map(|count| count > 0).collect()),
        ))
    }

    /// Reads one row of what `headers_of` has made.
    pub fn headers_at(column: &ArrayRef, row: usize) -> Vec<(String, Option<Vec<u8>>)> {
        if column.is_null(row) {
            return Vec::new();
        }
        let pairs = column.as_list::<i32>().value(row);
        let (keys, values) = (pairs.as_struct().column(0), pairs.as_struct().column(1));
        let pair = |(key, value): (Option<&str>, Option<&[u8]>)| {
            (key.unwrap_or_default().to_owned(), value.map(<[u8]>::to_vec))
        };
        keys.as_string::<i32>().iter().zip(values.as_binary::<i32>()).map(pair).collect()
    }
}
