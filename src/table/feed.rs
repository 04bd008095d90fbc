//! Writes the files of a table's change data feed. Without them, readers of the feed would see the rows that an upsert
//! merely copies as changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
use deltalake::kernel::{Action, AddCDCFile};
use tokio::task::block_in_place;

use super::stored::StoredFile;
use super::{Author, Encoding, Table, TableWriter};
use crate::error::Result;
use crate::record::{DataFile, TableWrite};
use crate::schema::{Column, arrow_schema};

pub const FOLDER: &str = "_change_data";
const KIND: &str = "_change_type";

pub struct ChangeFeed {
    writer: TableWriter,
    /// `plain` has the table's columns, and `marked` has the `KIND` column as well.
    plain: SchemaRef,
    marked: SchemaRef,
}

impl Table {
    /// Starts the change files of a commit. Returns `None` unless the table has its change data feed enabled.
    pub(super) fn change_feed(&self, write: &TableWrite, author: Author) -> Result<Option<ChangeFeed>> {
        if !self.property("delta.enableChangeDataFeed").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        // The write may add or widen columns, so its columns take precedence over the table's.
        let mut layout = self.layout();
        layout.columns.retain(|column| write.columns.iter().all(|newer| newer.name != column.name));
        layout.columns.splice(..0, write.columns.iter().cloned());
        let plain = layout.schema();
        layout.columns.push(Column::new(KIND, DataType::Utf8));
        let writer =
            TableWriter::new(&self.folder.child(FOLDER)?, &layout, Encoding::Delta(write.compression.into()), author)?;
        Ok(Some(ChangeFeed { writer, plain, marked: arrow_schema(&layout.columns) }))
    }
}

impl ChangeFeed {
    pub fn add(&mut self, rows: &RecordBatch, kind: &str) -> Result<()> {
        let mut columns = super::layout::conform(rows, &self.plain)?.columns().to_vec();
        columns.push(Arc::new(StringArray::new_repeated(kind, rows.num_rows())) as ArrayRef);
        self.writer.write(&RecordBatch::try_new(Arc::clone(&self.marked), columns)?)
    }

    /// Adds the write's new rows as inserts, and returns the actions for all change files. The inserts are needed
    /// because, once a commit has change files, readers take its changes from those files alone.
    pub async fn finish(mut self, table: &Table, write: &TableWrite) -> Result<Vec<Action>> {
        for file in &write.files {
            let partition = file.partition.clone().into_iter().collect();
            let file = StoredFile { path: file.path.clone(), size: Some(file.size), partition };
            table.scan(&file, &Arc::clone(&self.plain), |rows| self.add(&rows, "insert").map(|()| true)).await?;
        }
        let action = |file: DataFile| {
            Action::Cdc(AddCDCFile {
                path: format!("{FOLDER}/{}", file.path),
                size: file.size as i64,
                partition_values: file.partition.into_iter().collect(),
                data_change: false,
                tags: None,
            })
        };
        Ok(block_in_place(|| self.writer.finish())?.keep().into_iter().map(action).collect())
    }
}
