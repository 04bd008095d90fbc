//! Schema inference for JSON, text, Parquet and ORC: finds the columns that a batch adds, and their types.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;

use super::shape::Members;
use super::valid_records;
use crate::definition::OnNewColumns;
use crate::format::context::DecodeContext;
use crate::format::options::Kind;
use crate::format::{FolderColumn, ReadError, Records};
use crate::record::{InputColumn, InputSchema, Origin};
use crate::schema::{Column, MAX_COLUMNS};

/// The findings are keyed by each chunk's position in the batch, so that the order of the columns does not depend on
/// which thread saw them first.
#[derive(Default)]
pub struct SchemaInference(BTreeMap<u64, Found>);

struct Found {
    file: usize,
    members: Members,
    folders: Vec<FolderColumn>,
}

impl SchemaInference {
    pub fn observe(&mut self, context: DecodeContext, place: u64, records: &Records) -> Result<(), ReadError> {
        let mut members = Members::default();
        if matches!(context.options.kind, Kind::Json { .. }) {
            for json in valid_records(context, records)? {
                members.observe_record(json);
            }
        }
        self.0.insert(place, Found { file: records.file, members, folders: records.folders.clone() });
        Ok(())
    }

    /// Notes the columns of a file that states its own schema, as Parquet and ORC do.
    pub fn observe_fields(&mut self, place: u64, file: usize, fields: &Fields, folders: Vec<FolderColumn>) {
        self.0.insert(place, Found { file, members: Members::of_fields(fields), folders });
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn has_records(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn extend(
        &self,
        known: &InputSchema,
        policy: OnNewColumns,
        table: &[Column],
        wanted: impl Fn(usize) -> bool,
    ) -> InputSchema {
        let mut members = Members::default();
        let mut folders = Members::default();
        for found in self.0.values().filter(|found| wanted(found.file)) {
            members.merge(&found.members);
            for folder in &found.folders {
                folders.observe_folder(&folder.name, folder.value.as_deref());
            }
        }
        let mut columns: Vec<Column> = known.columns.iter().map(|input| input.column.clone()).collect();
        if columns.is_empty() || policy == OnNewColumns::Add {
            members.grow(&mut columns, table, MAX_COLUMNS);
        }
        let from_records = columns.len();
        if from_records > 0 {
            folders.grow(&mut columns, table, MAX_COLUMNS);
        }
        let input = |(at, column): (usize, Column)| match known.columns.get(at) {
            Some(earlier) => InputColumn { column, ..*earlier },
            None if at >= from_records => InputColumn { column, origin: Origin::Folder, required: false },
            None if known.columns.is_empty() => InputColumn { column, origin: Origin::Inferred, required: false },
            None => InputColumn { column, origin: Origin::Added, required: false },
        };
        InputSchema { columns: columns.into_iter().enumerate().map(input).collect(), hints: known.hints.clone() }
    }
}
