//! Starts keyed state from the rows that the stream's tables held before the state did.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{and, cast, filter_record_batch};
use arrow::datatypes::DataType;
use tokio::runtime::Handle;

use super::{Batch, Processor};
use crate::definition::OutputMode;
use crate::error::{Error, Result};
use crate::pipeline::plan::Plan;
use crate::schema::{Column, arrow_schema, find_stored};
use crate::state::State;
use crate::step::Seed;
use crate::table::Table;

impl Processor {
    /// Adds the tables' rows to a step's state. `is_stored` says that the state has already seen the stream's own rows.
    /// This function blocks.
    pub(super) fn seed(
        &self,
        state: &mut State,
        seed: &Seed,
        is_stored: bool,
        plan: &Plan,
        batch: Batch,
    ) -> Result<()> {
        let has_read = batch.checkpoint.progress().is_some_and(|progress| progress.totals.counts.rows_read > 0);
        let tables = batch.sinks.tables().filter_map(|sink| sink.lasting_table());
        for table in tables.filter(|table| !is_stored || table.rows_of_others > 0) {
            if !Handle::current().block_on(self.has_own_rows(table, seed))? {
                continue;
            }
            let columns = match self.columns_for(seed, table, plan) {
                Ok(columns) if columns.is_empty() => continue,
                Ok(columns) => columns,
                // A stream that has already read records only gets a warning, since its rows are in the table already.
                Err(cause) if has_read => {
                    self.warned.once(cause);
                    continue;
                }
                Err(cause) => return Err(Error::conflict(cause).at("steps")),
            };
            tracing::info!("{} starts from the rows in {}", seed.step, table.folder.location);
            let file_column = plan.file_column.as_ref().filter(|_| !batch.withdrawn.is_empty());
            let file_column = file_column.map(|name| Column::new(name, DataType::Utf8));
            let is_read = |file: &&Column| columns.iter().any(|(_, column)| column.name == file.name);
            let schema = arrow_schema(
                columns.iter().map(|(_, column)| column).chain(file_column.iter().filter(|file| !is_read(file))),
            );
            Handle::current().block_on(table.scan_live(&schema, |rows| {
                if batch.run.control.abandon.is_cancelled() {
                    return Err(Error::abandoned());
                }
                let rows = match &file_column {
                    Some(column) => without_files(&rows, &column.name, batch.withdrawn)?,
                    None => rows,
                };
                seed.add(&as_the_step_takes_them(&rows, &columns, seed)?, batch.context.seed, state)
            }))?;
        }
        state.accept_changes(batch.context.watermark)
    }

    /// A step that cannot start from a table's rows must not be refused for those of other shards. Their files tell them
    /// apart, unless another program has rewritten those.
    async fn has_own_rows(&self, table: &Table, seed: &Seed) -> Result<bool> {
        let by = self.definition.key_shard().filter(|_| seed.harm().is_some()).and_then(|shard| shard.by.as_ref());
        let column = |name: &String| find_stored(table.columns(), name).map(|at| &table.columns()[at]);
        let Some(columns) = by.and_then(|by| by.iter().map(column).collect::<Option<Vec<_>>>()) else {
            return table.has_rows().await;
        };
        let mut has_own = false;
        table
            .scan_live(&arrow_schema(columns), |rows| {
                has_own |= seed.owns_any(&rows);
                Ok(())
            })
            .await?;
        Ok(has_own)
    }

    /// Returns the table's columns to read, each with its index in the step's rows. The error says why the state cannot
    /// start from this table.
    fn columns_for(&self, seed: &Seed, table: &Table, plan: &Plan) -> Result<Vec<(usize, Column)>, String> {
        let stored = table.columns();
        let location = &table.folder.location;
        let step = seed.step;
        let mode = self.definition.output_mode;
        let remedy = "load into a new table, or use `rebuild`, which replaces the table's rows";
        if let Some(harm) = seed.harm().filter(|_| mode != OutputMode::Append) {
            return Err(format!("the table {location} already has rows, and {step} {harm}; {remedy}"));
        }
        let needed = seed.needed();
        let mut columns = Vec::new();
        for (at, field) in
            seed.schema.fields().iter().enumerate().filter(|(at, _)| seed.keeps_rows() || needed.contains(at))
        {
            let output = seed.outputs[at].map(|output| plan.steps.output.field(output).name());
            let cause = match output.map(|name| find_stored(stored, name).map(|at| &stored[at])) {
                Some(Some(column)) => {
                    columns.push((at, column.clone()));
                    continue;
                }
                Some(None) if needed.contains(&at) => "the table lacks",
                // In `complete` mode every row is written again from the state.
                None if needed.contains(&at) || mode == OutputMode::Complete => "a later step drops or changes",
                _ => continue,
            };
            return Err(format!(
                "the table {location} already has rows, and {step} cannot tell which records they hold without `{}`, which {cause}; {remedy}",
                field.name()
            ));
        }
        Ok(columns)
    }
}

/// `files` must be sorted.
fn without_files(rows: &RecordBatch, column: &str, files: &[String]) -> Result<RecordBatch> {
    let stays =
        |name: Option<&str>| name.is_none_or(|name| files.binary_search_by(|file| file.as_str().cmp(name)).is_err());
    Ok(filter_record_batch(rows, &rows[column].as_string::<i32>().iter().map(|name| Some(stays(name))).collect())?)
}

/// Converts a table's rows to the step's schema. A table's column may be wider than the stream's. A row whose key does
/// not fit the narrower type can match no record, and is left out.
fn as_the_step_takes_them(rows: &RecordBatch, columns: &[(usize, Column)], seed: &Seed) -> Result<RecordBatch> {
    let fields = seed.schema.fields();
    let mut arrays: Vec<ArrayRef> =
        fields.iter().map(|field| new_null_array(field.data_type(), rows.num_rows())).collect();
    let mut fits = BooleanArray::from(vec![true; rows.num_rows()]);
    let needed = seed.needed();
    for ((at, _), values) in columns.iter().zip(rows.columns()) {
        let wanted = fields[*at].data_type();
        arrays[*at] =
            if wanted.is_nested() { crate::table::conform_column(values, wanted)? } else { cast(values, wanted)? };
        if values.data_type() != wanted && !wanted.is_nested() && needed.contains(at) {
            fits = and(&fits, &not_distinct(&cast(&arrays[*at], values.data_type())?, values)?)?;
        }
    }
    Ok(filter_record_batch(&RecordBatch::try_new(Arc::clone(&seed.schema), arrays)?, &fits)?)
}
