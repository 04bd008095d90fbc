//! A query's results as text.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::{Error, Result};

pub fn write_json_lines(rows: &RecordBatch, out: impl Write) -> Result<()> {
    let mut writer =
        arrow::json::WriterBuilder::new().with_explicit_nulls(true).build::<_, arrow::json::writer::LineDelimited>(out);
    Ok(writer.write(rows)?)
}

/// With `for_spreadsheets`, text that one would run as a formula gets a `'` before it.
pub struct CsvWriter {
    out: csv::Writer<Vec<u8>>,
    for_spreadsheets: bool,
}

impl CsvWriter {
    pub fn new(schema: &Schema, for_spreadsheets: bool) -> Result<Self> {
        let mut writer = Self { out: csv::Writer::from_writer(Vec::new()), for_spreadsheets };
        let names: Vec<String> = schema.fields().iter().map(|field| writer.text(field.name().clone())).collect();
        writer.out.write_record(names).map_err(Error::fatal)?;
        Ok(writer)
    }

    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let options = FormatOptions::new();
        let columns = rows
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options))
            .collect::<Result<Vec<_>, _>>()?;
        for row in 0..rows.num_rows() {
            let fields = columns.iter().zip(rows.columns()).map(|(values, column)| match column.data_type() {
                kind if kind.is_numeric() || kind.is_temporal() || *kind == DataType::Boolean => {
                    values.value(row).to_string()
                }
                _ => self.text(values.value(row).to_string()),
            });
            self.out.write_record(fields.collect::<Vec<_>>()).map_err(Error::fatal)?;
        }
        Ok(())
    }

    /// What was written since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::replace(&mut self.out, csv::Writer::from_writer(Vec::new()))
            .into_inner()
            .expect("memory takes every write")
    }

    fn text(&self, text: String) -> String {
        let is_formula = text.starts_with(['\t', '\r', '\n'])
            || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if self.for_spreadsheets && is_formula { format!("'{text}") } else { text }
    }
}

pub fn json_rows(rows: &RecordBatch) -> Result<Vec<serde_json::Map<String, serde_json::Value>>> {
    let mut lines = Vec::new();
    write_json_lines(rows, &mut lines)?;
    Ok(serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>()?)
}
