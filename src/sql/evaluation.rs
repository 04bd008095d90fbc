//! Evaluates an expression so that a row on which it fails does not fail the others.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::{concat, take_record_batch};

use super::{Expression, size_of_values};
use crate::error::Result;

/// Once one expression has produced this many bytes for one chunk, a row is rejected if its value is larger than an
/// equal share of this limit.
const MAX_CHUNK_BYTES: usize = 128 << 20;

pub struct Evaluated {
    /// The values of the rows that did not fail.
    pub values: ArrayRef,
    /// The position of each row that failed, in ascending order, with the cause.
    pub failures: Vec<(usize, String)>,
}

impl Expression {
    pub fn evaluate_each(&self, batch: &RecordBatch) -> Result<Evaluated> {
        let mut evaluation =
            Evaluation { expression: self, rows: batch.num_rows(), bytes: 0, parts: Vec::new(), causes: Vec::new() };
        evaluation.add(batch, 0);
        let values = match &evaluation.parts[..] {
            [] => new_empty_array(&self.data_type),
            parts => concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        };
        Ok(Evaluated { values, failures: evaluation.causes })
    }
}

/// Collects an expression's values for the rows of a chunk, and the cause for each row on which it fails.
struct Evaluation<'a> {
    expression: &'a Expression,
    rows: usize,
    bytes: usize,
    parts: Vec<ArrayRef>,
    causes: Vec<(usize, String)>,
}

impl Evaluation<'_> {
    /// Evaluates the rows, and halves them on failure until each part succeeds or is a single row. Only a row that
    /// fails on its own is at fault: over many rows at once, `b <> 0 and a / b > 1` divides by every `b`.
    fn add(&mut self, batch: &RecordBatch, start: usize) {
        let rows = batch.num_rows();
        let half = batch.num_rows() / 2;
        if rows == 0 {
            return;
        }
        let room = MAX_CHUNK_BYTES.saturating_sub(self.bytes).max(MAX_CHUNK_BYTES / self.rows * rows);
        // A slice of an array column still holds the other rows' items, and a cast would fail on those too.
        let alone = (rows == 1).then(|| take_record_batch(batch, &UInt32Array::from_value(0, 1)).ok()).flatten();
        match self.expression.evaluate_within(alone.as_ref().unwrap_or(batch), room) {
            Ok(values) => {
                self.bytes += size_of_values(&values);
                self.parts.push(values);
            }
            Err(cause) if rows == 1 => self.causes.push((start, cause)),
            Err(_) => {
                self.add(&batch.slice(0, half), start);
                self.add(&batch.slice(half, rows - half), start + half);
            }
        }
    }
}
