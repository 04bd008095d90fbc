//! Writes the files of a table's change data feed. Without them, readers of the feed would see the rows that an upsert
//! merely copies as changes. Once a commit has such files, readers take all its changes from them.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, SchemaRef};
use deltalake::kernel::{Action, AddCDCFile};
use tokio::task::block_in_place;

use super::{Author, Encoding, Table, TableWriter};
use crate::error::Result;
use crate::record::DataFile;
use crate::schema::Column;

pub const FOLDER: &str = "_change_data";

#[derive(Clone, Copy)]
pub enum Change {
    Insert,
    Delete,
    BeforeUpdate,
    AfterUpdate,
}

pub struct ChangeFeed {
    writer: TableWriter,
    /// The table's columns, and after them the kind of change.
    schema: SchemaRef,
}

impl Table {
    /// Starts the change files of a commit. Returns `None` unless the table has its change data feed enabled.
    pub(super) fn change_feed(&self, encoding: Encoding, author: Author) -> Result<Option<ChangeFeed>> {
        if !self.configuration.is_enabled("delta.enableChangeDataFeed") {
            return Ok(None);
        }
        let layout =
            self.configuration.layout_of([self.columns(), &[Column::new("_change_type", DataType::Utf8)]].concat());
        let writer = TableWriter::new(&self.folder.child(FOLDER)?, &layout, encoding, author)?;
        Ok(Some(ChangeFeed { writer, schema: layout.schema() }))
    }
}

impl ChangeFeed {
    /// `rows` start with the table's columns.
    pub fn add(&mut self, rows: &RecordBatch, change: Change) -> Result<()> {
        let kind = match change {
            Change::Insert => "insert",
            Change::Delete => "delete",
            Change::BeforeUpdate => "update_preimage",
            Change::AfterUpdate => "update_postimage",
        };
        let mut columns = rows.columns()[..self.schema.fields().len() - 1].to_vec();
        columns.push(Arc::new(StringArray::new_repeated(kind, rows.num_rows())));
        self.writer.write(&RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }

    pub fn finish(self) -> Result<Vec<Action>> {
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
