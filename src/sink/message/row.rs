//! A row on its way to Kafka, to a URL or to an embedding program.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;

use crate::error::Result;
use crate::format::write::{json_lines, texts};

/// What tells a row from all others that a stream sends.
pub struct RowId {
    pub id: String,
    /// The name of the row's split, and its line or offset there. A result of a fold has none.
    pub origin: Option<(String, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The id is the same whenever this row is sent again.
    pub id: String,
    pub key: Option<Vec<u8>>,
    /// The row as JSON. Empty for a Kafka tombstone.
    pub value: String,
    /// Where its record came from, for the quarantine. `None` for a result of a fold.
    pub origin: Option<(String, u64)>,
}

impl Message {
    pub fn all_of(rows: &RecordBatch, key: Option<usize>, ids: Vec<RowId>) -> Result<Vec<Self>> {
        let message =
            |(json, RowId { id, origin }): (&str, RowId)| Self { id, key: None, value: json.to_owned(), origin };
        let mut messages: Vec<Self> = json_lines(rows)?.lines().zip(ids).map(message).collect();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_is_a_tombstone_if_it_has_a_key_and_else_a_marked_row() {
        let deletion = |key: Option<&str>, value: &str| {
            Message { key: key.map(Into::into), value: value.to_owned(), ..Message::default() }.into_deletion().value
        };
        assert_eq!(deletion(Some("1"), r#"{"id":1}"#), "");
        assert_eq!(deletion(None, r#"{"id":1}"#), r#"{"id":1,"_deleted":true}"#);
        assert_eq!(deletion(None, "{}"), r#"{"_deleted":true}"#);
    }
}
