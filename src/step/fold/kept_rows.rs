//! Rows that are kept in state, as cells. A column keeps the position of its cell for as long as the state lasts, so
//! that older rows stay readable when the stream's columns change.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{is_not_null, kernels::zip::zip};
use arrow::datatypes::{DataType, SchemaRef};

use crate::error::{Error, Result};
use crate::record::Retyping;
use crate::schema::{Column, same_name, type_name, widens};
use crate::state::Cell;
use crate::table::conform_column;

/// The cell that a column had before it widened. Rows that were kept until then have their value there.
#[derive(Clone)]
pub struct EarlierCell {
    pub column: usize,
    pub cell: usize,
    pub data_type: DataType,
}

/// Adds the schema's new columns to `stored`. Returns the position of each column's cell in a kept row, and the cells that
/// columns had before.
pub fn place_columns(
    schema: &SchemaRef,
    stored: &mut Vec<Column>,
    retyping: Retyping,
) -> Result<(Vec<usize>, Vec<EarlierCell>)> {
    let (mut cells, mut earlier) = (Vec::new(), Vec::new());
    for (position, column) in Column::all_of(schema).into_iter().enumerate() {
        let mut own = Vec::from_iter((0..stored.len()).filter(|&at| same_name(&stored[at].name, &column.name)));
        match own.last().map(|&at| (at, retyping.earlier_type(&stored[at].data_type))) {
            // A struct may gain fields at its end, which older entries read as null.
            Some((at, held)) if Cell::is_same_under(&held, &column.data_type) => {
                stored[at].data_type = column.data_type
            }
            Some((at, held)) if !widens(&held, &column.data_type) => {
                return Err(Error::conflict(format!(
                    "the state holds `{}` as {}; to change its type, rebuild into a new table",
                    column.name,
                    type_name(&stored[at].data_type)
                )));
            }
            _ => {
                own.push(stored.len());
                stored.push(column);
            }
        }
        cells.extend(own.pop());
        earlier.extend(own.into_iter().map(|cell| EarlierCell {
            column: position,
            cell,
            data_type: stored[cell].data_type.clone(),
        }));
    }
    Ok((cells, earlier))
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
    earlier: &[EarlierCell],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let rows = Vec::from_iter(rows.map(|row| Vec::from_iter(Cell::decode_row(row))));
    let array = |at: usize, data_type: &DataType| {
        Cell::array(&Vec::from_iter(rows.iter().map(|row| row.get(at).unwrap_or(&Cell::Null))), data_type)
    };
    let columns = cells.iter().zip(schema.fields()).map(|(&at, field)| array(at, field.data_type()));
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    for EarlierCell { column, cell, data_type } in earlier {
        let values = conform_column(&array(*cell, data_type)?, columns[*column].data_type())?;
        columns[*column] = zip(&is_not_null(&values)?, &values, &columns[*column])?;
    }
    Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
}
