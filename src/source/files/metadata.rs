//! The columns that `metadata: true` adds to the records of files.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::DataType::{Int64, Utf8};

use super::{PathColumns, SourceFolder};
use crate::checkpoint::Ledger;
use crate::definition::OnChange;
use crate::format::{FolderColumn, Originals};
use crate::schema::{Column, timestamp};
use crate::source::{Addressing, RecordMetadata};

pub struct FileMetadata {
    adds_columns: bool,
    replaces_files: bool,
    path_columns: PathColumns,
}

impl FileMetadata {
    pub fn new(SourceFolder { options, path_columns, .. }: &SourceFolder) -> Self {
        Self {
            path_columns: path_columns.clone(),
            adds_columns: options.metadata,
            replaces_files: options.on_change == Some(OnChange::Replace),
        }
    }
}

impl RecordMetadata for FileMetadata {
    fn addressing(&self) -> Addressing {
        Addressing::Line
    }

    fn columns(&self) -> Vec<Column> {
        if !self.adds_columns {
            return Vec::new();
        }
        vec![Column::new("_file", Utf8), Column::new("_line", Int64), Column::new("_ingested_at", timestamp())]
    }

    fn values(&self, split: &str, originals: &Originals, origins: &[u32], now: i64) -> Vec<ArrayRef> {
        let lines = originals.lines(origins.iter().copied());
        vec![
            Arc::new(StringArray::new_repeated(split, origins.len())),
            Arc::new(Int64Array::from_iter_values(lines.into_iter().map(|line| line as i64))),
            Arc::new(TimestampMicrosecondArray::from_value(now, origins.len()).with_data_type(timestamp())),
        ]
    }

    fn folder_columns(&self, split: &str) -> Option<Vec<FolderColumn>> {
        // The file may have loaded under an earlier `path_columns`, and then only its folders give columns.
        Some(self.path_columns.of(split).unwrap_or_else(|_| super::folder_columns(split)))
    }

    fn is_current(&self, split: &str, batch: u64, ledger: &Ledger) -> bool {
        // Under `replace`, a file that has loaded again since has swapped its earlier rows for newer ones.
        ledger.get(split).is_some_and(|file| !self.replaces_files || file.batch <= batch)
    }
}
