//! Rows that are kept in state, as cells. A column keeps the position of its cell for as long as the state lasts, so
//! that older rows stay readable when the stream's columns change.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;

use crate::error::{Error, Result};
use crate::schema::{Column, merged, same_name, type_name};
use crate::state::Cell;

/// Adds the schema's new columns to `stored`, and returns the position of each column's cell in a kept row.
pub fn place_columns(schema: &SchemaRef, stored: &mut Vec<Column>) -> Result<Vec<usize>> {
    let place = |column: Column| match stored.iter().position(|other| same_name(&other.name, &column.name)) {
        // A struct may gain fields at its end, which older entries read as null.
        Some(at) if merged(&stored[at].data_type, &column.data_type).as_ref() == Some(&column.data_type) => {
            stored[at].data_type = column.data_type;
            Ok(at)
        }
        Some(at) => Err(Error::conflict(format!(
            "the state holds `{}` as {}; to change its type, rebuild into a new table",
            column.name,
            type_name(&stored[at].data_type)
        ))),
        None => {
            stored.push(column);
            Ok(stored.len() - 1)
        }
    };
    Column::all_of(schema).into_iter().map(place).collect()
}

/// Arranges the given columns of the batch by the positions of their cells. Any other cell is null.
pub fn in_stored_order(batch: &RecordBatch, columns: impl Iterator<Item = usize>, cells: &[usize]) -> Vec<ArrayRef> {
    let absent: ArrayRef = Arc::new(BooleanArray::new_null(batch.num_rows()));
    let mut stored = Vec::new();
    for column in columns {
        stored.resize(stored.len().max(cells[column] + 1), Arc::clone(&absent));
        stored[cells[column]] = Arc::clone(batch.column(column));
    }
    stored
}

pub fn decode_rows<'a>(
    rows: impl Iterator<Item = &'a [u8]>,
    cells: &[usize],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(Cell::decode_row(row))));
    let columns = cells.iter().zip(schema.fields()).map(|(&at, field)| {
        Cell::array(&Vec::from_iter(rows.iter().map(|row| row.get(at).unwrap_or(&Cell::Null))), field.data_type())
    });
    Ok(RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_>>()?)?)
}
