//! The rows of the quarantine table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, TimestampMicrosecondType};

use super::Refusal;
use crate::error::Result;
use crate::format::NOT_UTF8;
use crate::record::Reason;
use crate::schema::{self, Column, arrow_schema};

const AS_SENT: &str = "`record` is as it was sent";

/// The columns that may hold a record's values.
pub const RECORD_COLUMNS: [&str; 6] = ["record", "detail", "header", "bytes", "key", "headers"];

pub struct Rejected {
    /// The record's line. It is `None` for a result of a fold, which does not come from any one record.
    pub line: Option<u64>,
    /// The record's position in its batch, which it takes again when it is replayed.
    pub position: Option<u64>,
    pub reason: Reason,
    pub column: Option<String>,
    pub detail: String,
    pub record: String,
    pub claimed: String,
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
        ("claimed", DataType::Utf8),
        ("position", DataType::Int64),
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
        text(rejected, |row| Some(&row.claimed)),
        Arc::new(rejected.iter().map(|row| row.position.map(|position| position as i64)).collect::<Int64Array>()),
    ];
    Ok(RecordBatch::try_new(schema(), columns)?)
}

/// Builds the quarantine row for a message that was counted as written before its sink refused it.
pub fn refused(refusal: &Refusal, batch: u64, now: i64) -> Result<RecordBatch> {
    let (source, line) = refusal.origin.as_ref().map(|(source, line)| (source.as_str(), *line)).unzip();
    let detail = format!("{} refuses the row, {}; {AS_SENT}", refusal.sink, refusal.cause);
    let rejected = Rejected {
        line,
        position: None,
        reason: Reason::Check,
        column: None,
        detail,
        record: refusal.row.clone(),
        claimed: String::new(),
    };
    rows(&[rejected], &Provenance { batch, source, header: None, now })
}

/// What the `record` of a row in the quarantine is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    /// A record as it arrived. Only such a row can be replayed.
    Record,
    /// A record that was not UTF-8, whose invalid bytes are stored as `\xNN`.
    Spelled,
    /// A row as it was sent to a sink that refused it.
    Refused,
    /// A result of a fold.
    Result,
}

impl RowKind {
    /// The table has no column for the kind, so it is read from what `rows` and `refused` have written.
    fn of(line: Option<u64>, detail: &str) -> Self {
        match line {
            _ if detail.ends_with(AS_SENT) => Self::Refused,
            _ if detail.starts_with(NOT_UTF8) => Self::Spelled,
            None => Self::Result,
            Some(_) => Self::Record,
        }
    }
}

/// A row that is read back, for a replay.
pub struct QuarantinedRow {
    pub batch: u64,
    pub source: String,
    pub line: Option<u64>,
    /// The record's position in its batch. Format 2 did not store it, so its records count as the first of their batch.
    pub position: u64,
    detail: String,
    pub kind: RowKind,
    pub record: String,
    pub quarantined_at: i64,
    pub header: Option<Arc<str>>,
    pub claimed: String,
}

impl QuarantinedRow {
    /// Converts `rows`, which must have the quarantine's schema.
    pub fn all_of(rows: &RecordBatch) -> impl Iterator<Item = Self> {
        let number = |name: &str, row| {
            Some(rows[name].as_primitive::<Int64Type>())
                .filter(|all| all.is_valid(row))
                .map(|all| all.value(row) as u64)
        };
        let text = |name: &str, row| {
            Some(rows[name].as_string::<i32>()).filter(|all| all.is_valid(row)).map(|all| all.value(row))
        };
        let mut header: Option<Arc<str>> = None;
        (0..rows.num_rows()).map(move |row| {
            if header.as_deref() != text("header", row) {
                header = text("header", row).map(Arc::from);
            }
            let owned = |name| text(name, row).unwrap_or_default().to_owned();
            Self {
                batch: number("batch", row).unwrap_or(0),
                source: owned("source"),
                line: number("line", row),
                position: number("position", row).unwrap_or(0),

                detail: owned("detail"),
                kind: RowKind::of(number("line", row), text("detail", row).unwrap_or_default()),
                record: owned("record"),
                quarantined_at: rows["quarantined_at"].as_primitive::<TimestampMicrosecondType>().value(row),
                header: header.clone(),
                claimed: owned("claimed"),
            }
        })
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.source.len() + self.detail.len() + self.record.len()
    }

    /// Whether this row and `next` can be decoded as one chunk.
    pub fn is_followed_by(&self, next: &Self) -> bool {
        (self.batch, self.quarantined_at) == (next.batch, next.quarantined_at)
            && (&self.source, &self.header, &self.claimed) == (&next.source, &next.header, &next.claimed)
    }
}

/// Returns the columns that tell these rows from all others. Source and line are not enough, because the members of a
/// zip share a source and its line numbers.
pub fn keys(rows: &[QuarantinedRow]) -> Result<RecordBatch> {
    let text = |value: fn(&QuarantinedRow) -> &str| {
        Arc::new(StringArray::from_iter_values(rows.iter().map(value))) as ArrayRef
    };
    let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.quarantined_at));
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("quarantined_at", Arc::new(times.with_data_type(schema::timestamp())) as ArrayRef, true),
        ("source", text(|row| &row.source), true),
        ("line", Arc::new(rows.iter().map(|row| row.line.map(|line| line as i64)).collect::<Int64Array>()), true),
        ("detail", text(|row| &row.detail), true),
        ("record", text(|row| &row.record), true),
    ])?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_of_a_row_is_read_from_the_text_that_releases_have_stored() {
        let refused =
            "sinks[1].http refuses the row, as too large (9 bytes) or by `quarantine_on`; `record` is as it was sent";
        assert_eq!(RowKind::of(Some(2), refused), RowKind::Refused);
        assert_eq!(RowKind::of(Some(2), "it is not UTF-8 text; `record` spells such bytes \\xNN"), RowKind::Spelled);
        assert_eq!(RowKind::of(None, "check_range(n)"), RowKind::Result);
        assert_eq!(RowKind::of(Some(2), "check_range(n)"), RowKind::Record);
    }
}
