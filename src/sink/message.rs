//! A row on its way to Kafka, to a URL or to an embedding program.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::format::write::{json_lines, texts};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The same whenever this row is sent again.
    pub id: String,
    pub key: Option<Vec<u8>>,
    /// The row as JSON. Empty for a Kafka tombstone.
    pub value: String,
    /// Where its record came from, for the quarantine. `None` for a result of a fold.
    pub origin: Option<(String, u64)>,
}

impl Message {
    /// They have no id or origin yet.
    pub fn all_of(rows: &RecordBatch, key: Option<usize>) -> Result<Vec<Self>> {
        let mut messages: Vec<Self> =
            json_lines(rows)?.lines().map(|json| Self { value: json.to_owned(), ..Self::default() }).collect();
        if let Some(column) = key.map(|key| rows.column(key)) {
            let keys = if *column.data_type() == DataType::Binary {
                column.as_binary::<i32>().clone()
            } else {
                texts(column)?.into()
            };
            messages.iter_mut().zip(&keys).for_each(|(message, key)| message.key = key.map(<[u8]>::to_vec));
        }
        Ok(messages)
    }

    /// Says that this row is gone: with a tombstone if it has a key, and else with the member `"_deleted": true`.
    pub fn into_deletion(self) -> Self {
        let value = match (&self.key, self.value.strip_suffix('}')) {
            (Some(_), _) => String::new(),
            (None, Some("{") | None) => r#"{"_deleted":true}"#.to_owned(),
            (None, Some(members)) => format!(r#"{members},"_deleted":true}}"#),
        };
        Self { value, ..self }
    }

    pub fn size(&self) -> usize {
        self.id.len() + self.key.as_ref().map_or(0, Vec::len) + self.value.len()
    }
}
