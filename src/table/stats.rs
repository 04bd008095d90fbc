//! Computes the statistics by which readers skip a data file. A bound that might mislead a reader is left out.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, sort_to_indices};
use arrow::datatypes::{DataType, Schema, TimestampMicrosecondType};
use arrow::util::display::array_value_to_string;
use chrono::{DateTime, Datelike};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;

use crate::error::Result;

/// Delta's default for `delta.dataSkippingNumIndexedCols`.
pub const INDEXED_COLUMNS: usize = 32;

/// Returns a file's statistics as JSON. A column that `has_nan` gets no bounds, because Parquet's bounds ignore NaN
/// while Spark sorts it above every number.
pub fn json(schema: &Schema, footer: &ParquetMetaData, has_nan: &[bool]) -> Result<String> {
    let mut mins = Vec::new();
    let mut maxes = Vec::new();
    let mut nulls = Vec::new();
    for (field, has_nan) in schema.fields().iter().zip(has_nan).filter(|(field, _)| !field.data_type().is_nested()) {
        let column = StatisticsConverter::try_new(field.name(), schema, footer.file_metadata().schema_descr())?;
        let name = serde_json::to_string(field.name())?;
        let groups = || footer.row_groups().iter();
        nulls.push(format!("{name}:{}", column.row_group_null_counts(groups())?.iter().flatten().sum::<u64>()));
        let bounds =
            (extreme(&column.row_group_mins(groups())?, false), extreme(&column.row_group_maxes(groups())?, true));
        if let (Some(min), Some(max), false) = (bounds.0, bounds.1, has_nan) {
            mins.push(format!("{name}:{min}"));
            maxes.push(format!("{name}:{max}"));
        }
    }
    // The JSON is assembled as text, because a decimal would lose digits if it passed through a float.
    let rows = footer.file_metadata().num_rows();
    let [mins, maxes, nulls] = [mins, maxes, nulls].map(|members| members.join(","));
    Ok(format!(r#"{{"numRecords":{rows},"minValues":{{{mins}}},"maxValues":{{{maxes}}},"nullCount":{{{nulls}}}}}"#))
}

fn extreme(values: &ArrayRef, greatest: bool) -> Option<String> {
    let order =
        sort_to_indices(values, Some(SortOptions { descending: greatest, nulls_first: false }), Some(1)).ok()?;
    let row = order.values().first().map(|&row| row as usize).filter(|&row| values.is_valid(row))?;
    let text = array_value_to_string(values, row).ok()?;
    match values.data_type() {
        DataType::Utf8 => serde_json::to_string(&text).ok(),
        DataType::Date32 => (text.len() == "2024-12-10".len()).then(|| format!("\"{text}\"")),
        DataType::Timestamp(_, zone) => {
            let micros = values.as_primitive::<TimestampMicrosecondType>().value(row);
            let millis = micros.saturating_add(if greatest { 999 } else { 0 }).div_euclid(1000);
            let time = DateTime::from_timestamp_millis(millis).filter(|time| (1..=9999).contains(&time.year()))?;
            Some(format!("\"{}{}\"", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if zone.is_some() { "Z" } else { "" }))
        }
        DataType::Boolean => Some(text),
        data_type => (data_type.is_numeric() && text.parse().is_ok_and(f64::is_finite)).then_some(text),
    }
}
