//! Row tracking. A row's id is its file's first id plus its position, and its version is that of the file's commit. A
//! rewrite keeps both by storing them in two hidden columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use deltalake::kernel::{Action, DomainMetadata};
use serde_json::{Value, json};

use super::Table;
use super::configuration::Configuration;
use super::stored::StoredFile;
use crate::error::{Error, Result};
use crate::schema::Column;

pub(super) const DOMAIN: &str = "delta.rowTracking";

/// Reads the greatest row id so far from the configuration of `DOMAIN`.
pub(super) fn high_water_mark(configuration: &str) -> Option<i64> {
    serde_json::from_str::<Value>(configuration).ok()?["rowIdHighWaterMark"].as_i64()
}

impl Configuration {
    fn assigns_row_ids(&self) -> bool {
        self.protocol.has("rowTracking") && !self.is_enabled("delta.rowTrackingSuspended")
    }

    /// The names of the hidden columns for the id and the version, if rewrites have to keep those.
    pub fn row_tracking_columns(&self) -> Option<[String; 2]> {
        let name = |kind| self.property(&format!("delta.rowTracking.materialized{kind}ColumnName")).map(str::to_owned);
        (self.assigns_row_ids() && self.is_enabled("delta.enableRowTracking"))
            .then(|| Some([name("RowId")?, name("RowCommitVersion")?]))?
    }

    /// All that a rewrite copies: the table's columns, and after them the hidden ones.
    pub fn columns_to_copy(&self) -> Vec<Column> {
        let hidden = self.row_tracking_columns().into_iter().flatten().map(|name| Column::new(name, DataType::Int64));
        self.columns.iter().cloned().chain(hidden).collect()
    }
}

impl Table {
    /// Gives each file that the actions add its row ids, as of the table's next version.
    pub(super) fn assign_row_ids(&self, actions: &mut Vec<Action>) -> Result<()> {
        if !self.configuration.assigns_row_ids() {
            return Ok(());
        }
        actions.retain(|action| !matches!(action, Action::DomainMetadata(metadata) if metadata.domain == DOMAIN));
        let mut greatest = self.greatest_row_id;
        for action in actions.iter_mut() {
            match action {
                // A file that only gains a deletion vector keeps its ids.
                Action::Add(add) if add.deletion_vector.is_none() || add.base_row_id.is_none() => {
                    let stats: Value = serde_json::from_str(add.stats.as_deref().unwrap_or_default())?;
                    add.base_row_id = Some(greatest + 1);
                    add.default_row_commit_version = Some(self.version as i64 + 1);
                    greatest += stats["numRecords"]
                        .as_i64()
                        .ok_or_else(|| Error::fatal("a new file has no count of its rows"))?;
                }
                Action::CommitInfo(info) if self.configuration.row_tracking_columns().is_some() => {
                    info.info.insert("tags".to_owned(), json!({"delta.rowTracking.preserved": "true"}));
                }
                _ => {}
            }
        }
        if greatest != self.greatest_row_id {
            let configuration = json!({"rowIdHighWaterMark": greatest}).to_string();
            actions.push(Action::DomainMetadata(DomainMetadata {
                domain: DOMAIN.to_owned(),
                configuration,
                removed: false,
            }));
        }
        Ok(())
    }

    /// Fills the hidden columns, if `rows` has them, wherever the file does not store a value. `numbers` are the
    /// positions of the rows in their file.
    pub(super) fn with_row_ids(&self, rows: RecordBatch, file: &StoredFile, numbers: &[u64]) -> Result<RecordBatch> {
        let names = self.configuration.row_tracking_columns();
        let position = |name: &String| rows.schema_ref().index_of(name).ok();
        let Some((id, version)) = names.and_then(|[id, version]| position(&id).zip(position(&version))) else {
            return Ok(rows);
        };
        let mut columns = rows.columns().to_vec();
        let or_else = |stored: &ArrayRef, default: &dyn Fn(i64) -> Option<i64>| -> ArrayRef {
            Arc::new(Int64Array::from_iter(
                stored
                    .as_primitive::<Int64Type>()
                    .iter()
                    .zip(numbers)
                    .map(|(stored, &row)| stored.or(default(row as i64))),
            ))
        };
        columns[id] = or_else(&columns[id], &|row| Some(file.base_row_id? + row));
        columns[version] = or_else(&columns[version], &|_| file.commit_version);
        Ok(RecordBatch::try_new(rows.schema(), columns)?)
    }
}
