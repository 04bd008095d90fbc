//! Schema inference for JSON, text, Parquet and ORC: finds the columns that a batch adds or widens, and their types.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;

use super::shape::{Growth, Members};
use super::valid_records;
use crate::definition::OnNewColumns;
use crate::format::context::DecodeContext;
use crate::format::options::Kind;
use crate::format::records::TextRecords;
use crate::format::{FolderColumn, ReadError};
use crate::record::{InputColumn, InputSchema, Origin};
use crate::schema::{Column, MAX_COLUMNS};

/// The findings are keyed by each chunk's position in the batch, so that the order of the columns does not depend on
/// which thread saw them first.
#[derive(Default)]
pub struct SchemaInference(BTreeMap<u64, Found>);

struct Found {
    file: usize,
    members: Members,
    /// The members of just those records that need wider columns. Among all records, a stray string would hide that.
    drifted: Members,
    folders: Vec<FolderColumn>,
}

impl SchemaInference {
    pub fn observe(&mut self, context: DecodeContext, place: u64, texts: TextRecords) -> Result<(), ReadError> {
        let records = texts.records;
        let (mut members, mut drifted) = (Members::default(), Members::default());
        if matches!(context.options.kind, Kind::Json { .. }) {
            let [fitting, wider] = valid_records(context, texts)?;
            let infers_times = context.schema.infers_times;
            fitting.iter().chain(&wider).for_each(|json| members.observe_record(json, infers_times));
            wider.iter().for_each(|json| drifted.observe_record(json, infers_times));
        }
        self.0.insert(place, Found { file: records.file, members, drifted, folders: records.folders.clone() });
        Ok(())
    }

    /// Notes the columns of a file that states its own schema, as Parquet and ORC do, or those of some messages.
    pub fn observe_fields(&mut self, place: u64, file: usize, fields: &Fields, folders: Vec<FolderColumn>) {
        let found = Found { file, members: Members::default(), drifted: Members::default(), folders };
        self.0.entry(place).or_insert(found).members.merge(&Members::of_fields(fields));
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
        let mut drifted = Members::default();
        let mut folders = Members::default();
        for found in self.0.values().filter(|found| wanted(found.file)) {
            members.merge(&found.members);
            drifted.merge(&found.drifted);
            for folder in &found.folders {
                folders.observe_folder(&folder.name, folder.value.as_deref());
            }
        }
        let observed = |input: &InputColumn| Column::new(&input.column.name, input.observed_type().clone());
        let mut columns = Vec::from_iter(known.columns.iter().map(observed));
        let adds = columns.is_empty() || policy == OnNewColumns::Add;
        let growth = |at: usize| Growth { adds, widens: known.columns.get(at).is_some_and(InputColumn::may_widen) };
        members.grow(&mut columns, table, if adds { MAX_COLUMNS } else { 0 }, growth);
        drifted.grow(&mut columns, table, 0, growth);
        let from_records = columns.len();
        if from_records > 0 {
            folders.grow(&mut columns, table, MAX_COLUMNS, |_| Growth { adds, widens: false });
        }
        let input = |(at, column): (usize, Column)| {
            let mut input = match known.columns.get(at) {
                Some(earlier) => earlier.clone(),
                None if at >= from_records => InputColumn::new(column.clone(), Origin::Folder),
                None if known.columns.is_empty() => InputColumn::new(column.clone(), Origin::Inferred),
                None => InputColumn::new(column.clone(), Origin::Added),
            };
            input.set_observed_type(column.data_type);
            if input.obstacle.is_some() {
                input.settle_type();
            }
            input
        };
        InputSchema { columns: columns.into_iter().enumerate().map(input).collect(), ..known.clone() }
    }
}
