//! Converts rows to a table's columns and types.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, SchemaRef};

use crate::error::Result;
use crate::schema::{map_of, merged_with, same_name};

/// The type of a table's column that takes values of `given`: the stored one, with the struct fields that it lacks.
/// Returns `None` unless that holds every value exactly.
pub fn fitted(stored: &DataType, given: &DataType) -> Option<DataType> {
    merged_with(stored, given, fitted_leaf)
}

fn fitted_leaf(stored: &DataType, given: &DataType) -> Option<DataType> {
    use DataType::*;
    let is_wider = match (given, stored) {
        (Map(given, _), Map(stored, _)) => {
            let Struct(pair) = fitted(stored.data_type(), given.data_type())? else { return None };
            return Some(map_of(pair[0].data_type().clone(), pair[1].data_type().clone()));
        }
        (Int8, Int16 | Int32 | Int64 | Float64) | (Int16, Int32 | Int64 | Float64) => true,
        (Int32, Int64 | Float64) | (Float32, Float64) | (Date32, Timestamp(_, None)) => true,
        (Int8 | Int16 | Int32, Decimal128(precision, scale)) => *precision as i8 - scale >= 10,
        (Int64, Decimal128(precision, scale)) => *precision as i8 - scale >= 20,
        (Decimal128(p, s), Decimal128(wider_p, wider_s)) => wider_s >= s && *wider_p as i8 - wider_s >= *p as i8 - s,
        _ => given == stored,
    };
    is_wider.then(|| stored.clone())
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
        _ => cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })?,
    })
}
