//! Converts rows to a table's columns and types.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray, StructArray,
    new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, Float64Type, SchemaRef};

use crate::error::{Error, Result, excerpt};
use crate::format::write::texts;
use crate::schema::{holds, map_of, merged_with, same_name};
use crate::value::{is_empty_json_object, is_null_marker};

/// The readers put no whole number of more than 15 digits into an inferred column of doubles.
const MAX_WHOLE_DOUBLE: f64 = 1e15;

/// The type of a table's column that takes values of `given`: the stored one, with the struct fields that it lacks.
/// Returns `None` unless that holds every value exactly.
pub fn fitted(stored: &DataType, given: &DataType) -> Option<DataType> {
    merged_with(stored, given, fitted_leaf)
}

fn fitted_leaf(stored: &DataType, given: &DataType) -> Option<DataType> {
    match (stored, given) {
        (DataType::Map(stored, _), DataType::Map(given, _)) => {
            let DataType::Struct(pair) = fitted(stored.data_type(), given.data_type())? else { return None };
            Some(map_of(pair[0].data_type().clone(), pair[1].data_type().clone()))
        }
        _ => holds(stored, given).then(|| stored.clone()),
    }
}

/// Like `fitted`, but a part of the stored type that does not hold the given one gives way to it.
pub(super) fn widened(stored: &DataType, given: &DataType) -> Option<DataType> {
    merged_with(stored, given, |stored, given| fitted_leaf(stored, given).or_else(|| Some(given.clone())))
}

/// Gives `batch` the columns of `schema`, matched by name. A column that `batch` lacks is filled with nulls.
pub(super) fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = by_name(batch.schema_ref().fields(), batch.columns(), schema.fields(), batch.num_rows())?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// Like `conform`, for rows whose columns are the first ones of `schema`, perhaps under other names.
pub(super) fn conform_in_order(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().enumerate().map(|(at, field)| match batch.columns().get(at) {
        Some(column) => conform_column(column, field.data_type()),
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options)?)
}

fn by_name(given: &Fields, columns: &[ArrayRef], wanted: &Fields, rows: usize) -> Result<Vec<ArrayRef>> {
    let column = |(at, field): (usize, &Arc<Field>)| {
        let is_it = |&position: &usize| given.get(position).is_some_and(|other| same_name(other.name(), field.name()));
        match std::iter::once(at).chain(0..given.len()).find(is_it) {
            Some(position) => conform_column(&columns[position], field.data_type()),
            None => Ok(new_null_array(field.data_type(), rows)),
        }
    };
    wanted.iter().enumerate().map(column).collect()
}

/// Fails with a conflict if a value would change.
pub fn conform_column(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(match (column.data_type(), to) {
        (from, to) if from == to => Arc::clone(column),
        (DataType::Struct(given), DataType::Struct(fields)) => {
            let members = by_name(given, column.as_struct().columns(), fields, column.len())?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), members, column.nulls().cloned(), column.len())?)
        }
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, items, nulls) = column.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, conform_column(&items, item.data_type())?, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, _)) if let DataType::Struct(pair) = entry.data_type() => {
            let (_, offsets, entries, nulls, _) = column.as_map().clone().into_parts();
            let sides = entries.columns().iter().zip(pair).map(|(side, field)| conform_column(side, field.data_type()));
            let entries = StructArray::try_new(pair.clone(), sides.collect::<Result<_>>()?, None)?;
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, false)?)
        }
        (DataType::Null, to) => new_null_array(to, column.len()),
        (DataType::Utf8, to) if *to != DataType::Binary => from_blanks(column.as_string(), to)?,
        (DataType::Binary, DataType::Utf8) => strict_cast(column, to)?,
        (_, DataType::Utf8) => Arc::new(texts(column)?),
        (from, to) if from.is_numeric() && to.is_floating() && !holds(to, from) => {
            let floats = strict_cast(column, to)?;
            let is_too_long = |value: f64| value.abs() >= MAX_WHOLE_DOUBLE;
            let doubles = strict_cast(column, &DataType::Float64)?;
            if doubles.as_primitive::<Float64Type>().iter().flatten().any(is_too_long)
                || strict_cast(&floats, from)? != Arc::clone(column)
            {
                return Err(Error::conflict("a value has more digits than that keeps"));
            }
            floats
        }
        _ => strict_cast(column, to)?,
    })
}

fn strict_cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(column, to, &options).map_err(|error| Error::conflict(excerpt(&error.to_string())))
}

/// Converts a column that was text only for want of values. It may hold what the readers take for null in any other
/// type, and empty JSON objects.
fn from_blanks(column: &StringArray, to: &DataType) -> Result<ArrayRef> {
    let is_struct = matches!(to, DataType::Struct(_));
    let is_empty_object = |text: &str| is_struct && is_empty_json_object(text);
    if let Some(text) = column.iter().flatten().find(|text| !is_null_marker(text.trim()) && !is_empty_object(text)) {
        return Err(Error::conflict(format!("it holds the text `{}`", excerpt(text))));
    }
    let DataType::Struct(fields) = to else { return Ok(new_null_array(to, column.len())) };
    let members = fields.iter().map(|field| new_null_array(field.data_type(), column.len())).collect();
    let present = column.iter().map(|text| text.is_some_and(is_empty_object)).collect();
    Ok(Arc::new(StructArray::try_new(fields.clone(), members, Some(present))?))
}
