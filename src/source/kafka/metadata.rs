//! The columns that `metadata: true` adds to Kafka messages.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, StringArray};
use arrow::datatypes::DataType::{Binary, Int32, Int64, Utf8};

use super::address::parse_partition_name;
use crate::checkpoint::Ledger;
use crate::definition::KafkaSource;
use crate::format::{Envelope, FolderColumn, Originals, as_text};
use crate::schema::{Column, timestamp};
use crate::source::{Addressing, RecordMetadata};
use crate::telemetry::Warnings;

pub struct MessageMetadata {
    adds_columns: bool,
    has_binary_keys: bool,
    warned: Warnings,
}

impl MessageMetadata {
    pub fn new(options: &KafkaSource) -> Self {
        Self { adds_columns: options.metadata, has_binary_keys: options.binary_keys, warned: Warnings::default() }
    }

    fn keys<'a>(&self, envelopes: impl Iterator<Item = &'a Envelope>) -> ArrayRef {
        let keys = envelopes.map(|envelope| envelope.key.as_deref());
        if self.has_binary_keys {
            return Arc::new(keys.collect::<BinaryArray>());
        }
        let texts = keys.map(|key| key.map(as_text)).inspect(|text| {
            if let Some(Cow::Owned(_)) = text {
                self.warned.once("`_key` spells bytes that are not UTF-8 as \\xNN; see `binary_keys`".to_owned());
            }
        });
        Arc::new(texts.collect::<StringArray>())
    }
}

impl RecordMetadata for MessageMetadata {
    fn addressing(&self) -> Addressing {
        Addressing::Offset
    }

    fn columns(&self) -> Vec<Column> {
        if !self.adds_columns {
            return Vec::new();
        }
        let columns = [
            ("_topic", Utf8),
            ("_partition", Int32),
            ("_offset", Int64),
            ("_timestamp", timestamp()),
            ("_timestamp_type", Int32),
            ("_key", if self.has_binary_keys { Binary } else { Utf8 }),
            ("_headers", Envelope::headers_type()),
        ];
        columns.map(|(name, data_type)| Column::new(name, data_type)).into()
    }

    fn values(&self, split: &str, originals: &Originals, origins: &[u32], _: i64) -> Vec<ArrayRef> {
        let (topic, partition) = parse_partition_name(split).unwrap_or_default();
        let offsets = originals.lines(origins.iter().copied());
        let envelopes = || origins.iter().map(|&origin| &originals.envelopes()[origin as usize]);
        vec![
            Arc::new(StringArray::new_repeated(topic, origins.len())),
            Arc::new(Int32Array::from_value(partition, origins.len())),
            Arc::new(Int64Array::from_iter_values(offsets.into_iter().map(|offset| offset as i64))),
            Envelope::timestamps(envelopes()),
            Arc::new(Int32Array::from_iter_values(envelopes().map(Envelope::timestamp_type))),
            self.keys(envelopes()),
            Envelope::headers_of(envelopes()),
        ]
    }

    fn folder_columns(&self, _: &str) -> Option<Vec<FolderColumn>> {
        None
    }

    fn is_current(&self, _: &str, _: u64, _: &Ledger) -> bool {
        true
    }
}
