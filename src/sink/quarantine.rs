//! The rows of the quarantine table.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array, ListArray, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Int32Type, Int64Type, SchemaRef, TimestampMicrosecondType};

use super::Refusal;
use crate::error::Result;
use crate::format::{Envelope, NOT_UTF8};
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
    pub codes: Vec<Arc<str>>,
    /// The record as it arrived, if `record` is not exactly that.
    pub bytes: Option<Vec<u8>>,
    pub envelope: Envelope,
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
        ("codes", schema::list_of(DataType::Utf8)),
        ("bytes", DataType::Binary),
        ("key", DataType::Binary),
        ("timestamp", schema::timestamp()),
        ("timestamp_type", DataType::Int32),
        ("headers", Envelope::headers_type()),
    ];
    arrow_schema(&columns.map(|(name, data_type)| Column::new(name, data_type)))
}

pub fn rows(rejected: &[Rejected], provenance: &Provenance) -> Result<RecordBatch> {
    fn text<'a>(rejected: &'a [Rejected], value: impl Fn(&'a Rejected) -> Option<&'a str>) -> ArrayRef {
        Arc::new(rejected.iter().map(value).collect::<StringArray>())
    }
    let envelopes = || rejected.iter().map(|row| &row.envelope);
    let DataType::List(code) = schema::list_of(DataType::Utf8) else { unreachable!("the type is a list") };
    let codes = Arc::new(rejected.iter().flat_map(|row| &row.codes).map(Some).collect::<StringArray>());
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
        Arc::new(ListArray::try_new(
            code,
            OffsetBuffer::from_lengths(rejected.iter().map(|row| row.codes.len())),
            codes,
            None,
        )?),
        Arc::new(rejected.iter().map(|row| row.bytes.as_ref()).collect::<BinaryArray>()),
        Arc::new(envelopes().map(|envelope| envelope.key.as_ref()).collect::<BinaryArray>()),
        Envelope::timestamps(envelopes()),
        Arc::new(
            envelopes().map(|envelope| envelope.timestamp.map(|_| envelope.timestamp_type())).collect::<Int32Array>(),
        ),
        Envelope::headers_of(envelopes()),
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
        codes: Vec::new(),
        bytes: None,
        envelope: Envelope::default(),
    };
    rows(&[rejected], &Provenance { batch, source, header: None, now })
}

/// What the `record` of a row in the quarantine is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    /// A record as it arrived. Only such a row can be replayed.
    Record,
    /// A record that was not UTF-8, whose invalid bytes format 2 stored only as `\xNN`.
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
    pub position: Option<u64>,
    detail: String,
    pub kind: RowKind,
    pub record: String,
    pub quarantined_at: i64,
    pub header: Option<Arc<str>>,
    pub claimed: String,
    bytes: Option<Vec<u8>>,
    pub envelope: Envelope,
}

impl QuarantinedRow {
    /// The record as it arrived.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_deref().unwrap_or(self.record.as_bytes())
    }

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
            let binary = |name: &str| {
                Some(rows[name].as_binary::<i32>()).filter(|all| all.is_valid(row)).map(|all| all.value(row).to_vec())
            };
            let times = rows["timestamp"].as_primitive::<TimestampMicrosecondType>();
            let envelope = Envelope {
                key: binary("key"),
                timestamp: times.is_valid(row).then(|| times.value(row) / 1000),
                is_append_time: rows["timestamp_type"].as_primitive::<Int32Type>().value(row) == 1,
                is_tombstone: false,
                headers: Envelope::headers_at(&rows["headers"], row),
            };
            let bytes = binary("bytes");
            let detail = text("detail", row).unwrap_or_default();
            Self {
                batch: number("batch", row).unwrap_or(0),
                source: owned("source"),
                line: number("line", row),
                position: number("position", row),

                detail: owned("detail"),
                kind: if bytes.is_some() { RowKind::Record } else { RowKind::of(number("line", row), detail) },
                bytes,
                envelope,
                record: owned("record"),
                quarantined_at: rows["quarantined_at"].as_primitive::<TimestampMicrosecondType>().value(row),
                header: header.clone(),
                claimed: owned("claimed"),
            }
        })
    }

    pub fn size(&self) -> usize {
        size_of::<Self>()
            + self.source.len()
            + self.detail.len()
            + self.record.len()
            + self.bytes.as_ref().map_or(0, Vec::len)
    }

    /// Whether this row and `next` can be decoded as one chunk.
    pub fn is_followed_by(&self, next: &Self) -> bool {
        (self.batch, self.quarantined_at) == (next.batch, next.quarantined_at)
            && (&self.source, &self.header, &self.claimed) == (&next.source, &next.header, &next.claimed)
    }
}

/// Returns the columns that tell these rows from all others. Source and line are not enough, because the members of a
/// zip share a source and its line numbers. Rows without a position are told apart by their text, which otherwise stays
/// out of the checkpoint, where the keys are stored.
pub fn keys(rows: &[QuarantinedRow], have_positions: bool) -> Result<RecordBatch> {
    let number = |value: fn(&QuarantinedRow) -> Option<u64>| {
        Arc::new(rows.iter().map(|row| value(row).map(|number| number as i64)).collect::<Int64Array>()) as ArrayRef
    };
    let text = |value: fn(&QuarantinedRow) -> &str| {
        Arc::new(StringArray::from_iter_values(rows.iter().map(value))) as ArrayRef
    };
    let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.quarantined_at));
    let mut keys = vec![
        ("quarantined_at", Arc::new(times.with_data_type(schema::timestamp())) as ArrayRef, true),
        ("source", text(|row| &row.source), true),
        ("line", number(|row| row.line), true),
    ];
    if have_positions {
        keys.push(("position", number(|row| row.position), true));
    } else {
        keys.extend([("detail", text(|row| &row.detail), true), ("record", text(|row| &row.record), true)]);
    }
    Ok(RecordBatch::try_from_iter_with_nullable(keys)?)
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
