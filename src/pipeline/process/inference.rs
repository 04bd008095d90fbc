//! Reads a batch once only to find its new columns and their types, and decides which of those the stream takes.

use super::scan::Consumer;
use super::{Batch, Processor};
use crate::error::Result;
use crate::format::{Chunk, ReadError, Reader, SchemaInference};
use crate::pipeline::plan::with_hints;
use crate::record::{FixedBy, InputSchema};
use crate::schema::{Column, find_stored};
use crate::source::{SplitResult, SplitResults};

pub struct Inferred {
    pub found: SchemaInference,
    /// What that reading made of each split.
    pub results: SplitResults,
}

impl Processor {
    /// Adds the splits that cannot be read to `skipped`, so that later attempts read just what was inferred from.
    pub(super) fn infer(&self, batch: Batch, known: &InputSchema, skipped: &mut SplitResults) -> Result<Inferred> {
        let reader = Reader { options: &self.options, schema: known, inference: None, is_inferring: true };
        let scanned =
            self.scan(batch, reader, skipped).run(|| Ok(Observer { reader, found: SchemaInference::default() }))?;
        let mut found = SchemaInference::default();
        for part in scanned.outputs {
            found.merge(part);
        }
        let unread = scanned.results.iter().filter(|(_, result)| !matches!(result, SplitResult::Read(_)));
        skipped.extend(unread.map(|(split, result)| (*split, result.clone())));
        Ok(Inferred { found, results: scanned.results })
    }

    /// Gives the known columns with those that the batch brings, or `None` if there is nothing to load them from.
    pub(super) fn columns_after(
        &self,
        inferred: &Inferred,
        batch: Batch,
        known: &InputSchema,
        skipped: &mut SplitResults,
    ) -> Result<Option<InputSchema>> {
        let table_columns = self.table_columns(batch);
        let extended = |known: &InputSchema, is_wanted: &dyn Fn(usize) -> bool| {
            let mut columns = inferred.found.extend(known, &self.options, &table_columns, is_wanted);
            for input in &mut columns.columns[known.columns.len()..] {
                input.fixed_by = find_stored(&table_columns, &input.column.name).map(|_| FixedBy::Table);
            }
            with_hints(columns, &self.options)
        };
        let known = &self.widen(known, &extended(known, &|split| !skipped.contains_key(&split)), batch)?;
        let brought_by = |is_wanted: &dyn Fn(usize) -> bool| extended(known, is_wanted);
        let planner = self.planner(batch.sinks, batch.checkpoint);
        let error_of =
            |columns: &InputSchema| if columns == known { None } else { planner.plan(columns.clone()).err() };

        let mut columns = brought_by(&|split| !skipped.contains_key(&split));
        // A new column may clash with one that a step makes. That is the fault of its records, and the stream goes on.
        if !known.columns.is_empty() && error_of(&columns).is_some() {
            if batch.input.splits_fail_alone() {
                for split in 0..batch.input.splits().len() {
                    if let Some(error) = error_of(&brought_by(&|other| other == split)) {
                        skipped
                            .entry(split)
                            .or_insert(SplitResult::Failed(format!("its new columns do not fit the stream: {error}")));
                    }
                }
                columns = brought_by(&|split| !skipped.contains_key(&split));
            } else {
                // The records that bring a column which is left out go to the quarantine.
                columns = each_that_fits(columns, known, |columns| error_of(columns).is_none());
            }
        }
        let has_records = inferred.found.has_records();
        let is_blank = columns.columns.is_empty() && (self.options.is_csv() || !has_records);
        // Types that were inferred from no values at all would bind the stream to text.
        let is_unproved = known.columns.is_empty() && !has_records && batch.sample.is_none();
        Ok(if is_blank || is_unproved { None } else { Some(columns) })
    }

    /// A new column takes its type from the stream's first table, if that has it and the steps leave it unchanged.
    fn table_columns(&self, batch: Batch) -> Vec<Column> {
        let mut columns = batch
            .sinks
            .tables()
            .find_map(|sink| sink.lasting_table())
            .filter(|table| !table.is_untouched())
            .map(|table| table.columns().to_vec())
            .unwrap_or_default();
        columns.retain(|column| self.definition.steps.iter().all(|step| step.keeps(&column.name)));
        columns
    }
}

/// Applies the differences between `known` and `wanted` one column at a time, and leaves out those that do not fit.
fn each_that_fits(wanted: InputSchema, known: &InputSchema, fits: impl Fn(&InputSchema) -> bool) -> InputSchema {
    let mut columns = known.clone();
    for (at, column) in wanted.columns.into_iter().enumerate() {
        let mut grown = columns.clone();
        match known.columns.get(at) {
            Some(same) if *same == column => continue,
            Some(_) => grown.columns[at] = column,
            None => grown.columns.push(column),
        }
        if fits(&grown) {
            columns = grown;
        }
    }
    columns
}

struct Observer<'a> {
    reader: Reader<'a>,
    found: SchemaInference,
}

impl Consumer for Observer<'_> {
    type Output = SchemaInference;

    fn take(&mut self, place: u64, chunk: Chunk) -> Result<(), ReadError> {
        self.found.observe(&self.reader, place, chunk)
    }

    fn finish(self) -> Result<SchemaInference> {
        Ok(self.found)
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;
    use crate::record::{InputColumn, Origin};

    fn schema(names: &[&str]) -> InputSchema {
        let column = |name: &&str| InputColumn::new(Column::new(*name, DataType::Utf8), Origin::Added);
        InputSchema { columns: names.iter().map(column).collect(), ..InputSchema::default() }
    }

    #[test]
    fn a_column_that_does_not_fit_keeps_no_other_out() {
        let fits = |columns: &InputSchema| columns.columns.iter().all(|input| input.column.name != "clash");
        assert_eq!(each_that_fits(schema(&["a", "clash", "b"]), &schema(&["a"]), fits), schema(&["a", "b"]));
    }
}
