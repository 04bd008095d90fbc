//! The first rows of a batch, for a terminal.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches;

use crate::definition::ConsoleSink;
use crate::error::{Result, printable};

const WIDTH: usize = 20;
const TIME: Option<&str> = Some("%Y-%m-%d %H:%M:%S%.f");
const SPELLING: FormatOptions =
    FormatOptions::new().with_null("NULL").with_timestamp_tz_format(TIME).with_timestamp_format(TIME);

#[derive(Default)]
pub struct Preview {
    limit: usize,
    by_chunk: BTreeMap<u64, RecordBatch>,
    /// Kept or not.
    pub rows: usize,
}

impl Preview {
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Chunks come in order.
    pub fn add(&mut self, rows: &RecordBatch, chunk: u64) -> Result<()> {
        let wanted = self.limit.saturating_sub(self.rows).min(rows.num_rows());
        if wanted > 0 {
            self.by_chunk.insert(chunk, rows.slice(0, wanted));
        }
        self.rows += rows.num_rows();
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.limit = self.limit.max(other.limit);
        self.by_chunk.extend(other.by_chunk);
        self.rows += other.rows;
    }

    pub fn first_rows(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let kept = concat_batches(schema, self.by_chunk.values())?;
        Ok(kept.slice(0, kept.num_rows().min(self.limit)))
    }
}

/// `rows` are the first of `count`.
pub fn print(console: &ConsoleSink, batch: u64, rows: &RecordBatch, count: usize) -> Result<()> {
    let shown = rows.num_rows().min(console.row_limit());
    let table = render(&rows.slice(0, shown), (console.truncate != Some(false)).then_some(WIDTH))?;
    let cut = if count > shown { format!("only showing the first {shown} of {count} rows\n") } else { String::new() };
    // A closed pipe must not stop a load.
    let _ = write!(std::io::stdout().lock(), "Batch: {batch}\n{table}\n{cut}");
    Ok(())
}

/// A table of text. Values are cut to `width` characters, and none can steer the terminal.
pub fn render(rows: &RecordBatch, width: Option<usize>) -> Result<String> {
    let shown = |text: String| match width {
        Some(width) if text.chars().count() > width => {
            printable(&text.chars().take(width - 3).collect::<String>()) + "..."
        }
        _ => printable(&text),
    };
    let mut columns = Vec::new();
    for (field, column) in rows.schema().fields().iter().zip(rows.columns()) {
        let formatter = ArrayFormatter::try_new(column, &SPELLING)?;
        let values = (0..rows.num_rows()).map(|row| shown(formatter.value(row).to_string()));
        columns.push((printable(field.name()), Arc::new(StringArray::from_iter_values(values)) as ArrayRef));
    }
    if columns.is_empty() {
        return Ok(String::new());
    }
    Ok(pretty_format_batches(&[RecordBatch::try_from_iter(columns)?])?.to_string())
}
