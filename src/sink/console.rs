//! The `console` sink, which prints the first rows of each batch.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};

use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches;

use super::Effects;
use super::{Message, Preview, Sink, SinkOutput, SinkPlan, SinkWriter, WriterContext};
use crate::definition::ConsoleSink;
use crate::error::{Result, printable};

const WIDTH: usize = 20;
const TIME: Option<&str> = Some("%Y-%m-%d %H:%M:%S%.f");
const SPELLING: FormatOptions =
    FormatOptions::new().with_null("NULL").with_timestamp_tz_format(TIME).with_timestamp_format(TIME);

pub struct Console {
    pub options: ConsoleSink,
    /// Rows are printed as they come, ahead of their commit.
    pub is_live: bool,
}

impl Sink for Console {
    fn plan(&self, _: &SchemaRef, _: Effects) -> Result<SinkPlan> {
        Ok(SinkPlan::default())
    }

    fn writer<'a>(&'a self, _: &'a SinkPlan, context: WriterContext<'a>) -> Result<Box<dyn SinkWriter + 'a>> {
        Ok(if self.is_live {
            Box::new(LiveWriter { options: &self.options, batch: context.batch })
        } else {
            Box::new(Preview::new(self.options.row_limit()))
        })
    }

    fn show(&self, output: &SinkOutput, rows: &SchemaRef, batch: u64) -> Result<()> {
        if self.is_live {
            return Ok(());
        }
        print(&self.options, batch, &output.preview.first_rows(rows)?, output.preview.rows)
    }
}

struct LiveWriter<'a> {
    options: &'a ConsoleSink,
    batch: u64,
}

impl SinkWriter for LiveWriter<'_> {
    fn write(&mut self, rows: &RecordBatch, _: u64) -> Result<Vec<Message>> {
        if rows.num_rows() > 0 {
            print(self.options, self.batch, rows, rows.num_rows())?;
        }
        Ok(Vec::new())
    }

    fn finish(self: Box<Self>) -> Result<SinkOutput> {
        Ok(SinkOutput::default())
    }
}

/// `rows` are the first of a batch that has `count`.
fn print(console: &ConsoleSink, batch: u64, rows: &RecordBatch, count: usize) -> Result<()> {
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
