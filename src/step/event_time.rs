//! Event time: the stages that advance the watermark and reject unusable times, and the windows that a time falls in.

use arrow::array::{Array, AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, SchemaRef, TimestampMicrosecondType};
use chrono::DateTime;

use super::{Pass, Reject, Rows, Stage};
use crate::definition::{Span, Watermark};
use crate::error::{Error, Result};
use crate::record::Reason;
use crate::schema::{find_column, type_name};
use crate::value::time::MICROS_PER_DAY;

const MAX_WINDOWS_PER_RECORD: i64 = 1000;

#[derive(Clone)]
pub struct EventTime {
    pub column: usize,
    pub name: String,
    pub delay: i64,
    max_ahead: i64,
}

impl EventTime {
    pub fn new(watermark: &Watermark, schema: &SchemaRef) -> Result<Self> {
        let column = find_column(schema.fields(), &watermark.column)?;
        let field = schema.field(column);
        if !matches!(field.data_type(), DataType::Timestamp(..)) {
            let name = field.name();
            let found = type_name(field.data_type());
            return Err(Error::invalid(format!("`{name}` is a {found}; declare it as a timestamp, or `derive` one")));
        }
        let max_ahead = watermark.max_ahead.map_or(MICROS_PER_DAY, Span::micros);
        Ok(Self { column, name: field.name().clone(), delay: watermark.delay.micros(), max_ahead })
    }

    pub fn of(&self, batch: &RecordBatch) -> TimestampMicrosecondArray {
        batch.column(self.column).as_primitive::<TimestampMicrosecondType>().clone()
    }

    /// Quarantines the late rows. `closes` maps a row's time to the watermark at which that row becomes late.
    pub fn reject_late(&self, rows: Rows, pass: &mut Pass, closes: impl Fn(i64) -> i64) -> Result<Rows> {
        let Some(watermark) = pass.moment.watermark else { return Ok(rows) };
        let times = self.of(&rows.batch);
        let late = BooleanBuffer::collect_bool(times.len(), |row| closes(times.value(row)) <= watermark);
        pass.reject(rows, &late, |row| {
            self.reject(format!("{} is late: the watermark is {}", shown(times.value(row)), shown(watermark)))
        })
    }

    /// Returns the range of event times that are accepted. Its lower bound keeps window arithmetic from overflowing.
    fn usable(&self, pass: &Pass) -> std::ops::RangeInclusive<i64> {
        i64::MIN / 2..=pass.moment.now + self.max_ahead
    }

    fn reject(&self, detail: String) -> Reject {
        Reject::new(Reason::Late, Some(&self.name), detail)
    }
}

/// The stage that records a chunk's latest usable event time, from which the next watermark is computed.
pub struct Watch(pub EventTime);

impl Stage for Watch {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        let usable = self.0.usable(pass);
        pass.account.latest_event = self.0.of(&rows.batch).iter().flatten().filter(|time| usable.contains(time)).max();
        Ok(rows)
    }
}

/// As a stage, `EventTime` quarantines the rows whose time is null or out of range.
impl Stage for EventTime {
    fn apply(&self, rows: Rows, pass: &mut Pass) -> Result<Rows> {
        let times = self.of(&rows.batch);
        let usable = self.usable(pass);
        let unusable =
            BooleanBuffer::collect_bool(times.len(), |row| times.is_null(row) || !usable.contains(&times.value(row)));
        pass.reject(rows, &unusable, |row| match times.is_valid(row).then(|| times.value(row)) {
            Some(time) if time > *usable.end() => {
                self.reject(format!("{} is in the future; see `watermark.max_ahead`", shown(time)))
            }
            _ => self.reject(format!("`{}`, the event time, is null", self.name)),
        })
    }
}

fn shown(micros: i64) -> String {
    DateTime::from_timestamp_micros(micros).map_or_else(|| micros.to_string(), |time| time.naive_utc().to_string())
}

/// Tumbling or sliding windows, measured in microseconds. They are aligned to the epoch, as Spark's are.
#[derive(Clone, Copy)]
pub struct Windows {
    pub length: i64,
    pub slide: i64,
}

impl Windows {
    pub fn new(length: Span, slide: Option<Span>) -> Result<Self> {
        let (length, slide) = (length.micros(), slide.unwrap_or(length).micros());
        if length == 0 {
            return Err(Error::invalid("must be longer than zero").at("window"));
        }
        if slide == 0 || slide > length || length / slide > MAX_WINDOWS_PER_RECORD {
            return Err(Error::invalid(format!(
                "must be at most `window`, and at least 1/{MAX_WINDOWS_PER_RECORD} of it"
            ))
            .at("slide"));
        }
        Ok(Self { length, slide })
    }

    pub fn last_start(self, time: i64) -> i64 {
        time - time.rem_euclid(self.slide)
    }

    /// Returns the starts of the windows that contain `time` and end after the watermark.
    pub fn open_starts(self, time: i64, watermark: Option<i64>) -> impl Iterator<Item = i64> {
        let passed = watermark.map_or(time, |watermark| watermark.max(time));
        std::iter::successors(Some(self.last_start(time)), move |start| Some(start - self.slide))
            .take_while(move |start| start + self.length > passed)
    }
}
