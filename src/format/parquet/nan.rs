//! Parquet's bounds leave NaN out, and Java's reader skips a row group by them, so it would miss the NaNs that Spark
//! sorts above every number. A column that has a NaN therefore gets no bounds.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::statistics::Statistics;

/// Whether one of these rows has a NaN, also in a field of a struct. Readers do not skip by arrays and maps.
pub fn is_among(column: &dyn Array, rows: &[u32]) -> bool {
    fn among<T: Copy>(values: &[T], rows: &[u32], is_nan: impl Fn(T) -> bool) -> bool {
        // A loop without branches is faster than one that stops early, since there is nearly never a NaN.
        rows.iter().fold(false, |any, &row| any | is_nan(values[row as usize]))
    }
    match column.data_type() {
        DataType::Float64 => among(column.as_primitive::<Float64Type>().values(), rows, f64::is_nan),
        DataType::Float32 => among(column.as_primitive::<Float32Type>().values(), rows, f32::is_nan),
        DataType::Struct(_) => column.as_struct().columns().iter().any(|field| is_among(field, rows)),
        _ => false,
    }
}

pub fn without_bounds(mut chunk: ColumnCloseResult) -> Result<ColumnCloseResult> {
    let unbounded = match chunk.metadata.statistics() {
        Some(bounded @ Statistics::Float(_)) => Statistics::float(None, None, None, bounded.null_count_opt(), false),
        Some(bounded @ Statistics::Double(_)) => Statistics::double(None, None, None, bounded.null_count_opt(), false),
        _ => return Ok(chunk),
    };
    chunk.metadata = chunk.metadata.into_builder().set_statistics(unbounded).build()?;
    chunk.column_index = None;
    Ok(chunk)
}
