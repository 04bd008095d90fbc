//! A table's protocol and metadata, which together say what its writers have to do.

use std::sync::Arc;

use arrow::datatypes::DataType;
use deltalake::kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake::kernel::{Action, Metadata, MetadataExt, StructField, StructType};

use super::identity::without_high_water_marks;
use super::mapping::Mapping;
use super::protocol::Protocol;
use super::retention::Retention;
use crate::error::{Error, Result};
use crate::schema::{Column, storable_as_declared};

#[derive(Clone)]
pub(super) struct Configuration {
    pub protocol: Protocol,
    pub metadata: Metadata,
    pub schema: Arc<StructType>,
    /// The fields of `schema`, in the same order.
    pub columns: Arc<[Column]>,
}

impl Configuration {
    pub fn new(protocol: Protocol, metadata: Metadata) -> Result<Self> {
        let schema = metadata.parse_schema().map_err(Error::fatal)?;
        Ok(Self { columns: columns_of(&schema)?, schema: Arc::new(schema), protocol, metadata })
    }

    pub fn set_fields(&mut self, fields: Vec<StructField>) -> Result<()> {
        let schema = StructType::try_new(fields).map_err(Error::fatal)?;
        if schema != *self.schema {
            self.metadata = self.metadata.clone().with_schema(&schema).map_err(Error::fatal)?;
            self.columns = columns_of(&schema)?;
            self.schema = Arc::new(schema);
        }
        Ok(())
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata.configuration().get(key).map(String::as_str)
    }

    pub fn is_enabled(&self, key: &str) -> bool {
        is_enabled(&self.metadata, key)
    }

    pub fn partition_by(&self) -> &[String] {
        self.metadata.partition_columns()
    }

    pub fn retention(&self) -> Retention {
        // Protected checkpoints may go only together with all history before them, which is left to Spark.
        let cleans_log = !self.protocol.has("checkpointProtection")
            && self.property("delta.enableExpiredLogCleanup").is_none_or(|value| value.eq_ignore_ascii_case("true"));
        Retention::new(self.metadata.configuration(), cleans_log)
    }

    pub fn mapping(&self) -> Mapping {
        let mode = self.property("delta.columnMapping.mode").filter(|_| self.protocol.has("columnMapping"));
        Mapping::new(
            Arc::clone(&self.schema),
            mode.unwrap_or("none"),
            self.row_tracking_columns().into_iter().flatten().collect(),
        )
    }

    /// Whether the action changes what a writer has to do. A new high water mark of an identity column does not,
    /// although it is in the metadata.
    pub fn is_changed_by(&self, action: &Action) -> bool {
        match action {
            Action::Metadata(metadata) => {
                without_high_water_marks(metadata) != without_high_water_marks(&self.metadata)
            }
            other => matches!(other, Action::Protocol(_)),
        }
    }

    /// The actions that turn `earlier` into this configuration. A new table has no earlier one.
    pub fn actions_since(&self, earlier: Option<&Self>) -> Result<Vec<Action>> {
        let mut actions = Vec::new();
        if earlier.is_none_or(|earlier| earlier.protocol != self.protocol) {
            actions.push(Action::Protocol(serde_json::from_value(serde_json::to_value(&self.protocol)?)?));
        }
        if earlier.is_none_or(|earlier| earlier.metadata != self.metadata) {
            actions.push(Action::Metadata(self.metadata.clone()));
        }
        Ok(actions)
    }
}

pub(super) fn is_enabled(metadata: &Metadata, key: &str) -> bool {
    metadata.configuration().get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn columns_of(schema: &StructType) -> Result<Arc<[Column]>> {
    let column = |field: &StructField| {
        let data_type: DataType = field.data_type().try_into_arrow()?;
        Ok(Column::new(field.name(), storable_as_declared(&data_type).unwrap_or(data_type)))
    };
    schema.fields().map(column).collect()
}

/// Reads a text from a field's metadata.
pub(super) fn annotation<'a>(field: &'a StructField, key: &str) -> Option<&'a str> {
    match field.metadata().get(key)? {
        deltalake::kernel::MetadataValue::String(text) => Some(text),
        _ => None,
    }
}

pub(super) fn numeric_annotation(field: &StructField, key: &str) -> Option<i64> {
    field.metadata().get(key)?.to_string().parse().ok()
}
