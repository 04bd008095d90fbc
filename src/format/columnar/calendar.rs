//! Spark 2, and later versions in their legacy mode, count the days before 1582 by the Julian calendar. This module
//! converts the dates and times in such Parquet files to the values that Spark reads back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType, TimestampMillisecondType};
use arrow::error::ArrowError;
use chrono::{DateTime, NaiveDate, Offset, TimeZone};
use parquet::basic::Type;
use parquet::file::metadata::FileMetaData;

use crate::value::time::{MICROS_PER_DAY, Moment};

/// 1582-10-15, in days since the epoch.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// 1900-01-01. Earlier timestamps need converting, because Java's old date classes also ignore a zone's local mean
/// time.
const FIRST_UNSHIFTED_MICROS: i64 = -2_208_988_800_000_000;

pub struct LegacyCalendar {
    /// For each top-level column, whether each of its leaves is stored as INT96.
    int96: HashMap<String, Vec<bool>>,
    covers_int96: bool,
    covers_others: bool,
    /// The writer's time zone, which Spark records in the file since version 3.2.
    zone: Option<Tz>,
}

impl LegacyCalendar {
    /// Returns `None` if the file was not written in the legacy calendar.
    pub fn of(file: &FileMetaData) -> Option<Self> {
        let note = |key: &str| {
            let found = file
                .key_value_metadata()?
                .iter()
                .find(|pair| pair.key.strip_prefix("org.apache.spark.") == Some(key))?;
            Some(found.value.as_deref().unwrap_or_default())
        };
        let mut calendar = Self::of_notes(note)?;
        for leaf in file.schema_descr().columns() {
            calendar.int96.entry(leaf.path().parts()[0].clone()).or_default().push(leaf.physical_type() == Type::INT96);
        }
        Some(calendar)
    }

    /// `note` gives a value from the file's metadata, by the part of its key after `org.apache.spark.`.
    pub fn of_notes<'a>(note: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let version = note("version")?;
        let covers_int96 = version < "3.1.0" || note("legacyINT96").is_some();
        let covers_others = version < "3.0.0" || note("legacyDateTime").is_some();
        let int96 = HashMap::new();
        let zone = note("timeZone").and_then(|zone| zone.parse().ok());
        (covers_int96 || covers_others).then_some(Self { int96, covers_int96, covers_others, zone })
    }

    pub fn rebase(&self, rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, values)| {
            self.rebase_leaves(values, &mut self.int96.get(field.name()).into_iter().flatten().copied())
        });
        let options = arrow::array::RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        RecordBatch::try_new_with_options(rows.schema(), columns.collect::<Result<_, _>>()?, &options)
    }

    fn rebase_leaves(&self, values: &ArrayRef, int96: &mut dyn Iterator<Item = bool>) -> Result<ArrayRef, ArrowError> {
        let data_type = values.data_type().clone();
        if data_type.is_nested() {
            let data = values.to_data();
            let children = data
                .child_data()
                .iter()
                .map(|child| Ok(self.rebase_leaves(&make_array(child.clone()), int96)?.to_data()));
            let children = children.collect::<Result<_, ArrowError>>()?;
            return Ok(make_array(data.into_builder().child_data(children).build()?));
        }
        let is_int96 = int96.next() == Some(true);
        Ok(match &data_type {
            _ if !(if is_int96 { self.covers_int96 } else { self.covers_others }) => Arc::clone(values),
            DataType::Date32 => Arc::new(
                values.as_primitive::<Date32Type>().unary::<_, Date32Type>(|days| gregorian_day(days).unwrap_or(days)),
            ),
            // A timestamp without a zone has never been written in the old calendar.
            DataType::Timestamp(TimeUnit::Microsecond, zone) if is_int96 || zone.is_some() => {
                let times = values.as_primitive::<TimestampMicrosecondType>();
                Arc::new(
                    times
                        .unary::<_, TimestampMicrosecondType>(|time| self.micros(time).unwrap_or(time))
                        .with_data_type(data_type),
                )
            }
            DataType::Timestamp(TimeUnit::Millisecond, Some(_)) => {
                let rebased = |time: i64| Some(self.micros(time.checked_mul(1000)?)? / 1000);
                let times = values.as_primitive::<TimestampMillisecondType>();
                Arc::new(
                    times
                        .unary::<_, TimestampMillisecondType>(|time| rebased(time).unwrap_or(time))
                        .with_data_type(data_type),
                )
            }
            _ => Arc::clone(values),
        })
    }

    /// Converts a timestamp in microseconds. Returns `None` if the timestamp stays as it is.
    fn micros(&self, time: i64) -> Option<i64> {
        if time >= FIRST_UNSHIFTED_MICROS {
            return None;
        }
        let local = time.checked_add(self.zone.as_ref().map_or(Some(0), standard_offset)? * 1_000_000)?;
        let day = i32::try_from(local.div_euclid(MICROS_PER_DAY)).ok()?;
        let local = i64::from(gregorian_day(day).unwrap_or(day)).checked_mul(MICROS_PER_DAY)?
            + local.rem_euclid(MICROS_PER_DAY);
        let local = DateTime::from_timestamp_micros(local)?.naive_utc();
        Some(Moment { local, has_time: true, offset: None, is_certain: true }.micros(self.zone.as_ref()))
    }
}

/// The zone's present-day standard offset, in seconds. Java's old date classes apply it to all years before 1900.
fn standard_offset(zone: &Tz) -> Option<i64> {
    let in_month =
        |month| Some(zone.offset_from_utc_date(&NaiveDate::from_ymd_opt(2025, month, 1)?).fix().local_minus_utc());
    in_month(1).min(in_month(7)).map(i64::from)
}

/// Returns the Gregorian day with the same year, month and day as `days` has in the Julian calendar, or `None` if
/// `days` needs no conversion.
fn gregorian_day(days: i32) -> Option<i32> {
    if days >= FIRST_GREGORIAN_DAY {
        return None;
    }
    // Years that start in March end with their leap day. Julian 0000-03-01 is 719,470 days before the epoch.
    let quarter_days = 4 * (i64::from(days) + 719_470) + 3;
    let year = quarter_days.div_euclid(1461);
    let day_of_year = quarter_days.rem_euclid(1461) / 4;
    Some(NaiveDate::from_ymd_opt(year.try_into().ok()?, 3, 1)?.to_epoch_days() + day_of_year as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_julian_day_keeps_its_year_month_and_day() {
        let day = |year, month, day| NaiveDate::from_ymd_opt(year, month, day).map(|date| date.to_epoch_days());
        assert_eq!(gregorian_day(-719_164), day(1, 1, 1));
        assert_eq!(gregorian_day(FIRST_GREGORIAN_DAY - 1), day(1582, 10, 4));
        assert_eq!(gregorian_day(FIRST_GREGORIAN_DAY), None);
    }
}
