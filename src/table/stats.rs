//! Computes the statistics by which readers skip a data file. A bound that might mislead a reader is left out.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, sort_to_indices};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimestampMicrosecondType};
use arrow::util::display::array_value_to_string;
use chrono::{DateTime, Datelike};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;

use crate::error::Result;
use crate::schema::leaf_count;

/// Delta's default for `delta.dataSkippingNumIndexedCols`.
const INDEXED_COLUMNS: usize = 32;

/// Returns a file's statistics as JSON. They cover its first flat columns or, with `indexes_everything`, every column
/// and struct field.
pub fn json(schema: &Schema, footer: &ParquetMetaData, indexes_everything: bool) -> Result<String> {
    let count = if indexes_everything { usize::MAX } else { INDEXED_COLUMNS };
    let fields = &schema.fields()[..count.min(schema.fields().len())];
    let [mins, maxes, nulls] = members(fields, footer, &mut 0, indexes_everything)?;
    let rows = footer.file_metadata().num_rows();
    Ok(format!(r#"{{"numRecords":{rows},"minValues":{mins},"maxValues":{maxes},"nullCount":{nulls}}}"#))
}

/// Returns the least values, the greatest values and the counts of nulls, each as a JSON object. `leaf` is the number
/// of the first field's column in the file. The JSON is assembled as text, because a decimal would lose digits if it
/// passed through a float.
fn members(
    fields: &[FieldRef],
    footer: &ParquetMetaData,
    leaf: &mut usize,
    enters_structs: bool,
) -> Result<[String; 3]> {
    let mut objects: [Vec<String>; 3] = Default::default();
    for field in fields {
        let values = match field.data_type() {
            DataType::Struct(parts) if enters_structs => members(parts, footer, &mut leaf.clone(), true)?.map(Some),
            nested if nested.is_nested() => Default::default(),
            _ => of_leaf(field, footer, *leaf)?,
        };
        *leaf += leaf_count(field.data_type());
        let name = serde_json::to_string(field.name())?;
        objects
            .iter_mut()
            .zip(values)
            .for_each(|(object, value)| object.extend(value.map(|value| format!("{name}:{value}"))));
    }
    Ok(objects.map(|members| format!("{{{}}}", members.join(","))))
}

fn of_leaf(field: &Field, footer: &ParquetMetaData, leaf: usize) -> Result<[Option<String>; 3]> {
    let column = StatisticsConverter::from_column_index(leaf, field, footer.file_metadata().schema_descr())?;
    let groups = || footer.row_groups().iter();
    let (mins, nulls) = (column.row_group_mins(groups())?, column.row_group_null_counts(groups())?);
    // A row group that has values and no bounds holds a NaN, which Spark sorts above every number.
    let is_bounded = groups()
        .zip(nulls.values())
        .enumerate()
        .all(|(at, (group, nulls))| mins.is_valid(at) || *nulls == group.num_rows() as u64);
    let bounds = extreme(&mins, false).zip(extreme(&column.row_group_maxes(groups())?, true));
    let (min, max) = bounds.filter(|_| is_bounded).unzip();
    Ok([min, max, Some(nulls.iter().flatten().sum::<u64>().to_string())])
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
