//! The rows of the quarantine table.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, SchemaRef};

use super::Message;
use crate::error::Result;
use crate::record::Reason;
use crate::schema::{self, Column, arrow_schema};

pub struct Rejected {
    /// `None` for a result of a fold, which is no record of any file.
    pub line: Option<u64>,
    pub reason: Reason,
    pub column: Option<String>,
    pub detail: String,
    pub record: String,
}

/// What the rejected records of one chunk share.
pub struct Provenance<'a> {
    pub batch: u64,
    pub source: Option<&'a str>,
    pub header: Option<&'a str>,
    pub now: i64,
}

pub fn schema() -> SchemaRef {
    let columns = [
        ("batch", DataType::Int64),
        ("source", DataType::Utf8),
        ("line", DataType::Int64),
        ("reason", DataType::Utf8),
        ("detail", DataType::Utf8),
        ("record", DataType::Utf8),
        ("quarantined_at", schema::timestamp()),
        ("column", DataType::Utf8),
        ("header", DataType::Utf8),
    ];
    arrow_schema(&columns.map(|(name, data_type)| Column::new(name, data_type)))
}

pub fn rows(rejected: &[Rejected], provenance: &Provenance) -> Result<RecordBatch> {
    fn text<'a>(rejected: &'a [Rejected], value: impl Fn(&'a Rejected) -> Option<&'a str>) -> ArrayRef {
        Arc::new(rejected.iter().map(value).collect::<StringArray>())
    }
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_value(provenance.batch as i64, rejected.len())),
        text(rejected, |_| provenance.source),
        Arc::new(rejected.iter().map(|row| row.line.map(|line| line as i64)).collect::<Int64Array>()),
        text(rejected, |row| Some(row.reason.label())),
        text(rejected, |row| Some(&row.detail)),
        text(rejected, |row| Some(&row.record)),
        Arc::new(
            TimestampMicrosecondArray::from_value(provenance.now, rejected.len()).with_data_type(schema::timestamp()),
        ),
        text(rejected, |row| row.column.as_deref()),
        text(rejected, |_| provenance.header),
    ];
    Ok(RecordBatch::try_new(schema(), columns)?)
}

/// For a row that was counted as written before its sink refused it.
pub fn refused(message: &Message, sink: &str, batch: u64, now: i64) -> Result<RecordBatch> {
    let (source, line) = message.origin.as_ref().map(|(source, line)| (source.as_str(), *line)).unzip();
    let detail = format!(
        "{sink} refuses the row, as too large ({} bytes) or by `quarantine_on`; `record` is as it was sent",
        message.size()
    );
    let rejected = Rejected { line, reason: Reason::Check, column: None, detail, record: message.value.clone() };
    rows(&[rejected], &Provenance { batch, source, header: None, now })
}
