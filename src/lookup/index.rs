//! The index of one `lookup` step: which of a table's rows and columns it needs, and how it follows the table's changes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::contents::{Contents, Match};
use crate::definition::Lookup;
use crate::error::{Error, Result};
use crate::resources::Resources;
use crate::schema::{Column, arrow_schema, find_column, safe_name};
use crate::sql::{Dialect, Expression};
use crate::state::Key;
use crate::step::is_true;
use crate::table::{FollowedTable, StoredFile};

pub struct Index {
    pub location: String,
    /// The table's key columns, and the columns that the step adds, under the names that it gives them.
    pub keys: Vec<Column>,
    pub values: Vec<Column>,
    /// The columns that are read, and the positions among them of the keys and the values.
    read: SchemaRef,
    key_columns: Vec<usize>,
    value_columns: Vec<usize>,
    condition: Option<Expression>,
    /// The table's `shape` when the index was made.
    shape: u64,
    seed: u64,
    contents: RwLock<Contents>,
}

pub struct Joined {
    /// A row without a match has nulls.
    pub values: Vec<ArrayRef>,
    pub is_missing: BooleanBuffer,
}

impl Index {
    pub(super) fn new(
        given: &Lookup,
        table: &FollowedTable,
        dialect: Dialect,
        resources: &Arc<Resources>,
    ) -> Result<Self> {
        let whole = arrow_schema(table.columns());
        let find = |name: &str, field: &str| find_column(whole.fields(), name).map_err(|error| error.at(field));
        let keys: Vec<usize> = given.keys.values().map(|name| find(name, "keys")).collect::<Result<_>>()?;
        let named = given.columns.iter().map(|item| {
            let (name, alias) = split_alias(item);
            find(name, "columns").map(|column| (column, safe_name(alias.unwrap_or(whole.field(column).name()))))
        });
        let (values, names): (Vec<usize>, Vec<String>) = named.collect::<Result<_>>()?;

        // A condition can use only the columns whose names it spells, so the others are not read.
        let text = given.condition.as_deref().map(str::to_lowercase);
        let is_spelled = |name: &str| {
            text.as_ref().is_some_and(|text| name.contains(['`', '"']) || text.contains(&name.to_lowercase()))
        };
        let is_read = |column: &usize| {
            keys.contains(column) || values.contains(column) || is_spelled(whole.field(*column).name())
        };
        let read_columns = Vec::from_iter((0..whole.fields().len()).filter(is_read));
        let read = Arc::new(whole.project(&read_columns)?);
        let plan = |text: &String| {
            Expression::condition(text, &whole, dialect).and_then(|_| Expression::condition(text, &read, dialect))
        };
        let positions = |columns: &[usize]| {
            columns.iter().map(|column| read_columns.partition_point(|other| other < column)).collect()
        };
        let added = Vec::from_iter(
            values.iter().zip(names).map(|(&column, name)| Column::new(name, whole.field(column).data_type().clone())),
        );
        Ok(Self {
            location: table.location(),
            keys: keys.iter().map(|&column| table.columns()[column].clone()).collect(),
            condition: given.condition.as_ref().map(plan).transpose().map_err(|error| error.at("where"))?,
            key_columns: positions(&keys),
            value_columns: positions(&values),
            contents: Contents::new(&added, resources).into(),
            values: added,
            shape: table.shape(),
            seed: fastrand::u64(..),
            read,
        })
    }

    /// Whether the index can go on with this version of its table. It cannot if its condition depends on the time.
    pub(super) fn fits(&self, table: &FollowedTable) -> bool {
        self.shape == table.shape() && !self.condition.as_ref().is_some_and(|condition| condition.reads_clock)
    }

    /// Reads only the files that are new, and of the others only the deletion vectors that have changed.
    pub(super) async fn catch_up(&self, table: &FollowedTable, resources: &Resources) -> Result<()> {
        if self.contents.read().version == Some(table.version()) {
            return Ok(());
        }
        let files = table.files().await?;
        block_in_place(|| {
            let live = HashSet::<&str>::from_iter(files.iter().map(|file| &*file.path));
            self.contents.write().retain_files(|path| live.contains(path));
            resources.for_each(files.iter(), |file| self.catch_up_with(file, table))?;
            self.contents.write().version = Some(table.version());
            Ok(())
        })
    }

    fn catch_up_with(&self, file: &StoredFile, table: &FollowedTable) -> Result<()> {
        if self.contents.read().has(file) {
            return Ok(());
        }
        let deleted = table.deleted_rows(file)?;
        if self.contents.write().delete_rows(file, deleted) {
            return Ok(());
        }
        Handle::current().block_on(table.scan(file, &self.read, |rows, numbers| {
            let is_wanted = self.wanted_rows(&rows)?;
            let numbers = is_wanted.set_indices().map(|row| numbers[row]).collect();
            let rows = filter_record_batch(&rows, &BooleanArray::new(is_wanted, None))?;
            let columns =
                |positions: &[usize]| Vec::from_iter(positions.iter().map(|&column| Arc::clone(rows.column(column))));
            let keys = Key::of_rows(&columns(&self.key_columns), rows.num_rows(), self.seed);
            self.contents.write().add(&file.path, keys, numbers, columns(&self.value_columns))
        }))
    }

    /// A row with a null in its key is left out, since null equals nothing in a join.
    fn wanted_rows(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        let meets_condition = match &self.condition {
            Some(condition) => is_true(&condition.evaluate(rows).map_err(|cause| Error::fatal(cause).at("where"))?),
            None => BooleanBuffer::new_set(rows.num_rows()),
        };
        let nulls = self.key_columns.iter().filter_map(|&column| rows.column(column).nulls());
        Ok(nulls.fold(meets_condition, |wanted, valid| &wanted & valid.inner()))
    }

    /// Finds the match of each key. The inner error is the position of a key that has several.
    pub fn join(&self, keys: &[ArrayRef]) -> Result<Result<Joined, usize>> {
        let contents = self.contents.read();
        let matches =
            Vec::from_iter(Key::of_rows(keys, keys[0].len(), self.seed).into_iter().map(|key| contents.find(key)));
        if let Some(row) = matches.iter().position(|found| *found == Match::Several) {
            return Ok(Err(row));
        }
        let is_missing = matches.iter().map(|found| *found == Match::None).collect();
        Ok(Ok(Joined { values: contents.values_of(&matches)?, is_missing }))
    }
}

/// Splits `name as alias`.
fn split_alias(item: &str) -> (&str, Option<&str>) {
    const AS: &str = " as ";
    match item.to_ascii_lowercase().rfind(AS) {
        Some(at) => (item[..at].trim(), Some(item[at + AS.len()..].trim())),
        None => (item, None),
    }
}
